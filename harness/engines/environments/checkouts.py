"""What a source checkout says of itself. It is read, and never written to."""

import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from harness.core.errors import UsageError
from harness.core.files import cache_root
from harness.core.releases import releases
from harness.engines.environments.git import git

_IGNORED = (".git", ".venv", "venv", ".nox", "__pycache__", "build", "reports")


def import_root(checkout: Path, package: str, module: str) -> Path:
    for root in (checkout, checkout / "src"):
        if (root / module / "__init__.py").is_file() or (root / f"{module}.py").is_file():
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
    project = _project(checkout)
    declared: list[str] = project.get("dependencies", [])
    if not declared and (listed := checkout / "requirements.txt").is_file():
        lines = [line.partition("#")[0].strip() for line in listed.read_text().splitlines()]
        declared = [line for line in lines if line and not line.startswith("-")]
    optional = project.get("optional-dependencies", {})
    return declared + [line for extra in extras for line in optional.get(extra, [])]


def committed(checkout: Path, source: Path) -> datetime:
    if date := _git(checkout, "log", "-1", "--format=%cI"):
        return datetime.fromisoformat(date)
    # `git archive` gives every file the commit's time.
    return datetime.fromtimestamp((source / "__init__.py").stat().st_mtime, UTC)


def release_after(date: datetime, package: str) -> datetime | None:
    """The date of the release that followed, so that many commits share their dependencies."""
    dates = sorted(release.date for release in releases(package) if release.date)
    end_of_day = date.replace(hour=23, minute=59, second=59, microsecond=0)
    return next((later for later in dates if later >= date), end_of_day) if dates else None


def files(checkout: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(checkout):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = [name for name in folders if name not in _IGNORED]
        yield from (Path(folder, name) for name in (*names, *links) if name not in _IGNORED)


def stamps(checkout: Path) -> list[tuple[str, int, int]]:
    """Of a folder's files or, if there is no such folder, of the module of that name."""
    found = files(checkout) if checkout.is_dir() else [checkout.with_suffix(".py")]
    statuses = ((path, path.lstat()) for path in found)
    return sorted((str(path), status.st_size, status.st_mtime_ns) for path, status in statuses)


def bytecode_folder(root: Path) -> Path:
    """Where its bytecode is kept, since compiling takes longer than a twin's answers.

    Python would miss an edit that keeps a file's size and falls in the same second.
    """
    folder = cache_root() / "bytecode"
    for compiled in (folder / root.relative_to(root.anchor)).rglob("*.pyc"):
        source = Path(root.anchor, compiled.relative_to(folder).with_suffix("").with_suffix(".py"))
        with suppress(OSError):
            if source.stat().st_ctime_ns >= compiled.stat().st_mtime_ns:
                compiled.unlink()
    return folder


def own_engines(checkout: Path) -> tuple[str, dict[str, str]]:
    """The name of the package that it builds, and the plug-ins that it declares."""
    project = _project(checkout)
    name = canonicalize_name(str(project.get("name")))
    return name, project.get("entry-points", {}).get("harness.engines", {})


def _project(checkout: Path) -> dict[str, Any]:
    try:
        return dict(tomllib.loads((checkout / "pyproject.toml").read_text("utf-8-sig"))["project"])
    except (OSError, KeyError, ValueError, RecursionError):
        return {}


def _git(checkout: Path, *arguments: str) -> str:
    is_clone = (checkout / ".git").exists() and shutil.which("git")
    return git(checkout, *arguments, check=False) if is_clone else ""
