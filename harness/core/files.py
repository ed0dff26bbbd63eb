"""Where things are kept, and how they are written safely."""

import fcntl
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.core.errors import UnavailableError

COMPLETE = ".complete"
OURS = ".vlm-harness"  # marks a cache folder from the start, and in the end has its files' sizes
USED = ".{}.used"  # beside a cache folder that expires: dated at each use, and locked during it


def bundled(folder: str) -> Path:
    """`models` or `datasets`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "data" / folder
    return packaged if packaged.is_dir() else package.parent / folder


def cache_root() -> Path:
    import platformdirs

    named = os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("vlm-harness")
    return Path(named).resolve()  # cached folders link to each other


def stamps(paths: Iterable[Path]) -> list[tuple[Path, int, int]]:
    """For a cache's key: it changes when any of these files does."""
    return sorted((p.resolve(), p.stat().st_size, p.stat().st_mtime_ns) for p in paths)


def cached(
    section: str,
    name: str,
    build: Callable[[Path], object],
    *,
    movable: bool = True,
    expires: bool = False,
) -> Path:
    """A cache folder that `build` fills once, however many processes ask at the same time.

    An interrupted build is never mistaken for a finished one. A folder that holds its own path,
    as a virtual environment does, is not `movable` and is built in place. One that serves a single
    commit or edit `expires`: it counts towards the cache's size limit.
    """
    from filelock import FileLock

    folder = cache_root() / section / name
    if expires:
        _hold(folder.with_name(USED.format(name)))
    if _is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f".{name}.lock"):
            if not _is_whole(folder):
                _fill(folder, folder.parent / f".{name}.partial" if movable else folder, build)
    except OSError as error:
        raise UnavailableError(
            f"Cannot fill the cache folder {folder}: {error}. "
            "Free some space, or set HARNESS_CACHE to another folder."
        ) from error
    return folder


def _fill(folder: Path, work: Path, build: Callable[[Path], object]) -> None:
    # Nobody else's folder has one of our digests in its name.
    is_ours = (folder / OURS).exists() or re.search("[0-9a-f]{12}", folder.name)
    if not is_ours and any(folder.glob("*")):
        raise UnavailableError(
            f"The cache needs the folder {folder}, which holds files that the harness cannot tell "
            "for its own. Move it, or set HARNESS_CACHE to another folder."
        )
    for stale in (folder, work):
        shutil.rmtree(stale, ignore_errors=True)
    work.mkdir()
    try:
        (work / OURS).touch()
        build(work)
        files = (path for path in work.glob("[!.]*") if path.is_file() and not path.is_symlink())
        (work / OURS).write_text(json.dumps({path.name: path.stat().st_size for path in files}))
        (work / COMPLETE).touch()
    except BaseException:
        shutil.rmtree(work, ignore_errors=True)
        raise
    work.rename(folder)


def _is_whole(folder: Path) -> bool:
    """A full disk, or a CI service that restores the cache, can cut a finished file short."""
    try:
        sizes = json.loads((folder / OURS).read_bytes()) if (folder / OURS).exists() else {}
        are_whole = all((folder / name).stat().st_size == size for name, size in sizes.items())
        return are_whole and (folder / COMPLETE).exists()
    except (OSError, ValueError):
        return False


@cache
def _hold(stamp: Path) -> None:
    """Until this process ends."""
    with suppress(OSError):  # a read-only cache is not trimmed either
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()
        fcntl.flock(os.open(stamp, os.O_RDONLY), fcntl.LOCK_SH)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Leave either the old file or the whole new one, whatever happens meanwhile."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
            partial = Path(folder, "partial")
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> UnavailableError:
    return UnavailableError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place."
    )
