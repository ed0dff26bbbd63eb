"""Environments for a source checkout, which is read and never written to."""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from harness.core.errors import UsageError
from harness.core.files import cache_root
from harness.core.record import digest
from harness.environments.installer import install, virtual_environment
from harness.environments.releases import releases

_IGNORED = (".git", ".venv", "venv", "__pycache__", "build")


def import_root(checkout: Path, package: str, module: str) -> Path:
    for root in (checkout, checkout / "src"):
        if (root / module / "__init__.py").is_file():
            return root
    raise UsageError(
        f"{checkout} is not a checkout of {package}: it has no {module} folder. "
        "Name the repository's root, a Python interpreter or a release."
    )


def describe(checkout: Path) -> str:
    """The commit, marked if files have changed since."""
    commit = _git(checkout, "rev-parse", "--short=12", "HEAD")
    changed = commit and _git(checkout, "status", "--porcelain", "--untracked-files=no")
    return f"{commit or 'checkout'}{'+changes' if changed else ''}"


def requirements(checkout: Path, extras: tuple[str, ...]) -> list[str]:
    """What the checkout declares, read without running its build."""
    try:
        project = tomllib.loads((checkout / "pyproject.toml").read_text()).get("project", {})
    except (OSError, ValueError):
        project = {}
    declared: list[str] = project.get("dependencies", [])
    if not declared and (listed := checkout / "requirements.txt").is_file():
        lines = [line.partition("#")[0].strip() for line in listed.read_text().splitlines()]
        declared = [line for line in lines if line and not line.startswith("-")]
    optional = project.get("optional-dependencies", {})
    return declared + [line for extra in extras for line in optional.get(extra, [])]


def dependency_date(checkout: Path, source: Path, package: str) -> datetime | None:
    """The date of the release that followed the commit, so that many commits share one."""
    dates = sorted(release.date for release in releases(package) if release.date)
    if committed := _git(checkout, "log", "-1", "--format=%cI"):
        date = datetime.fromisoformat(committed)
    else:  # `git archive` gives every file the commit's time
        date = datetime.fromtimestamp((source / "__init__.py").stat().st_mtime, UTC)
    end_of_day = date.replace(hour=23, minute=59, second=59, microsecond=0)
    return next((later for later in dates if later >= date), end_of_day) if dates else None


def compiled(
    checkout: Path, package: str, requirement: Callable[[Path], str], build: dict[str, str]
) -> Path:
    """An interpreter with the checkout built and installed, as its files now stand."""

    def fill(python: Path) -> None:
        # The build writes beside its sources, so it gets a copy. The copy keeps the files' times
        # and the build folder is kept too, so that the next commit compiles only what changed.
        work = cache_root() / "builds" / digest(checkout)
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / ".lock"):
            source = work / "source"
            shutil.rmtree(source, ignore_errors=True)
            shutil.copytree(
                checkout, source, symlinks=True, ignore=shutil.ignore_patterns(*_IGNORED)
            )
            variables = build | {"SKBUILD_BUILD_DIR": str(work / "build")}
            install(python, [requirement(source), "--reinstall"], variables, package)

    key = digest((checkout, _stamps(checkout), os.environ.get("CMAKE_ARGS"), sys.platform))
    return virtual_environment(f"{package}-checkout-{key}", fill)


def _stamps(checkout: Path) -> list[tuple[str, int, int]]:
    stamps = []
    for folder, folders, files in os.walk(checkout):
        folders[:] = [name for name in folders if name not in _IGNORED]
        for path in (Path(folder, name) for name in files if name not in _IGNORED):
            status = path.lstat()
            stamps.append((str(path), status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _git(checkout: Path, *arguments: str) -> str:
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return ""
    command = ["git", "--no-optional-locks", "-C", str(checkout), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return "" if done.returncode else done.stdout.strip()
