"""What this machine can run, and what the caches hold."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from harness.core.errors import HarnessError, UnavailableError, missing_extra
from harness.core.files import cache_root
from harness.environments.releases import releases
from harness.stack import blas

# Only these are ever cleared, because HARNESS_CACHE may name a folder that holds other things.
SECTIONS = {
    "blas": "the link from MLX to a fast BLAS",
    "builds": "compiled objects of llama-cpp-python checkouts",
    "calibration": "answers and quantised weights from a calibration",
    "checkouts": "commits exported by a bisect",
    "checkpoints": "links to checkpoints, one for each longest edge",
    "environments": "other engines' releases, pins and the shared torch",
    "float32": "float32 copies of weights, for mlx-vlm",
    "gguf": "exported and quantised GGUF files",
    "hypothesis": "Hypothesis's own files, from a hunt",
    "surveys": "what each mlx-vlm release imports",
    "twins": "random-weight checkpoints",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    usable: bool
    detail: str  # what was found, or the command that fixes it


@dataclass(frozen=True)
class Section:
    name: str
    entries: dict[str, int]  # bytes, by folder


def examine() -> Iterator[Finding]:
    yield Finding("python", True, f"{platform.python_version()} on {platform.platform()}")
    yield _package("mlx, mlx-server", "mlx", "Reinstall vlm-harness on Linux or Apple silicon.")
    if sys.platform == "linux":
        fix = "MLX is slow. Install gcc or clang, and run: pip install scipy-openblas32"
        library = blas.library()
        yield Finding("fast BLAS", library is not None, str(library or fix))
    yield _extra("transformers", "torch", "reference")
    yield _extra("llama-cpp", "llama-cpp-python", "llama-cpp")
    yield _extra("llama-cpp-server", "sse-starlette", "llama-cpp")
    yield _extra("--scheduler", "distributed", "cluster")
    index = _index()
    own = _package("mlx-vlm, mlx-vlm-server", "mlx-vlm", "Run: pip install mlx-vlm")
    built = Finding(own.subject, True, "the newest release is installed on first use")
    yield built if index.usable and not own.usable else own
    yield index
    yield _program("llama-cpp@VERSION", "c++", "Install a C++ compiler (g++, or Xcode's tools).")
    yield _program(
        "llama-server",
        "llama-server",
        "Run: brew install llama.cpp, or: conda install -c conda-forge llama.cpp",
    )
    yield _program("bisect --repo", "git", "Install git.")
    for point in metadata.entry_points(group="harness.engines"):
        yield Finding(point.name, True, f"a plug-in, {point.value}")


def cache_sections() -> list[Section]:
    counted: set[tuple[int, int]] = set()
    return [
        Section(
            name,
            {
                path.name: _size(path, counted)
                for path in sorted((cache_root() / name).iterdir())
                if path.is_dir()
            },
        )
        for name in SECTIONS
        if (cache_root() / name).is_dir()
    ]


def clear_cache(names: list[str]) -> None:
    """Remove these sections, or all if none is named. They are rebuilt on demand."""
    # What links to, or describes, a removed folder goes with it.
    dependants = {"twins": ["checkpoints"], "checkpoints": ["float32"], "environments": ["surveys"]}
    chosen = list(names or SECTIONS)
    for name in chosen:
        chosen += [other for other in dependants.get(name, []) if other not in chosen]
        folder = cache_root() / name
        try:
            for entry in folder.iterdir() if folder.is_dir() else ():
                # First, so that a folder that is left half removed is not taken for a whole one.
                if entry.is_dir() and not entry.is_symlink():
                    (entry / ".complete").unlink(missing_ok=True)
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
        except OSError as error:
            raise UnavailableError(f"Cannot clear {folder}: {error}. Remove it by hand.") from error


def _package(subject: str, package: str, fix: str) -> Finding:
    try:
        return Finding(subject, True, f"{package} {metadata.version(package)}")
    except metadata.PackageNotFoundError:
        return Finding(subject, False, fix)


def _extra(subject: str, package: str, extra: str) -> Finding:
    return _package(subject, package, str(missing_extra(extra, "It")))


def _program(subject: str, program: str, fix: str) -> Finding:
    path = shutil.which(program)
    return Finding(subject, path is not None, path or fix)


def _index() -> Finding:
    try:
        newest = releases("mlx-vlm")[-1]
    except HarnessError as error:
        return Finding("@VERSION", False, str(error))
    dates = "with dates" if newest.date else "without dates, so dependencies will be the newest"
    return Finding("@VERSION", True, f"the package index answers, {dates}")


def _size(folder: Path, counted: set[tuple[int, int]]) -> int:
    """Bytes, counting once a file that several environments link to."""
    total = 0
    for parent, _, files in os.walk(folder):
        for name in files:
            try:
                status = Path(parent, name).lstat()
            except OSError:  # another run is building or removing it
                continue
            if (identity := (status.st_dev, status.st_ino)) not in counted:
                counted.add(identity)
                total += status.st_size
    return total
