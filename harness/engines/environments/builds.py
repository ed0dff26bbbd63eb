"""Compiling a checkout. A build writes beside its sources, so it gets a copy of them."""

import filecmp
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from harness.core.cpus import usable_cpus
from harness.core.files import cache_root, cached
from harness.core.record import digest
from harness.engines.environments import checkouts
from harness.engines.environments.installer import SECTION, install, run, virtual_environment


def installed(
    checkout: Path, package: str, requirement: Callable[[Path], str], build: dict[str, str]
) -> Path:
    """An interpreter with the checkout built and installed, as its files now stand."""

    def fill(python: Path) -> None:
        with _workshop(checkout, package) as (source, objects):
            variables = build | {"SKBUILD_BUILD_DIR": str(objects)}
            install(python, [requirement(source), "--reinstall"], variables, package)

    return virtual_environment(f"{package}-checkout-{_key(checkout)}", fill, expires=True)


def programs(checkout: Path, names: tuple[str, ...], flags: tuple[str, ...]) -> Path:
    """A folder with these CMake targets, built from the checkout as its files now stand."""

    def build(folder: Path) -> None:
        print(f"Building {names[0]} from {checkout}.", file=sys.stderr)
        with _workshop(checkout, names[0]) as (source, objects):
            asked = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=OFF", *flags]
            asked += shlex.split(os.environ.get("CMAKE_ARGS", ""))
            run(["cmake", "-S", source, "-B", objects, *asked], f"configure {checkout} with cmake")
            targets = ["--parallel", str(usable_cpus()), "--target", *names]
            run(["cmake", "--build", objects, *targets], f"build {checkout}")
            for name in names:
                shutil.copy(objects / "bin" / name, folder)

    return cached(SECTION, f"{names[0]}-checkout-{_key(checkout)}", build, expires=True)


def _key(checkout: Path) -> str:
    return digest((checkouts.stamps(checkout), os.environ.get("CMAKE_ARGS"), sys.platform))


@contextmanager
def _workshop(checkout: Path, name: str) -> Iterator[tuple[Path, Path]]:
    """A copy of the checkout, and a build folder.

    All checkouts of one project share them. Only files whose content differs are replaced, so the
    next commit compiles only what it changes.
    """
    work = cache_root() / "builds" / f"{name}-{digest(os.environ.get('CMAKE_ARGS'))}"
    source = work / "source"
    source.mkdir(parents=True, exist_ok=True)
    with FileLock(work / ".lock"):
        wanted = {source / path.relative_to(checkout): path for path in checkouts.files(checkout)}
        for copy in list(checkouts.files(source)):
            original = wanted.get(copy)
            is_plain = original and original.is_file() and not copy.is_symlink()
            if not (original and is_plain and filecmp.cmp(copy, original, shallow=False)):
                copy.unlink()
        for copy, original in wanted.items():
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(original, copy, follow_symlinks=False)
        yield source, work / "build"
