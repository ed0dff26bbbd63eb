"""The interpreter in which an engine runs, for what follows the `@` in its name."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from harness.core.engine import Setup
from harness.core.errors import UnavailableError, UsageError
from harness.core.files import cache_root
from harness.core.record import digest
from harness.environments import checkouts, installer
from harness.environments.releases import find_release, releases

OURS = "vlm-harness"
COMPILED = "llama-cpp-python"
_MODULES = {COMPILED: "llama_cpp", OURS: "harness"}
_RECORDED = ("mlx", "mlx-lm", "transformers", "torch", "torchvision", "numpy", "pillow")
_AS_OF = "as-of"  # a file in an environment, holding the date of its dependencies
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
class Environment:
    python: Path
    env: dict[str, str] = field(default_factory=dict)  # variables to add for the engine's process
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    checkout: Path | None = None  # where the engine is imported from; never preload its code
    preload: tuple[str, ...] = ()  # libraries that the engine is known to import


def environment(
    package: str,
    setup: Setup,
    *,
    extras: tuple[str, ...] = (),
    torch: bool = False,
    blas: bool = False,
) -> Environment:
    """Where the distribution `package` runs, built on first use.

    `torch` adds torch and torchvision to an environment that is ours to build. `blas` makes MLX
    use the fast BLAS on Linux.
    """
    path = named_path(setup)
    if path and path.is_dir():
        found = _checkout(package, path, extras, torch)
    elif path:
        found = Environment(path)
    elif _is_at_hand(package, setup.version):
        found = Environment(Path(sys.executable))
    else:
        found = _release(package, setup.version or _newest(package), extras, torch)
    if setup.pins:
        overlay = installer.pinned(found.python, setup.pins)
        held = ", ".join(f"{name} {version}" for name, version in setup.pins.items())
        found = _with_path(replace(found, notes=(*found.notes, f"Held at {held}.")), overlay)
    versions = _versions(found.python, found.env.get("PYTHONPATH"), package, *setup.pins)
    if package not in versions | found.versions:
        raise UsageError(
            f"{found.python} has no {package}. Install it there, or name a release after the @."
        )
    found = replace(found, versions=versions | found.versions)
    return _with_blas(found) if blas else found


def is_installed(package: str) -> bool:
    return find_spec(_module(package)) is not None


def named_path(setup: Setup) -> Path | None:
    """The file or folder that follows the `@`; None for a release, or if nothing follows."""
    named = setup.version
    if named is None or re.fullmatch(r"v?\d[\w.+!]*", named):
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


def _is_at_hand(package: str, version: str | None) -> bool:
    if not is_installed(package):
        return False
    # Compiling the installed release again would take minutes, and change nothing that matters.
    return version is None or (package == COMPILED and version == metadata.version(package))


def _module(package: str) -> str:
    return _MODULES.get(package, package.replace("-", "_"))


def _newest(package: str) -> str:
    try:
        return releases(package)[-1].version
    except UnavailableError:
        built = (cache_root() / installer.SECTION).glob(f"{package}-[0-9]*/.complete")
        versions = [path.parent.name.removeprefix(f"{package}-").split("-")[0] for path in built]
        if not versions:
            raise
        return max(versions, key=Version)


def _release(package: str, version: str, extras: tuple[str, ...], torch: bool) -> Environment:
    version = version.removeprefix("v")
    if package == COMPILED:
        extras = ("server",)  # small, and it saves a second environment
    flags = os.environ.get("CMAKE_ARGS") if package == COMPILED else None
    parts = [package, version, *extras, *["torch"] * torch]
    name = installer.safe("-".join([*parts, digest(flags)] if flags else parts))
    if not (cache_root() / installer.SECTION / f"{name}-{installer.PYTHON}").exists():
        find_release(package, version)  # before any folder is made for a mistyped one

    def fill(python: Path) -> None:
        wanted = f"{package}[{','.join(extras)}]" if extras else package
        _fill(python, package, [f"{wanted}=={version}"], find_release(package, version).date, torch)

    return _built(installer.virtual_environment(name, fill), torch)


def _checkout(package: str, checkout: Path, extras: tuple[str, ...], torch: bool) -> Environment:
    root = checkouts.import_root(checkout, package, _module(package))
    versions = {package: checkouts.describe(checkout)}
    if package == COMPILED:
        return Environment(checkouts.compiled(checkout, package, extras), versions=versions)
    required = [] if package == OURS else checkouts.requirements(checkout, extras)
    if required:
        as_of = checkouts.dependency_date(checkout, root / _module(package), package)

        def fill(python: Path) -> None:
            _fill(python, package, required, as_of, torch)
            # The engine's process writes no bytecode, so write that of the slowest import now.
            warm = "from transformers import AutoProcessor, AutoTokenizer"
            subprocess.run([python, "-c", warm], capture_output=True)

        name = f"{package}-dependencies-{digest((required, str(as_of), torch))}"
        found = _built(installer.virtual_environment(name, fill), torch)
    else:
        found = Environment(Path(sys.executable), notes=("The harness's own dependencies.",))
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    return _with_path(replace(found, env=env, versions=versions, checkout=checkout), root)


def _fill(
    python: Path, package: str, required: list[str], as_of: datetime | None, torch: bool
) -> None:
    if package == "mlx-vlm" and sys.platform == "linux":
        required = [*required, "mlx[cpu]"]  # it declares MLX without a backend
    _, day = installer.install_as_of(python, required, as_of)
    if day:
        (python.parents[1] / _AS_OF).write_text(day)
    if torch:
        installer.share_torch(python)


def _built(python: Path, torch: bool) -> Environment:
    dated = python.parents[1] / _AS_OF
    notes = [
        f"Dependencies as of {dated.read_text()}."
        if dated.exists()
        else "The package index gives no dates, so the dependencies were the newest."
    ]
    if torch:
        notes.append("torch and torchvision were added, which the engine does not declare.")
    return Environment(python, notes=tuple(notes))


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
        return replace(found, notes=(*found.notes, "No fast BLAS was found, so MLX is slow."))
    preload = " ".join(filter(None, [str(fast), os.environ.get("LD_PRELOAD")]))
    note = "A fast BLAS is preloaded in place of MLX's reference one."
    return replace(found, env=found.env | {"LD_PRELOAD": preload}, notes=(*found.notes, note))


@cache
def _versions(python: Path, search_path: str | None, *names: str) -> dict[str, str]:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if search_path:
        env["PYTHONPATH"] = search_path
    beside = ("numpy",) if COMPILED in names else _RECORDED
    try:
        command = [str(python), "-c", _VERSIONS, *names, *beside]
        done = subprocess.run(command, capture_output=True, env=env, timeout=120, input=b"")
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired) as error:
        raise UsageError(
            f"{python} is not a Python interpreter. After the @, name a release, a checkout "
            "or an interpreter."
        ) from error
