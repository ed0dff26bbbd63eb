"""What this machine can run."""

import platform
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from harness.core.errors import HarnessError, missing_extra
from harness.core.releases import releases
from harness.engines.environments.environments import installed_version
from harness.engines.environments.installer import installed_cuda
from harness.engines.registry import plugins
from harness.engines.spec import specs


@dataclass(frozen=True)
class Prerequisite:
    subject: str
    usable: bool
    detail: str  # what was found, or the command that fixes it


def examine() -> Iterator[Prerequisite]:
    yield Prerequisite("python", True, f"{platform.python_version()} on {platform.platform()}")
    if sys.platform == "linux":
        from harness.stack import blas

        fix = "MLX is slow. Install gcc or clang, and run: pip install scipy-openblas32"
        library = blas.library()
        yield Prerequisite("fast BLAS", library is not None, str(library or fix))
        if (cuda := installed_cuda()) and installed_version("mlx-cpu"):
            again = f"pip install --force-reinstall --no-deps {cuda}=={installed_version(cuda)}"
            fix = f"pip uninstall mlx-cpu && {again}"
            yield Prerequisite("MLX on CUDA", False, f"mlx-cpu writes over its library. Run: {fix}")
    index = _index()
    for spec in specs().values():
        if spec.how_to_install:
            yield _program(spec.name, spec.needs, spec.how_to_install)
        elif spec.extra:
            yield _package(spec.name, spec.needs, str(missing_extra(spec.extra, "It")))
        elif spec.package and index.usable and not installed_version(spec.package.name):
            yield Prerequisite(spec.name, True, "the newest release is installed on first use")
        elif needs := spec.package.name if spec.package else spec.needs:
            yield _package(spec.name, needs, f"Run: pip install {needs}")
    yield _package("--scheduler", "distributed", str(missing_extra("cluster", "It")))
    yield index
    yield _program("llama-cpp@VERSION", "c++", "Install a C++ compiler (g++, or Xcode's tools).")
    yield _program("bisect --repo", "git", "Install git.")
    for name, plugin in plugins().items():
        yield Prerequisite(name, True, f"a plug-in, {plugin}")


def _package(subject: str, package: str, fix: str) -> Prerequisite:
    version = installed_version(package)
    return Prerequisite(subject, bool(version), f"{package} {version}" if version else fix)


def _program(subject: str, program: str, fix: str) -> Prerequisite:
    path = shutil.which(program)
    return Prerequisite(subject, path is not None, path or fix)


def _index() -> Prerequisite:
    try:
        newest = releases("transformers")[-1]
    except HarnessError as error:
        return Prerequisite("@VERSION", False, str(error))
    dates = "with dates" if newest.date else "without dates, so dependencies will be the newest"
    return Prerequisite("@VERSION", True, f"the package index answers, {dates}")
