"""A checkpoint folder's settings."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.download import download
from harness.core.errors import UsageError

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    trust_remote_code: bool = False

    def read(self, name: str) -> dict[str, Any]:
        """The content of a JSON file, or nothing if there is no such file."""
        path = self.folder / name
        try:
            content = json.loads(path.read_bytes()) if path.exists() else {}
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read {path}: {error}. Download it again.") from error
        if not isinstance(content, dict):
            raise UsageError(f"{path} does not hold a JSON object. Download it again.")
        return content

    @property
    def config(self) -> Config:
        return self.read("config.json")

    @property
    def image_config(self) -> Config:
        """The image processor's settings, which transformers keeps in either of two files."""
        nested: Config | None = self.read("processor_config.json").get("image_processor")
        return nested or self.read("preprocessor_config.json")


def find_checkpoint(
    source: str | Path, *, revision: str | None = None, trust_remote_code: bool = False
) -> Checkpoint:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = download(str(source), revision=revision, code=trust_remote_code)
    if not (folder / "config.json").is_file():
        raise UsageError(f"{folder} has no config.json. Name a checkpoint's folder or a hub id.")
    return Checkpoint(folder, trust_remote_code)


def require(config: Config, setting: str, implemented: Collection[object]) -> None:
    """Refuse a setting that is present with a value that the stack does not implement."""
    if setting in config and config[setting] not in list(implemented):
        raise not_implemented(setting, config[setting], implemented)


def not_implemented(setting: str, value: object, implemented: Collection[object]) -> UsageError:
    return UsageError(
        f"The bundled stack does not implement {setting} = {value!r}, only "
        f"{', '.join(map(repr, implemented))}. Run this model on another engine."
    )
