"""Builds cached Python environments with uv."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.core.engine import StartError
from harness.core.errors import UsageError
from harness.core.files import cached
from harness.core.record import digest
from harness.core.releases import (
    configured_index,
    find_release,
    uv,
)
from harness.core.secrets import hidden, how_to_give, revealed

Variables = dict[str, str] | None

SECTION = "environments"
PYTHON = f"py{sys.version_info.major}.{sys.version_info.minor}"
# A release's files are uploaded over some hours, and a dependency of that day may since have been
# yanked in favour of the next one.
_GRACE_DAYS = (1, 4, 14, 60)
# MLX on Linux needs a backend, and the CPU's and CUDA's write over each other's library.
_CUDA = {"mlx-cuda-13": "cuda13", "mlx-cuda-12": "cuda12", "mlx-cuda": "cuda"}  # and their extras


def virtual_environment(
    name: str, fill: Callable[[Path], object], *, cost: str = "", expires: bool = False
) -> Path:
    """The interpreter of a cached environment. `fill` is given it once, to install into."""

    def build(folder: Path) -> None:
        print(f"Building the environment {name}, once{cost and ': '}{cost}.", file=sys.stderr)
        create = [uv(), "venv", "--quiet", "--allow-existing", "--python", sys.executable]
        run([*create, folder], f"create {folder}")
        fill(folder / "bin" / "python")

    folder = cached(SECTION, f"{name}-{PYTHON}", build, movable=False, expires=expires)
    return folder / "bin" / "python"


def install(
    python: Path, arguments: Sequence[str | Path], build: Variables = None, package: str = ""
) -> str:
    """`build` has the variables with which `package` is compiled, if it is."""
    command = [uv(), "pip", "install", "--python", python, *arguments]
    if package and build is not None and (flags := os.environ.get("CMAKE_ARGS")):
        # uv would reuse a wheel built under other flags, but not under other settings.
        setting = f"{package}:cmake.define.HARNESS_FLAGS={digest(flags)}"
        command += ["--config-settings-package", setting]
    return run(command, f"install {arguments[0]}", build)


def install_as_of(
    python: Path,
    arguments: list[str],
    date: datetime | None,
    build: Variables = None,
    package: str = "",
) -> tuple[str, str]:
    """Install what was current just after `date`. Returns uv's output and the day it stopped at."""
    if date is None:
        return install(python, arguments, build, package), ""
    for days in _GRACE_DAYS:
        cutoff = date + timedelta(days=days)
        try:
            output = install(
                python, [*arguments, "--exclude-newer", cutoff.isoformat()], build, package
            )
            break
        except StartError as error:
            if days == _GRACE_DAYS[-1] or "No solution found" not in error.log:
                raise
    return output, f"{cutoff:%Y-%m-%d}"


def install_foreign(python: Path, arguments: list[str]) -> None:
    """Unpack a wheel that was built for another platform, without what it requires."""
    flags = ["--no-deps", "--only-binary", ":all:", "--target", site_packages(python)]
    install(python, [*arguments, *map(str, flags)], {"MACOSX_DEPLOYMENT_TARGET": "15.0"})


def mlx_requirement(asked: Iterable[str] = ()) -> str:
    """With the backend that these requirements name, or else the one beside the harness."""
    if sys.platform != "linux":
        return "mlx"
    named = [found[1] for one in asked if (found := re.match(r"mlx ?\[(cpu|cuda\d*)]", one))]
    return f"mlx[{(*named, _CUDA.get(installed_cuda(), 'cpu'))[0]}]"


def installed_cuda() -> str:
    return next((name for name in _CUDA if any(metadata.distributions(name=name))), "")


def pin(name: str, version: str, mlx: str) -> str:
    """`mlx` is MLX's name with its backend."""
    return f"{mlx if name == 'mlx' else name}=={version}"


def pinned(python: Path, pins: dict[str, str], mlx: str) -> Path:
    wanted = [pin(*one, mlx) for one in sorted(pins.items())]

    def as_of() -> datetime | None:
        dates = [find_release(name, version).date for name, version in pins.items()]
        return max(filter(None, dates), default=None)

    return added(python, wanted, as_of)


def added(
    python: Path,
    wanted: list[str],
    as_of: Callable[[], datetime | None] = lambda: None,
    *,
    flags: Sequence[str] = (),
    notice: str = "",
) -> Path:
    """A folder to put before `python`'s own packages: these, and only what they force."""

    def build(folder: Path) -> None:
        if advice := how_to_give(given := revealed(wanted)):
            raise UsageError(f"Cannot install {', '.join(wanted)}. {advice}")
        if notice:
            print(notice, file=sys.stderr)
        plan, _ = install_as_of(python, [*given, *flags, "--dry-run", "--color", "never"], as_of())
        # The plan shows a URL without its secrets, so the user's own spelling is installed.
        urls = {canonicalize_name(r.name): r.url for r in map(Requirement, given) if r.url}
        if changed := [
            f"{name} @ {urls[name]}" if name in urls else line
            for line, name in re.findall(r"^ \+ ((\S+)(?:==| @ )\S+)", plan, re.MULTILINE)
        ]:
            install(python, [*changed, "--no-deps", "--target", folder])
        for record in folder.glob("*.dist-info/direct_url.json"):
            record.write_text(hidden(record.read_text()))

    return cached(SECTION, f"added-{safe('-'.join(wanted))}-{digest((python, wanted))}", build)


def safe(name: str) -> str:
    return re.sub(r"[^\w.+-]", "_", name)[:80]


def run(
    command: Sequence[str | Path],
    purpose: str,
    env: dict[str, str] | None = None,
    time_limit: float | None = None,
) -> str:
    """All that the command printed. `purpose` completes "Cannot ..." if it fails."""
    index = configured_index()
    indexes = {"UV_DEFAULT_INDEX": index, "PIP_INDEX_URL": index} if index else {}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={"UV_NO_WRAP": "1", **indexes, **os.environ, **(env or {})},
            timeout=time_limit,
        )
    except subprocess.TimeoutExpired as error:
        raise StartError(f"Cannot {purpose}: it took over {time_limit:g} s.") from error
    except OSError as error:
        raise StartError(f"Cannot {purpose}: {error}.") from error
    output = hidden(done.stdout, index or "")
    if done.returncode:
        ending = " ".join(output.split())[-400:]
        raise StartError(f"Cannot {purpose}: {ending}", output[-4000:])
    return output


def site_packages(python: Path) -> Path:
    return next(python.parents[1].glob("lib/python*/site-packages"))
