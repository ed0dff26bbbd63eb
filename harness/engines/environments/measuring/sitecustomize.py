"""Records the lines that an engine runs, in every Python process that finds this on its path.

Imports are recorded in the launcher, and its children inherit them. A process saves its lines when
it exits, or when it is told to with SIGUSR2.
"""

import atexit
import json
import os
import signal
from pathlib import Path
from typing import NoReturn

import coverage

_recorder = coverage.Coverage(
    data_file=None, config_file=False, include=json.loads(os.environ["HARNESS_MEASURED"])
)
_recorder.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
_exit = os._exit


def _save() -> None:
    if folder := os.environ.pop("HARNESS_LINES_FOLDER", None):
        _recorder.stop()
        data = _recorder.get_data()
        lines = {file: data.lines(file) for file in data.measured_files()}
        Path(folder).mkdir(parents=True, exist_ok=True)
        partial = Path(folder, f"{os.getpid()}.partial")
        partial.write_text(json.dumps(lines))
        partial.rename(partial.with_suffix(".json"))


def _save_and_exit(status: int) -> NoReturn:
    try:
        _save()
    finally:
        _exit(status)


_recorder.start()
atexit.register(_save)
os._exit = _save_and_exit
signal.signal(signal.SIGUSR2, lambda *_: _save_and_exit(0))
