"""harness twin"""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.checkpoints.twins import generic
from harness.core.cards import TWIN, anchored_twin
from harness.core.errors import UsageError
from harness.core.files import unwritable
from harness.core.text import printable


def twin(
    source: Annotated[
        str | None, Argument(help="A model type, a hub id or a folder, and then any +VARIANT.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new or empty folder for the checkpoint.")] = None,
    seed: Annotated[int, Option(min=0, help="Varies the weights.")] = 0,
    listing: Annotated[bool, Option("--list", help="Print the types that have a twin.")] = False,
) -> None:
    if listing:
        print("\n".join(generic.twin_names()))
        return
    if source is None or out is None:
        raise UsageError("Give a SOURCE and --out DIR, as in: harness twin qwen3_5 --out twin")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"--out {out} holds other files. Name a new or empty folder.")
    made = generic.generic_twin(anchored_twin(source, Path()), seed=seed)
    try:
        shutil.copytree(made, out, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    except OSError as error:
        raise unwritable(out, error) from error
    print(printable(f"Wrote {TWIN}{source.removeprefix(TWIN)} to {out}."))
