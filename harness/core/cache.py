"""Measuring and emptying the cache. HARNESS_CACHE may name a folder that holds other things."""

import fcntl
import math
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path

from harness.core.errors import UnavailableError, UsageError
from harness.core.files import COMPLETE, OURS, USED, cache_root
from harness.core.record import digest

SECTIONS = {
    "blas": "the link from MLX to a fast BLAS",
    "bases": "results and line coverage of the commits that pull requests were compared with",
    "builds": "compiled objects of llama.cpp and llama-cpp-python checkouts",
    "bytecode": "the compiled Python of checkouts and their dependencies",
    "calibration": "answers and quantised weights from a calibration",
    "checkouts": "commits exported by a bisect or for --base",
    "converted": "checkpoints that an engine's own converter made",
    "checkpoints": "links to checkpoints, with edited settings or without their Python",
    "environments": "other engines' releases, pins and the shared torch",
    "float32": "float32 copies of weights, which MLX runs faster on a CPU",
    "gguf": "exported and quantised GGUF files",
    "hypothesis": "Hypothesis's own files, from a hunt",
    "images": "the pages of datasets, as PNG files",
    "surveys": "what each of an engine's releases imports",
    "twins": "random-weight checkpoints",
}
DEFAULT_LIMIT_GB = 10
_TRIMMED = ".trimmed"
# What links to, or describes, a removed folder goes with it.
_DEPENDANTS = {"twins": ["checkpoints"], "checkpoints": ["float32"], "environments": ["surveys"]}
_HEX = "[0-9a-f]"
# A folder without our mark is known by its name, together with a file in it.
_FINISHED = (f"*{_HEX * 12}/{COMPLETE}", f"*-py3.*/{COMPLETE}", f"types-*/{COMPLETE}")
_TELLING = {
    "builds": (f"*-{_HEX * 16}/source",),
    "checkpoints": (f"edited-{_HEX * 16}/{COMPLETE}",),
}
# The rest is known by its path alone.
_UNMARKED = {
    "bases": (_HEX * 40,),
    "bytecode": ("**/*.cpython-*.pyc",),
    "checkouts": (f"{_HEX * 16}/{_HEX * 40}",),
    "hypothesis": ("unicode_data/*/*.json.gz", f"constants/{_HEX * 16}"),
    "images": (f"{_HEX * 2}/{_HEX * 24}",),
}


def entries(section: str) -> list[Path]:
    """The files and folders that the harness made there."""
    folder = cache_root() / section
    marks = (f"*/{OURS}", *_TELLING.get(section, _FINISHED))
    found = {mark.parent for pattern in marks for mark in folder.glob(pattern)}
    found |= {path for pattern in _UNMARKED.get(section, ()) for path in folder.glob(pattern)}
    return sorted(path for path in found if not path.is_symlink())


def sizes() -> dict[str, dict[str, int]]:
    """Bytes, by section and by the folder at its top."""
    counted: set[tuple[int, int]] = set()
    found: dict[str, dict[str, int]] = {}
    for section in SECTIONS:
        for entry in entries(section):
            top = entry.relative_to(cache_root() / section).parts[0]
            tops = found.setdefault(section, {})
            tops[top] = tops.get(top, 0) + _size([entry], counted)
    return found


def clear(sections: list[str]) -> None:
    """Empty these sections, or all if none is named. They are rebuilt on demand."""
    chosen = list(sections or SECTIONS)
    for section in chosen:
        chosen += [other for other in _DEPENDANTS.get(section, []) if other not in chosen]
        top = cache_root() / section
        for entry in entries(section):
            try:
                _remove(entry)
            except OSError as error:
                raise UnavailableError(
                    f"Cannot clear {entry}: {error}. Remove it by hand."
                ) from error
            with suppress(OSError):  # at the first that is not empty
                for parent in entry.relative_to(top).parents[:-1]:
                    (top / parent).rmdir()


def size_limit() -> float:
    """In bytes, for all the folders that expire."""
    written = os.environ.get("HARNESS_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if (limit := float(written)) >= 0:
            return limit * 1e9
    raise UsageError(f"HARNESS_CACHE_GB={written!r} is no size. Give a number, such as 2.5.")


def trim(limit: float) -> None:
    """Of the folders that expire, keep the last used that fit, and all that a process is using."""
    root, total = cache_root(), 0
    ours = {entry for section in SECTIONS if section != "bytecode" for entry in entries(section)}
    stamps = {stamp: entry for entry in ours if (stamp := _stamp(entry)).exists()}
    # Measuring takes seconds, so it is not done again for the same folders on the same day.
    asked, last = digest((limit, sorted(stamps), date.today())), root / _TRIMMED
    if not stamps or math.isinf(limit) or (last.exists() and last.read_text() == asked):
        return
    counted: set[tuple[int, int]] = set()
    for stamp in sorted(stamps, key=lambda path: -path.stat().st_mtime):
        entry = stamps[stamp]
        parts = [entry, root / "bytecode" / entry.relative_to(entry.anchor)]
        total += _size(parts, counted)
        if total > limit:
            with suppress(OSError), stamp.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for part in parts:
                    _remove(part)
    if total <= limit:
        with suppress(OSError):
            last.write_text(asked)


def _stamp(entry: Path) -> Path:
    return entry.with_name(USED.format(entry.name))


def _remove(entry: Path) -> None:
    if entry.is_dir():
        # First, so that a folder that is left half removed is not taken for a whole one.
        (entry / COMPLETE).unlink(missing_ok=True)
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)


def _size(paths: Iterable[Path], counted: set[tuple[int, int]]) -> int:
    """Bytes, counting once a file that several environments link to."""
    total = 0
    for path in paths:
        inside = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
        for file in inside if path.is_dir() else [path]:
            with suppress(OSError):  # another run is building or removing it
                status = file.lstat()
                if (identity := (status.st_dev, status.st_ino)) not in counted:
                    counted.add(identity)
                    total += status.st_size
    return total
