"""A folder for results. It may hold the user's files too, and those are never written over."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.files import unwritable
from harness.results.bisect import BISECT_FILE
from harness.results.run import IMAGES_FOLDER, RUN_FILE
from harness.results.sweep import SWEEP_FILE

JOURNAL_FILE = "journal.jsonl"
_LOCK = ".lock"
_RECORD = rb'\A\{\s*"format": ?\d+,\s*"created"'
_PAGE = {"index.html": rb"\A<!doctype html>(?s:.*) vlm-harness</title>"}
# What each command writes, and how the start of such a file shows that the harness wrote it.
PAGES = {
    **_PAGE,
    "junit.xml": rb'<testsuites name="vlm-harness"',
    "summary.md": rb"\A## vlm-harness: ",
}
RUN_FILES = {JOURNAL_FILE: rb'\A\n\{"unit":', RUN_FILE: _RECORD, **PAGES}
BISECT_FILES = {BISECT_FILE: _RECORD, **_PAGE}
SWEEP_FILES = {
    SWEEP_FILE: _RECORD,
    **_PAGE,
    "sweep.csv": rb"\Aengine,model,.*,case,seed,verdict,false_cure,",
    "sweep.png": rb"(?s)IHDR.{4}\x00\x00\x01\xb3.*Matplotlib",  # 435 pixels high
}


@contextmanager
def own_folder(out: Path, files: dict[str, bytes]) -> Iterator[None]:
    """Make a command's --out folder, for these files, and keep every other command out of it."""
    from filelock import FileLock, Timeout

    lock = FileLock(out / _LOCK)
    try:
        out.mkdir(parents=True, exist_ok=True)
        refuse_foreign(out, files | {_LOCK: rb"\A\Z"})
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


def refuse_foreign(folder: Path, files: dict[str, bytes]) -> None:
    if foreign := [name for name, mark in files.items() if _is_foreign(folder / name, mark)]:
        raise in_the_way(folder, foreign)


def is_result(path: Path) -> bool:
    """Whether some command of the harness wrote it into its --out folder."""
    marks = RUN_FILES | BISECT_FILES | SWEEP_FILES
    if path.name in marks:
        return (
            path.is_file() and path.stat().st_size > 0 and not _is_foreign(path, marks[path.name])
        )
    is_image = path.parent.name == IMAGES_FOLDER and re.fullmatch("[0-9a-f]{24}", path.name)
    return bool(is_image) and is_result(path.parents[1] / RUN_FILE)


def in_the_way(folder: Path, names: Iterable[str]) -> UsageError:
    return UsageError(
        f"{folder} holds {', '.join(names)}, which the harness did not write and "
        "would replace. Choose another folder, or move what is in the way."
    )


def _is_foreign(path: Path, mark: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return path.is_symlink() or path.exists()
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return True
    # A killed run or a full disk can leave an empty file, and nothing is lost with one.
    return bool(start.strip(b"\0\n")) and not re.search(mark, start)
