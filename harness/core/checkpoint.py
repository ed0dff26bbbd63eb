"""A checkpoint folder's settings."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.download import download
from harness.core.errors import UsageError

Config = Mapping[str, Any]
_MOST_OF_MEMORY = 0.85  # the system and a request's own values need the rest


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

    @property
    def sees(self) -> bool:
        """Whether it takes images. Only what is plainly a text model is said not to."""
        config = self.config
        is_decoder = re.search("CausalLM|LMHeadModel", str(config.get("architectures")))
        looks = re.search("vis(ion|ual)|image|img", " ".join(config))
        return bool(self.image_config or looks or not is_decoder)

    @property
    def chat_template(self) -> str | None:
        file = self.folder / "chat_template.jinja"
        names = ("chat_template.json", "processor_config.json", "tokenizer_config.json")
        stored = (self.read(name).get("chat_template") for name in names)
        source = file.read_text("utf-8") if file.exists() else next(filter(None, stored), None)
        return source if isinstance(source, str) else None


def find_checkpoint(
    source: str | Path, *, revision: str | None = None, trust_remote_code: bool = False
) -> Checkpoint:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = download(str(source), revision=revision, code=trust_remote_code)
    if not (folder / "config.json").is_file():
        raise UsageError(f"{folder} has no config.json. Name a checkpoint's folder or a hub id.")
    return Checkpoint(folder, trust_remote_code)


def require_memory(folder: Path, dtype: str) -> None:
    """Refuse weights that cannot fit once they have that type, before the system starts to swap."""
    import psutil
    from safetensors import SafetensorError, safe_open

    count = 0
    for path in folder.glob("*.safetensors"):
        with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
            count += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    needed, memory = count * (4 if dtype == "float32" else 2), psutil.virtual_memory().total
    if needed > _MOST_OF_MEMORY * memory:
        step = "Ask for the dtype bfloat16, or name" if dtype == "float32" else "Name"
        raise UsageError(
            f"The weights in {folder} take {needed / 1e9:.1f} GB in {dtype}, and this machine has "
            f"{memory / 1e9:.1f} GB. {step} a smaller model, or its twin: twin:{folder}"
        )
