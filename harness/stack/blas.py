"""A fast BLAS for MLX on Linux, whose wheel links the reference one. Does not import MLX."""

import ctypes
import ctypes.util
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness.core.cpus import usable_cpus
from harness.core.errors import UnavailableError
from harness.core.files import cached

_SOURCE = Path(__file__).with_name("sgemm.c")


def library() -> Path | None:
    """A shared object that exports a fast `cblas_sgemm`, to be loaded before MLX."""
    try:
        return _find() if sys.platform == "linux" else None
    except UnavailableError:
        return None


@functools.cache
def preload() -> str | None:
    """Put the fast BLAS in place, once. Returns why MLX will be slow, if it will."""
    if sys.platform != "linux" or hasattr(ctypes.CDLL(None), "cblas_sgemm"):
        return None
    if "mlx.core" in sys.modules:
        reason = "MLX was imported before harness.stack. Import harness.stack first."
    else:
        try:
            loaded = ctypes.CDLL(str(_find()), mode=ctypes.RTLD_GLOBAL)
        except (UnavailableError, OSError) as error:
            reason = str(error)
        else:
            getattr(loaded, "limit_threads", int)(usable_cpus())
            return None
    return f"MLX is using its reference BLAS, which is tens of times slower: {reason}"


def _find() -> Path:
    try:
        return _forwarder()
    except UnavailableError:
        # The dynamic loader finds a system library by its bare name.
        if system := ctypes.util.find_library("openblas"):
            return Path(system)
        raise


def _forwarder() -> Path:
    package = importlib.util.find_spec("scipy_openblas32")
    found = Path(package.origin).parent.glob("lib/*.so") if package and package.origin else ()
    openblas = next(iter(found), None)
    if openblas is None:
        raise UnavailableError("scipy-openblas32 is missing. Run: pip install scipy-openblas32")
    key = hashlib.sha256(_SOURCE.read_bytes() + bytes(openblas)).hexdigest()[:16]
    name = "libsgemm.so"
    return cached("blas", key, lambda folder: _compile(openblas, folder / name)) / name


def _compile(openblas: Path, target: Path) -> None:
    compilers = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    compiler = next((words for words in compilers if words and shutil.which(words[0])), None)
    if compiler is None:
        raise UnavailableError(
            "there is no C compiler to link scipy-openblas32 with. "
            "Install gcc or clang, or the system's OpenBLAS."
        )
    flags = ["-O3", "-shared", "-fPIC", "-pthread", "-Xlinker", f"-rpath={openblas.parent}"]
    command = [*compiler, *flags, "-o", str(target), str(_SOURCE), str(openblas)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UnavailableError(
            f"{compiler[0]} could not link scipy-openblas32 ({done.stderr.strip()[-300:]}). "
            "Set CC to a working compiler, or install the system's OpenBLAS."
        )
