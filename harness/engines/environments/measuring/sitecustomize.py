"""Records the lines that an engine runs, in every Python process that finds this on its path.

What runs during an import is kept apart, since that does not show that anything used it. Line 0
stands for opening a file. Imports are recorded in the launcher, and its children inherit them. A
process saves its lines when it exits, or when it is told to with SIGUSR2.

It also saves the paths that it looked for, since a result may depend on a file that is not there.
A folder that it listed ends in a slash, and a module has no suffix.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

import coverage

os.environ["COVERAGE_CORE"] = "ctrace"  # the only fast one that an import can switch off
_root, *_patterns = json.loads(os.environ["HARNESS_MEASURED"])
_branch = not _patterns[0].endswith("**")  # of a whole engine, only the lines are wanted
_recorder = coverage.Coverage(data_file=None, config_file=False, include=_patterns, branch=_branch)
_recorder.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
_exit, _stat, _execute = os._exit, os.stat, SourceFileLoader.exec_module
_at_import: dict[str, set[int]] = defaultdict(set)
_opened: set[str] = set()
_sought: set[str] = set()
_importing = threading.local()


def _is_own(file: str) -> bool:
    return file.startswith(_root + os.sep) and "site-packages" not in file


def _trace_import(frame: FrameType, event: str, _: object) -> Any:
    if event == "line":
        _at_import[frame.f_code.co_filename].add(frame.f_lineno or 0)
    elif event == "call" and frame.f_code.co_filename not in _at_import:
        return None
    return _trace_import


def _execute_apart(self: SourceFileLoader, module: ModuleType) -> None:
    tracer, depth = sys.gettrace(), getattr(_importing, "depth", 0)
    is_own = _is_own(os.path.realpath(self.path))
    if is_own:
        _at_import[self.path].add(0)
    _importing.depth = depth + 1
    sys.settrace(_trace_import if is_own else None)
    try:
        _execute(self, module)
    finally:
        sys.settrace(tracer)
        _importing.depth = depth


def _seek(path: Any, end: str = "") -> None:
    with suppress(TypeError, OSError):  # a descriptor, or a working folder that is gone
        if _is_own(name := os.path.abspath(os.fsdecode(path)) + end):  # noqa: PTH100
            _sought.add(name)


def _noted_stat(path: Any, **how: Any) -> os.stat_result:
    _seek(path)
    return _stat(path, **how)


class _Imports:
    @staticmethod
    def find_spec(name: str, folders: Sequence[str] | None, _: object = None) -> None:
        for folder in folders or ():
            _seek(folder, os.sep + name.rpartition(".")[2])


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.listdir", "os.scandir") and sys._getframe(1).f_code.co_name != "_fill_cache":
        _seek(arguments[0] or ".", os.sep)  # an import lists its folder too, but takes one name
    if event != "open" or isinstance(arguments[0], int):
        return
    _seek(name := os.fsdecode(arguments[0]))
    if name.endswith((".py", ".pyc")):
        return
    for file in filter(_is_own, {os.path.abspath(name), os.path.realpath(name)}):  # noqa: PTH100
        if getattr(_importing, "depth", 0):
            _at_import[file].add(0)
        else:
            _opened.add(file)


def _save() -> None:
    if folder := os.environ.pop("HARNESS_LINES_FOLDER", None):
        _recorder.stop()
        save_so_far(folder)


def save_so_far(folder: str | None) -> None:
    """And forget it, but for the imports."""
    data = _recorder.get_data()
    if folder:
        live = {file: data.lines(file) for file in data.measured_files()}
        arcs = {file: data.arcs(file) for file in live if _branch}
        live.update({file: [0] for file in list(_opened)})
        imported = {os.path.realpath(f): list(lines) for f, lines in list(_at_import.items())}
        for entry in sys.path:
            _seek(entry, os.sep)
        saved = {"live": live, "imported": imported, "arcs": arcs, "sought": list(_sought)}
        Path(folder).mkdir(parents=True, exist_ok=True)
        partial = Path(folder, f"{os.getpid()}.partial")
        partial.write_text(json.dumps(saved))
        partial.rename(partial.with_suffix(".json"))
    data.erase()
    _opened.clear()


def _save_and_exit(status: int) -> NoReturn:
    try:
        _save()
    finally:
        _exit(status)


_recorder.start()
SourceFileLoader.exec_module = _execute_apart  # type: ignore[method-assign, assignment]
sys.addaudithook(_audit)
atexit.register(_save)
os._exit, os.stat = _save_and_exit, _noted_stat
for _able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
    _able.add(_noted_stat)
sys.meta_path.insert(0, _Imports)
signal.signal(signal.SIGUSR2, lambda *_: _save_and_exit(0))
