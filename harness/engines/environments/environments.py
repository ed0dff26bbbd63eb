"""The interpreter in which an engine runs, for what follows the `@` in its name."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from harness.core.cpus import has_gpu
from harness.core.engine import Setup, StartRefusedError
from harness.core.errors import UnavailableError, UsageError
from harness.core.files import cache_root
from harness.core.record import digest
from harness.core.releases import find_release, releases
from harness.engines.environments import builds, checkouts, installer, one_torch

RELEASE = re.compile(r"v?\d[\w.+!]*")
_AS_OF = "as-of"  # a file in an environment, holding the date of its dependencies
# An environment of ours is installed uncompiled, so it may always keep its bytecode.
_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
_MEASURING, _MEASURED = Path(__file__).with_name("measuring"), "HARNESS_MEASURED"
_TORCH_NOTES = {
    True: "torch and torchvision were added, which the engine does not declare.",
    False: "Its torch is the one that all environments share, whatever its date.",
}
_VERSIONS = """
import importlib.metadata as metadata, json, platform, sys
found = {"python": platform.python_version()}
for name in sys.argv[1:]:
    try:
        found[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        pass
print(json.dumps(found))
"""


@dataclass(frozen=True)
class Package:
    """The distribution that provides an engine."""

    name: str
    module: str = ""  # what it is imported as, if its name does not say
    extras: tuple[str, ...] = ()
    undeclared: tuple[str, ...] = ()  # requirements that it needs and does not declare
    build: dict[str, str] | None = None  # variables for its build, if it is compiled with CMake
    foreign: tuple[str, ...] = ()  # uv's flags, if its only wheels are another platform's
    published: bool = True  # if not, a checkout of it runs on the harness's own dependencies
    cost: str = ""  # of its environment, in space and time
    needs_gpu: bool = False  # the index has it only for a GPU, and compiled for its own torch
    # The libraries whose versions are recorded beside its own.
    recorded: tuple[str, ...] = (
        *("mlx", "mlx-lm", "transformers", "torch", "torchvision", "numpy", "pillow"),
    )

    @property
    def imported_as(self) -> str:
        return self.module or self.name.replace("-", "_")

    @property
    def shares_torch(self) -> bool:
        return not (self.needs_gpu or self.foreign)

    def requirement(self, name: object = None) -> str:
        """Its name, or a folder that holds it, with its extras."""
        return f"{name or self.name}[{','.join(self.extras)}]".removesuffix("[]")


@dataclass(frozen=True)
class Environment:
    python: Path
    env: dict[str, str] = field(default_factory=dict)  # variables to add for the engine's process
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    checkout: Path | None = None  # the folder that the engine is imported from
    # Imported once for all its processes, as "module" or "module:name". One whose import may
    # start threads needs `launcher.IF_SAFE`.
    preload: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # preloaded too, and harmless to other models

    def noting(self, note: str) -> "Environment":
        return replace(self, notes=(*self.notes, note))


def environment(
    package: Package, setup: Setup, *, torch: bool = False, blas: bool = False
) -> Environment:
    """Where the package runs, built on first use.

    `torch` adds torch and torchvision to an environment that is ours to build. `blas` makes MLX
    use the fast BLAS on Linux.
    """
    path, added = (
        named_path(setup),
        [name for name in setup.packages if name not in one_torch.NAMES],
    )
    torch = torch or len(added) < len(setup.packages)
    declared = checkouts.requirements(path, package.extras) if path and path.is_dir() else ()
    mlx = installer.mlx_requirement((*setup.packages, *declared))
    package = replace(
        package, undeclared=tuple(mlx if n == "mlx" else n for n in package.undeclared)
    )
    if path and path.is_dir():
        found = _checkout(package, path, setup.as_of)
    elif path:
        found = Environment(path)
    elif _is_installed(package, setup.version):
        found = Environment(Path(sys.executable))
    else:
        found = _release(package, setup.version or _newest(package.name))
    is_ours = found.python.is_relative_to(cache_root() / installer.SECTION)
    shares_torch, overlays = is_ours and package.shares_torch, []
    if setup.pins:
        overlays.append(installer.pinned(found.python, setup.pins, mlx))
        pinned = ", ".join(f"{name} {version}" for name, version in setup.pins.items())
        found = _with_path(found.noting(f"Held at {pinned}."), overlays[-1])
    if added:
        names_torch = any(re.match(r"torch(vision)?\s*[=<>~!@]", one) for one in added)
        flags = one_torch.LEFT_OUT if shares_torch and not names_torch else ()
        overlays.append(installer.added(found.python, added, flags=flags))
        found = _with_path(found.noting(f"Added: {', '.join(added)}."), overlays[-1])
    if shares_torch or (is_ours and torch):
        folders = (*reversed(overlays), installer.site_packages(found.python))
        asked = (package.requirement(), *declared, *added)
        if overlay := one_torch.overlay(found.python, folders, asked, always=torch):
            found = _with_path(found.noting(_TORCH_NOTES[torch]), overlay)
    if setup.measured and found.checkout:
        root = found.checkout.resolve()
        found = _with_path(found, installer.added(found.python, ["coverage"]))
        patterns = json.dumps([str(root / name) for name in ("", *setup.measured)])
        found = _with_path(replace(found, env=found.env | {_MEASURED: patterns}), _MEASURING)
    names = (package.name, *setup.pins, *package.recorded)
    versions = _versions(found.python, found.env.get("PYTHONPATH"), *names) | found.versions
    if package.name not in versions:
        raise UsageError(
            f"{found.python} has no {package.name}. "
            "Install it there, or name a release after the @."
        )
    found = replace(found, versions=versions)
    return _with_blas(found) if blas else found


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def named_path(setup: Setup) -> Path | None:
    """The file or folder that follows the `@`; None for a release, or if nothing follows."""
    named = setup.version
    if named is None or RELEASE.fullmatch(named):
        return None
    # Not resolved: a virtual environment's interpreter is a link that must not be followed.
    path = Path(named).expanduser().absolute()
    if (path / "pyvenv.cfg").is_file():
        return path / "bin" / "python"
    if path.exists():
        return path
    if os.sep in named:
        raise UsageError(f"{path} does not exist. Check the path in {setup.engine!r}.")
    return None


def _is_installed(package: Package, version: str | None) -> bool:
    own = installed_version(package.name)
    # Compiling the installed release again would take minutes, and change nothing that matters.
    return own is not None and (version is None or (package.build is not None and version == own))


def _newest(package: str) -> str:
    try:
        return releases(package)[-1].version
    except UnavailableError:
        built = (cache_root() / installer.SECTION).glob(f"{package}-[0-9]*/.complete")
        versions = [path.parent.name.removeprefix(f"{package}-").split("-")[0] for path in built]
        if not versions:
            raise
        return max(versions, key=Version)


def _release(package: Package, version: str) -> Environment:
    version = version.removeprefix("v")
    flags = package.build is not None and os.environ.get("CMAKE_ARGS")
    parts = [package.name, version, *package.extras]
    name = installer.safe("-".join([*parts, digest(flags)] if flags else parts))
    wanted = [f"{package.requirement()}=={version}"]
    return _built(name, package, wanted, lambda: find_release(package.name, version).date)


def _checkout(package: Package, checkout: Path, as_of: datetime | None) -> Environment:
    root = checkouts.import_root(checkout, package.name, package.imported_as)
    versions = {package.name: checkouts.describe(checkout)}
    if package.build is not None:
        python = builds.installed(checkout, package.name, package.requirement, package.build)
        return Environment(python, versions=versions)
    if required := package.published and checkouts.requirements(checkout, package.extras):
        source = root / package.imported_as
        date = checkouts.release_after(as_of or checkouts.committed(checkout, source), package.name)
        name = f"{package.name}-dependencies-{digest((required, str(date)))}"
        found = _built(name, package, required, lambda: date, expires=True)
    else:
        found = Environment(Path(sys.executable), notes=("The harness's own dependencies.",))
    env = {
        **_BYTECODE,
        # Or `python -m` would import the checkout that we stand in, whichever one was named.
        "PYTHONSAFEPATH": "1",
        "PYTHONPYCACHEPREFIX": str(checkouts.bytecode_folder(root)),
        # So that nothing imported or converted before an edit is used after it.
        "HARNESS_SOURCE": digest(checkouts.stamps(root / package.imported_as)),
    }
    return _with_path(replace(found, env=env, versions=versions, checkout=checkout), root)


def _built(
    name: str,
    package: Package,
    required: list[str],
    as_of: Callable[[], datetime | None],
    expires: bool = False,
) -> Environment:
    """A cached environment. `as_of` asks the index, so it is called only to build one."""

    def fill(python: Path) -> None:
        wanted = [*package.undeclared] if package.foreign else [*required, *package.undeclared]
        if package.foreign:
            installer.install_foreign(python, [*required, *package.foreign])
        wanted += one_torch.LEFT_OUT if package.shares_torch else ()
        _, day = installer.install_as_of(python, wanted, as_of(), package.build, package.name)
        if day:
            (python.parents[1] / _AS_OF).write_text(day)

    name += "".join(f"-{installer.safe(n)}" for n in package.undeclared if "[cuda" in n)
    if not (cache_root() / installer.SECTION / f"{name}-{installer.PYTHON}").exists():
        _require_gpu(package)
        as_of()  # before any folder is made for a mistyped release
    python = installer.virtual_environment(name, fill, cost=package.cost, expires=expires)
    dated = python.parents[1] / _AS_OF
    note = (
        f"Dependencies as of {dated.read_text()}."
        if dated.exists()
        else "The package index gives no dates, so the dependencies were the newest."
    )
    return Environment(python, _BYTECODE, notes=(note,))


def _require_gpu(package: Package) -> None:
    if package.needs_gpu and not has_gpu():
        raise StartRefusedError(
            f"The package index has {package.name} only for a GPU, and this machine has none, so "
            "nothing was installed. Name an environment that has a CPU build, as in "
            f"--engine {package.name}@.venv, or the URL of a running server."
        )


def _with_path(found: Environment, folder: Path) -> Environment:
    rest = found.env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
    path = os.pathsep.join(filter(None, [str(folder), rest]))
    return replace(found, env=found.env | {"PYTHONPATH": path})


def _with_blas(found: Environment) -> Environment:
    if sys.platform != "linux":
        return found
    from harness.stack.blas import library

    fast = library()
    if fast is None:
        return found.noting("No fast BLAS was found, so MLX is slow.")
    preload = " ".join(filter(None, [str(fast), os.environ.get("LD_PRELOAD")]))
    note = "A fast BLAS is preloaded in place of MLX's reference one."
    return replace(found.noting(note), env=found.env | {"LD_PRELOAD": preload})


@cache
def _versions(python: Path, search_path: str | None, *names: str) -> dict[str, str]:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if search_path:
        env["PYTHONPATH"] = search_path
    try:
        command = [str(python), "-c", _VERSIONS, *names]
        done = subprocess.run(command, capture_output=True, env=env, timeout=120, input=b"")
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired) as error:
        raise UsageError(
            f"{python} is not a Python interpreter. After the @, name a release, a checkout "
            "or an interpreter."
        ) from error
