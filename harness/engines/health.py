"""What this machine can run, and what the caches hold."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import HarnessError, UnavailableError, missing_extra
from harness.core.files import cache_root
from harness.core.releases import releases
from harness.engines.environments.environments import installed_version
from harness.engines.registry import plugins
from harness.engines.spec import specs

# Only these are ever cleared, because HARNESS_CACHE may name a folder that holds other things.
SECTIONS = {
    "blas": "the link from MLX to a fast BLAS",
    "bases": "results and line coverage of the commits that pull requests were compared with",
    "builds": "compiled objects of llama.cpp and llama-cpp-python checkouts",
    "bytecode": "the compiled Python of checkouts and their dependencies",
    "calibration": "answers and quantised weights from a calibration",
    "checkouts": "commits exported by a bisect or for --base",
    "converted": "checkpoints that an engine's own converter made",
    "checkpoints": "links to checkpoints, one for each longest edge",
    "environments": "other engines' releases, pins and the shared torch",
    "float32": "float32 copies of weights, which MLX runs faster on a CPU",
    "gguf": "exported and quantised GGUF files",
    "hypothesis": "Hypothesis's own files, from a hunt",
    "images": "the pages of datasets, as PNG files",
    "surveys": "what each of an engine's releases imports",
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
    if sys.platform == "linux":
        from harness.stack import blas

        fix = "MLX is slow. Install gcc or clang, and run: pip install scipy-openblas32"
        library = blas.library()
        yield Finding("fast BLAS", library is not None, str(library or fix))
    index = _index()
    for spec in specs().values():
        if spec.how_to_install:
            yield _program(spec.name, spec.needs, spec.how_to_install)
        elif spec.extra:
            yield _package(spec.name, spec.needs, str(missing_extra(spec.extra, "It")))
        elif spec.package and index.usable and not installed_version(spec.package.name):
            yield Finding(spec.name, True, "the newest release is installed on first use")
        elif needs := spec.package.name if spec.package else spec.needs:
            yield _package(spec.name, needs, f"Run: pip install {needs}")
    yield _package("--scheduler", "distributed", str(missing_extra("cluster", "It")))
    yield index
    yield _program("llama-cpp@VERSION", "c++", "Install a C++ compiler (g++, or Xcode's tools).")
    yield _program("bisect --repo", "git", "Install git.")
    for name, plugin in plugins().items():
        yield Finding(name, True, f"a plug-in, {plugin}")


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
    version = installed_version(package)
    return Finding(subject, bool(version), f"{package} {version}" if version else fix)


def _program(subject: str, program: str, fix: str) -> Finding:
    path = shutil.which(program)
    return Finding(subject, path is not None, path or fix)


def _index() -> Finding:
    try:
        newest = releases("transformers")[-1]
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
