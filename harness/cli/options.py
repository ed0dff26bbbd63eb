"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.harmless import option_value, shown_options
from harness.core.settings import read_settings
from harness.core.stored import refuse_deep_nesting, too_deep
from harness.core.text import printable

ENGINE_HELP = (
    "mlx, transformers, llama-cpp, mlx-vlm, mlx-lm, nexa, a server, a URL or cmd:...; add @VERSION."
)
MODEL_HELP = "A card's name or file, a hub id, a folder, twin:TYPE, or a GGUF file with --mmproj."

EngineName = Annotated[str, Option("--engine", help=ENGINE_HELP)]
ModelName = Annotated[str, Option("--model", help=MODEL_HELP)]
AgainstModel = Annotated[
    str | None,
    Option(
        "--against-model",
        metavar="MODEL",
        help="The reference's own checkpoint, such as the one that a copy was made from.",
    ),
]
Mmproj = Annotated[Path | None, Option("--mmproj", help="The projector of a GGUF model.")]
EngineOptions = Annotated[
    list[str] | None,
    Option("--engine-option", metavar="KEY=VALUE", help="One of the engine's own settings."),
]
Dataset = Annotated[
    Path | None, Option("--dataset", help="A folder, image, PDF, table or file of requests.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=COLUMN", help="Which column of a table holds a field."),
]
Encoding = Annotated[
    str | None,
    Option(
        "--encoding",
        metavar="NAME",
        help="The encoding of text files that are not UTF-8 and have no byte-order mark.",
    ),
]
Dpi = Annotated[
    int | None, Option("--dpi", min=1, help="The resolution of PDFs' pages. [default: 200]")
]
Out = Annotated[Path | None, Option("--out", help="The folder for the results.")]
Baseline = Annotated[
    Path | None, Option("--baseline", help="The accepted run. [default: the one in harness.toml]")
]
Seed = Annotated[int, Option("--seed", min=0, help="Varies the generated images and samples.")]
Thorough = Annotated[
    bool, Option("--thorough", help="Send a real model as many requests as a twin gets.")
]
TimeLimit = Annotated[
    float | None,
    Option("--time-limit", min=0.1, help="Seconds for a start or a request. [default: 600]"),
]
Config = Annotated[
    Path | None, Option("--config", help="The settings file. [default: ./harness.toml]")
]


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def encoding(flag: str | None) -> str | None:
    return flag or read_settings(None)[0].encoding


def pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    split = [value.partition("=") for value in values or ()]
    for key, equals, _ in split:
        if not (key and equals):
            raise UsageError(f"{flag} {key!r} is not a pair. Write it as KEY=VALUE.")
    return {key: value for key, _, value in split}


def engine_options(values: list[str] | None, flag: str = "--engine-option") -> dict[str, Any]:
    try:
        parsed = {key: option_value(value) for key, value in pairs(flag, values).items()}
    except RecursionError:
        raise too_deep(flag) from None
    refuse_deep_nesting(parsed, flag)
    return shown_options(parsed)


def make_setup(
    engine: str,
    model: str,
    mmproj: Path | None = None,
    options: list[str] | None = None,
    time_limit: float | None = None,
) -> Setup:
    from harness.engines.registry import find_setup

    setup = find_setup(engine, model, mmproj=mmproj, options=engine_options(options))
    return setup.replace(time_limit=time_limit) if time_limit else setup
