"""Which folders have a twin, and where each is kept."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.checkpoints.twins.generic import TwinError
from harness.checkpoints.twins.generic.table import changes, merged
from harness.core.cards import OWN, Card
from harness.core.engine import StartError
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.environments.environments import Environment
from harness.engines.mlx_vlm.twins import table
from harness.engines.mlx_vlm.twins.sources import sources

PRELOAD = ("transformers.models.auto.processing_auto", "transformers.tokenization_utils_tokenizers")
# Some releases of transformers do not say that a processor needs torchvision.
WANTS_TORCH = re.compile(r"torch|Unrecognized image processor|video_processor_class", re.IGNORECASE)
_SEES = re.compile(rb"VisionModel|[vV]ision_?[cC]onfig|vision_tower|vision_patch_size")


def is_unread(model_type: str) -> bool:
    return model_type in table.table()["unread"]


def needs_torch(name: str) -> bool:
    return table.row(name).needs_torch


@cache
def offered(package: Path, names: tuple[str, ...]) -> dict[str, bool]:
    """A folder that the table does not know gets a try, since a new architecture is one."""
    return {name: _sees(package, name) for name in names if name not in table.reasons()}


def _sees(package: Path, name: str) -> bool:
    files = (package / "models" / name).glob("*.py")
    return not name.endswith("_text") and any(_SEES.search(file.read_bytes()) for file in files)


def twin(package: Path, card: Card, types: list[str], found: Callable[[bool], Environment]) -> Path:
    """It is kept while the model's code stays the same. `found` is told whether to add torch."""
    name, *variants = str(card.twin).removeprefix(OWN).split("+")
    row, seed = table.row(name), card.seed
    for variant in variants:
        row = replace(row, final=merged(row.final, changes(variant, name)))

    def build(folder: Path) -> None:
        from harness.engines.mlx_vlm.twins.make import make

        for torch in (row.needs_torch, True):
            try:
                proof = make(found(torch), name, row, types, _sees(package, name), seed, folder)
                break
            except StartError as error:
                if torch or not WANTS_TORCH.search(f"{error} {error.log[-600:]}"):
                    said = f"No sound {card.twin} can be made from the engine's classes. {error}"
                    raise TwinError(said) from None
        record = {"format": 1, "twin": card.twin, "seed": seed, "proof": proof}
        (folder / "twin.json").write_text(json.dumps(record, indent=2))

    files = (*sorted(Path(__file__).parent.glob("*.py")), *sources(package / "models" / name))
    rules = {part: rows for part, rows in table.table().items() if part in table.RULES}
    key = digest([repr((row, rules)), *(file.read_bytes() for file in files)])
    return cached("twins", f"own-{name}-{seed}-{key}", build)
