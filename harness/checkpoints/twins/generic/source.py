"""What follows `twin:`: a model type, a hub id or a folder, and then any variants."""

from dataclasses import dataclass
from pathlib import Path

from harness.core.cards import TWIN, split_twin
from harness.core.checkpoint import Checkpoint
from harness.core.download import SETTINGS, download_settings
from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.vendor import vendor_loader

RECORD = "twin.json"  # in a twin's folder: its source, its stand-ins and what its proof measured


@dataclass(frozen=True)
class Source:
    name: str
    model_type: str
    folder: Path | None = None
    variants: tuple[str, ...] = ()
    is_vendors: bool = False  # its own code defines the model, and is trusted

    def files(self) -> list[Path]:
        """All but the weights and their index."""
        kinds = (*SETTINGS, *["*.py"] * self.is_vendors)
        found = {path for kind in kinds for path in self.folder.glob(kind)} if self.folder else ()
        return sorted(p for p in found if p.name != RECORD and not p.name.endswith(".index.json"))

    def read(self, name: str) -> Json:
        """A JSON file's settings; none if it is absent."""
        return Checkpoint(self.folder).read(name) if self.folder else {}


def find_source(name: str, revision: str | None = None, *, trusted: bool = False) -> Source:
    origin, variants = split_twin(name)
    if "/" not in origin:
        return Source(name, origin, None, variants)
    is_folder = Path(origin).is_absolute()
    folder = (
        Path(origin) if is_folder else download_settings(origin, revision=revision, code=trusted)
    )
    config = Checkpoint(folder).config
    if not isinstance(model_type := config.get("model_type"), str):
        raise UsageError(
            f"{origin} has no config.json with a model_type. After {TWIN} name a model type, "
            "a hub id, or a folder that holds a model's config."
        )
    return Source(name, model_type, folder, variants, trusted and bool(vendor_loader(config)))
