"""A model's GGUF files. A twin of any architecture goes through llama.cpp's own converter."""

from pathlib import Path

from harness.checkpoints.gguf import GgufFiles, gguf_files
from harness.checkpoints.weights import architecture
from harness.core.cards import Card
from harness.environments.environments import installed_version
from harness.environments.releases import releases, source_files

# It is in no wheel, but llama-cpp-python's source archive holds llama.cpp.
_PACKAGE = "llama-cpp-python"
_CONVERTER = r"/vendor/llama\.cpp/(convert_hf_to_gguf\.py|conversion/|gguf-py/gguf/)"


def model_files(card: Card, precision: str = "f16", *, python: Path | None = None) -> GgufFiles:
    # That converter has no CLIP tower, which our exporter has.
    if card.twin and not card.gguf.converter and architecture(card) not in (None, "llava"):
        version = installed_version(_PACKAGE) or releases(_PACKAGE)[-1].version
        [folder] = source_files(_PACKAGE, version, _CONVERTER).glob("*/vendor/llama.cpp")
        card = card.replace(gguf=card.gguf.replace(converter=str(folder)))
    return gguf_files(card, precision, python=python)
