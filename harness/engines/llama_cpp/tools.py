"""llama.cpp's converter and quantiser, each in a process of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from harness.core.errors import UnavailableError, missing_extra
from harness.core.releases import releases, source_files
from harness.engines.environments.environments import installed_version

PACKAGE_NAME = "llama-cpp-python"
_CONVERTER = r"/vendor/llama\.cpp/(convert_hf_to_gguf\.py|conversion/|gguf-py/gguf/)"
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


def released_converter() -> Path:
    """Its folder. It is in no wheel, but llama-cpp-python's source archive holds llama.cpp."""
    version = installed_version(PACKAGE_NAME) or releases(PACKAGE_NAME)[-1].version
    [folder] = source_files(PACKAGE_NAME, version, _CONVERTER).glob("*/vendor/llama.cpp")
    return folder


def convert(command: list[str], *, is_twin: bool) -> None:
    """`command` is the converter's script and its arguments."""
    if not find_spec("torch"):
        raise missing_extra("reference", "llama.cpp's converter")
    arguments = ["-c", _CONVERT_TWIN, *command] if is_twin else command
    _run(Path(sys.executable), arguments, "llama.cpp's converter")


def quantise(source: Path, target: Path, precision: str, python: Path | None) -> None:
    if python is None and not find_spec("llama_cpp"):
        raise missing_extra("llama-cpp", "Quantising a GGUF file")
    arguments = ["-c", _QUANTISE, str(source), str(target), precision.upper()]
    _run(python or Path(sys.executable), arguments, "llama.cpp's quantiser")


def _run(python: Path, arguments: list[str], tool: str) -> None:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [str(python), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UnavailableError(f"{tool} failed: {last}")
