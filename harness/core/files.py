"""Where things are kept, and how they are written safely."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.core.errors import UnavailableError, UsageError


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
    section: str, name: str, build: Callable[[Path], object], *, movable: bool = True
) -> Path:
    """A cache folder that `build` fills once, however many processes ask at the same time.

    An interrupted build is never mistaken for a finished one. A folder that holds its own path,
    as a virtual environment does, is not `movable` and is built in place.
    """
    from filelock import FileLock

    folder = cache_root() / section / name
    done = folder / ".complete"
    if done.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f".{name}.lock"):
            if not done.exists():
                work = folder.parent / f".{name}.partial" if movable else folder
                for stale in (folder, work):
                    shutil.rmtree(stale, ignore_errors=True)
                work.mkdir()
                try:
                    build(work)
                    (work / done.name).touch()
                except BaseException:
                    shutil.rmtree(work, ignore_errors=True)
                    raise
                work.rename(folder)
    except OSError as error:
        raise UnavailableError(
            f"Cannot fill the cache folder {folder}: {error}. "
            "Free some space, or set HARNESS_CACHE to another folder."
        ) from error
    return folder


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


@contextmanager
def own_folder(out: Path) -> Iterator[None]:
    """Make a command's --out folder, and keep every other command out of it."""
    from filelock import FileLock, Timeout

    lock = FileLock(out / ".lock")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another run is writing to {out}. Choose another --out.") from None
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"--out {out} is not a folder. Choose another.") from None
    except OSError as error:
        raise unwritable(out, error) from error
    try:
        yield
    finally:
        lock.release()


def unwritable(path: Path, error: OSError) -> UnavailableError:
    return UnavailableError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place."
    )
