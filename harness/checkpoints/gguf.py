"""From a card to llama.cpp's two files: exported from its weights, converted, or ready-made."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from harness.checkpoints.weights import PREPROCESSOR, PROCESSOR, checkpoint
from harness.core.cards import Card
from harness.core.errors import UnavailableError, UsageError, missing_extra, unknown_name
from harness.core.files import cached
from harness.core.record import digest
from harness.core.text import first_line

# "A+B" is quantised to A and then to B, so that "q8_0+f16" has the dequantised weights.
PRECISIONS = ("f16", "f32", "bf16", "q8_0", "q4_k_m", "q8_0+f16", "q4_k_m+f16", "f16+f16")
_FAMILIES = ("idefics3", "smolvlm", "llava")
_QUANTISE = """
import ctypes, sys, llama_cpp
source, target, kind = sys.argv[1:]
settings = llama_cpp.llama_model_quantize_default_params()
settings.ftype = getattr(llama_cpp, "LLAMA_FTYPE_MOSTLY_" + kind)
settings.allow_requantize = True
llama_cpp.llama_backend_init()
sys.exit(llama_cpp.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(settings)))
"""
# The converter knows real tokenizers by a hash. A twin's stand-in splits text as GPT-2's does.
# No twin has the layers of multi-token prediction, which transformers leaves out.
_CONVERT_TWIN = """
import contextlib, os, runpy, sys
del sys.argv[0]
sys.path[:1] = [folder := os.path.dirname(sys.argv[0]), folder + "/gguf-py"]
with contextlib.suppress(ImportError):
    from conversion.base import ModelBase, TextModel
    ModelBase.no_mtp = True
    def named(model, tokenizer, by_hash=TextModel.get_vocab_base_pre):
        with contextlib.suppress(NotImplementedError):
            return by_hash(model, tokenizer)
        return "gpt-2"
    TextModel.get_vocab_base_pre = named
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class GgufFiles(NamedTuple):
    gguf: Path
    mmproj: Path


def gguf_files(card: Card, precision: str = "f16", *, python: Path | None = None) -> GgufFiles:
    """The text model and the mmproj. Quantised text models keep an f16 mmproj, as is usual.

    Ready-made files come as they are. `python` has the llama-cpp-python that quantises, and is
    this interpreter by default.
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
    unquantised = "f32" if precision == "f32" else "f16"
    model, mmproj = _exported(card, unquantised)
    if precision != unquantised:
        for step in precision.split("+"):
            model = _quantised(model, step, python)
    return GgufFiles(model, mmproj)


def _exported(card: Card, precision: str) -> tuple[Path, Path]:
    from harness.checkpoints import gguf_moondream, gguf_text, gguf_vision
    from harness.checkpoints.gguf_source import not_exported
    from harness.stack.checkpoint import Checkpoint

    source = Checkpoint(checkpoint(card))
    family = source.config.get("model_type")
    if card.gguf.converter:
        script = Path(card.gguf.converter) / "convert_hf_to_gguf.py"
        if not script.is_file():
            raise UsageError(f"{script} does not exist. Name a llama.cpp checkout as `converter`.")
        command = [str(script), str(source.folder), "--outtype", precision]
        command = ["-c", _CONVERT_TWIN, *command] if card.twin else command
        makers = _stamps([script, *script.parent.glob("conversion/*.py")])

        def text(path: Path) -> None:
            _convert([*command, "--outfile", str(path)])

        def vision(path: Path) -> None:
            _convert([*command, "--outfile", str(path), "--mmproj"])

    elif family not in _FAMILIES and card.twin != "moondream":
        raise not_exported(f"{card.name}, whose architecture is {family!r}")
    elif "quantization" in source.config or "quantization_config" in source.config:
        raise not_exported(f"{card.name}, whose weights are already quantised")
    else:
        makers = [path.read_text() for path in sorted(Path(__file__).parent.glob("gguf_*.py"))]

        is_usual = family in _FAMILIES

        def text(path: Path) -> None:
            (gguf_text if is_usual else gguf_moondream).export_text(source, precision, path)

        def vision(path: Path) -> None:
            (gguf_vision if is_usual else gguf_moondream).export_vision(source, precision, path)

    # Without the image settings, so that every longest edge shares one text model.
    files = [p for p in source.folder.iterdir() if p.name not in (PREPROCESSOR, PROCESSOR)]
    key = (makers, _stamps(path for path in files if not path.name.startswith(".")))
    return (
        _cached_file(f"model-{precision}.gguf", key, text),
        _cached_file(f"mmproj-{precision}.gguf", (key, source.image_config), vision),
    )


def _quantised(model: Path, precision: str, python: Path | None) -> Path:
    def quantise(path: Path) -> None:
        if python is None and not find_spec("llama_cpp"):
            raise missing_extra("llama-cpp", "Quantising a GGUF file")
        arguments = ["-c", _QUANTISE, str(model), str(path), precision.upper()]
        _run(python or Path(sys.executable), arguments, "llama.cpp's quantiser")

    return _cached_file(f"model-{precision}.gguf", model, quantise)


def _ready_made(card: Card, name: str) -> Path:
    path = Path(name)
    if card.gguf.repo:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        held = try_to_load_from_cache(card.gguf.repo, name)
        try:
            path = Path(held if isinstance(held, str) else hf_hub_download(card.gguf.repo, name))
        except Exception as error:  # the hub lets its HTTP client's own errors through
            reason = first_line(error).rstrip(".")
            raise UnavailableError(
                f"Cannot download {name} from {card.gguf.repo}: {reason}. Check the names and the "
                "network, or give local files with --model and --mmproj."
            ) from error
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

    return _cached_file("mmproj-edge.gguf", (_stamps([mmproj]), card.longest_edge), edit)


def _cached_file(name: str, key: object, make: Callable[[Path], None]) -> Path:
    folder = f"{name.removesuffix('.gguf')}-{digest(key)}"
    return cached("gguf", folder, lambda work: make(work / name)) / name


def _stamps(paths: Iterable[Path]) -> list[str]:
    return sorted(f"{p.resolve()} {p.stat().st_size} {p.stat().st_mtime_ns}" for p in paths)


def _convert(arguments: list[str]) -> None:
    if not find_spec("torch"):
        raise missing_extra("reference", "llama.cpp's converter")
    _run(Path(sys.executable), arguments, "llama.cpp's converter")


def _run(python: Path, arguments: list[str], tool: str) -> None:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [str(python), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UnavailableError(f"{tool} failed: {last}")
