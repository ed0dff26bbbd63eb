"""From a card to llama.cpp's two files: exported from its weights, converted, or ready-made."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness.checkpoints.weights import PREPROCESSOR, PROCESSOR, architecture, checkpoint
from harness.core.cards import Card
from harness.core.checkpoint import Checkpoint
from harness.core.download import download_files
from harness.core.errors import UsageError, unknown_name
from harness.core.files import cached, stamps
from harness.core.record import digest
from harness.engines.environments.environments import Environment, installed_version
from harness.engines.llama_cpp import tools

# "A+B" is quantised to A and then to B, so that "q8_0+f16" has the dequantised weights.
PRECISIONS = ("f16", "f32", "bf16", "q8_0", "q4_k_m", "q8_0+f16", "q4_k_m+f16", "f16+f16")
_FAMILIES = ("idefics3", "smolvlm", "llava")


class GgufFiles(NamedTuple):
    gguf: Path
    mmproj: Path


def gguf_files(card: Card, precision: str = "f16", found: Environment | None = None) -> GgufFiles:
    """The text model and the mmproj. Quantised text models keep an f16 mmproj, as is usual.

    Ready-made files come as they are. `found` has the llama-cpp-python that quantises, and is
    ours by default.
    """
    if precision not in PRECISIONS:
        raise unknown_name("GGUF precision", precision, PRECISIONS)
    if card.gguf.model:
        if precision != "f16":
            raise UsageError(
                f"precision={precision} does not apply to {card.name}, whose GGUF files are "
                "ready-made. Remove it, or name the files of that precision."
            )
        return GgufFiles(_ready_made(card, card.gguf.model), _mmproj_with_edge(card))
    # llama.cpp's converter takes a twin of any architecture, but has no CLIP tower as ours has.
    if card.twin and not card.gguf.converter and architecture(card) not in (None, "llava"):
        card = card.replace(gguf=card.gguf.replace(converter=str(tools.released_converter())))
    unquantised = "f32" if precision == "f32" else "f16"
    model, mmproj = _exported(card, unquantised)
    if precision != unquantised:
        for step in precision.split("+"):
            model = _quantised(model, step, found)
    return GgufFiles(model, mmproj)


def _exported(card: Card, precision: str) -> tuple[Path, Path]:
    from harness.checkpoints import gguf_moondream, gguf_text, gguf_vision
    from harness.checkpoints.gguf_source import not_exported

    source = Checkpoint(checkpoint(card))
    family = source.config.get("model_type")
    if card.gguf.converter:
        script = Path(card.gguf.converter) / "convert_hf_to_gguf.py"
        if not script.is_file():
            raise UsageError(f"{script} does not exist. Name a llama.cpp checkout as `converter`.")
        command = [str(script), str(source.folder), "--outtype", precision]
        makers: object = stamps([script, *script.parent.glob("conversion/*.py")])

        def text(path: Path) -> None:
            tools.convert([*command, "--outfile", str(path)], is_twin=bool(card.twin))

        def vision(path: Path) -> None:
            tools.convert([*command, "--outfile", str(path), "--mmproj"], is_twin=bool(card.twin))

    elif family not in _FAMILIES and card.twin != "moondream":
        raise not_exported(f"{card.name}, whose architecture is {family!r}")
    elif "quantization" in source.config or "quantization_config" in source.config:
        raise not_exported(f"{card.name}, whose weights are already quantised")
    else:
        exporters = Path(gguf_text.__file__).parent.glob("gguf_*.py")
        makers = [path.read_text() for path in sorted(exporters)]
        is_usual = family in _FAMILIES

        def text(path: Path) -> None:
            (gguf_text if is_usual else gguf_moondream).export_text(source, precision, path)

        def vision(path: Path) -> None:
            (gguf_vision if is_usual else gguf_moondream).export_vision(source, precision, path)

    # Without the image settings, so that every longest edge shares one text model.
    files = [p for p in source.folder.iterdir() if p.name not in (PREPROCESSOR, PROCESSOR)]
    key = (makers, stamps(path for path in files if not path.name.startswith(".")))
    return (
        _cached_file(f"model-{precision}.gguf", key, text),
        _cached_file(f"mmproj-{precision}.gguf", (key, source.image_config), vision),
    )


def _quantised(model: Path, precision: str, found: Environment | None) -> Path:
    """Each release's quantiser makes a file of its own, since the fault may lie in it."""
    python = found.python if found else None
    release = found.versions[tools.PACKAGE_NAME] if found else installed_version(tools.PACKAGE_NAME)
    return _cached_file(
        f"model-{precision}.gguf",
        (model, python, release),
        lambda path: tools.quantise(model, path, precision, python),
    )


def _ready_made(card: Card, name: str) -> Path:
    """llama.cpp is given the first part of a split file, and finds the others beside it."""
    names = [name]
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name):
        parts = range(1, max(int(split[2]), 1) + 1)
        names = [f"{split[1]}-{part:05}-of-{split[2]}.gguf" for part in parts]
    repo, revision = card.gguf.repo, card.gguf_revision
    paths = download_files(repo, names, revision=revision) if repo else map(Path, names)
    first, *_ = map(_checked, paths)
    return first


def _checked(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if magic != b"GGUF":
        raise UsageError(f"{path} is not a GGUF file. Check the path, or download it again.")
    return path


def _mmproj_with_edge(card: Card) -> Path:
    from gguf import GGUFReader

    from harness.checkpoints.gguf_vision import LONGEST_EDGE

    if not card.gguf.mmproj:
        raise UsageError(
            f"The card {card.name} names no projector. Set mmproj in its [gguf] table."
        )
    mmproj = _ready_made(card, card.gguf.mmproj)
    if card.longest_edge is None:
        return mmproj
    field = GGUFReader(mmproj).get_field(LONGEST_EDGE)
    if field is None:
        raise UsageError(
            f"longest_edge = {card.longest_edge} does not apply to {mmproj}, which has no "
            f"{LONGEST_EDGE}. Remove it."
        )
    if field.contents() == card.longest_edge:
        return mmproj

    def edit(path: Path) -> None:
        shutil.copyfile(mmproj, path)
        reader = GGUFReader(path, "r+")
        reader.get_field(LONGEST_EDGE).parts[-1][0] = card.longest_edge
        reader.data.flush()

    return _cached_file("mmproj-edge.gguf", (stamps([mmproj]), card.longest_edge), edit)


def _cached_file(name: str, key: object, make: Callable[[Path], None]) -> Path:
    folder = f"{name.removesuffix('.gguf')}-{digest(key)}"
    return cached("gguf", folder, lambda work: make(work / name)) / name
