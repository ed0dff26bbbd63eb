"""harness twin"""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.checkpoints.templates import standard_names
from harness.checkpoints.twins import dictated_twin, generic
from harness.core.cards import TWIN, anchored_twin, find_card
from harness.core.errors import UsageError
from harness.core.files import unwritable
from harness.core.script import Dictation
from harness.core.text import printable
from harness.engines.llama_cpp.files import gguf_files


def twin(
    source: Annotated[
        str | None, Argument(help="A model type, a hub id or a folder, and then any +VARIANT.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new or empty folder for the checkpoint.")] = None,
    seed: Annotated[int, Option(min=0, help="Varies the weights.")] = 0,
    tools: Annotated[
        bool,
        Option(
            "--tools",
            help="Write the twin that --scenario tools dictates to, with GGUF files. "
            "SOURCE is then a standard template, a hub id or a folder.",
        ),
    ] = False,
    listing: Annotated[bool, Option("--list", help="Print the types that have a twin.")] = False,
) -> None:
    if listing:
        print("\n".join(standard_names() if tools else generic.twin_names()))
        return
    if source is None or out is None:
        raise UsageError("Give a SOURCE and --out DIR, as in: harness twin qwen3_5 --out twin")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"--out {out} holds other files. Name a new or empty folder.")
    files: Sequence[Path] = ()
    if tools:
        is_standard = "/" not in source and not Path(source).is_dir()
        template = source if is_standard else anchored_twin(source, Path())
        made = dictated_twin(template, "original")
        files = gguf_files(find_card("tiny-idefics3").replace(script=Dictation(template=template)))
    else:
        made = generic.generic_twin(anchored_twin(source, Path()), seed=seed)
    try:
        shutil.copytree(made, out, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        for file in files:
            shutil.copy(file, out)
    except OSError as error:
        raise unwritable(out, error) from error
    if tools:
        run = shlex.join(["harness", "run", "--scenario", "tools", "--model", str(out), "--engine"])
        print(printable(f"Wrote the twin to {out}. Serve it, and then run: {run} URL"))
    else:
        print(printable(f"Wrote {TWIN}{source.removeprefix(TWIN)} to {out}."))
