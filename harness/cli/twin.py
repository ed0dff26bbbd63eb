"""harness twin"""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.checkpoints.templates import standard_names
from harness.checkpoints.twins import dictated_twin, generic
from harness.checkpoints.weights import checkpoint
from harness.core.cards import OWN, TWIN, Card, anchored_twin, card_names, find_card
from harness.core.errors import UsageError
from harness.core.files import unwritable
from harness.core.script import Dictation
from harness.core.text import printable
from harness.engines.llama_cpp.files import gguf_files
from harness.engines.registry import find_setup, find_spec
from harness.engines.spec import specs


def twin(
    source: Annotated[
        str | None, Argument(help="A model type or whatever --model takes, and any +VARIANT.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new or empty folder for the checkpoint.")] = None,
    seed: Annotated[int, Option(min=0, help="Varies the weights.")] = 0,
    engine: Annotated[str | None, Option(help="The engine that makes an own: twin.")] = None,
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
        card = _card(source)
        made = _made(card.replace(seed=seed or card.seed), engine)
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
        print(printable(f"Wrote {card.name} to {out}."))


def _card(source: str) -> Card:
    """What --model takes names its twin here, and a real model names the twin of its settings."""
    is_card = source in card_names() or source.lower().endswith(".toml")
    if not (is_card or source.startswith(OWN)):
        return find_card(TWIN + source.removeprefix(TWIN))
    if (card := find_card(source)).twin:
        return card
    if not card.weights:
        raise UsageError(f"{source} has no weights to make a twin of. Name a model type instead.")
    return card.replace(name=TWIN + card.weights, twin=TWIN + card.weights, weights=None)


def _made(card: Card, engine: str | None) -> Path:
    if not card.own_type:
        return checkpoint(card)
    usual = next(spec.name for spec in specs().values() if spec.own_twins)
    setup = find_setup(engine or usual, str(card.twin))
    maker = find_spec(setup).own_twins
    assert maker
    return maker.make(setup.replace(card=setup.card.replace(seed=card.seed)))
