"""Runs a `reproduce.py` on forked processes: importing the toy takes far longer than it answers."""

import os
import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from harness.engines.environments.environments import Environment
from harness.engines.process import run_in

READY = Environment(Path(sys.executable), preload=("tests.jobs.run.toy_plugin",))


def exit_status(folder):
    words = [sys.executable, "-m", "tests.jobs.reproduce.forking", f"{folder}/reproduce.py"]
    with closing(run_in(READY, words, 600)) as process:
        status = process.exit_status(600)
        print(process.log_tail())
        return status


def _run(words):
    sys.argv, status = words, 99
    try:
        runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    finally:
        os._exit(status)


class _Forked:
    def __init__(self, command, stdout, stderr, start_new_session):
        self.pid, self.returncode = os.fork(), None
        if not self.pid:
            os.setsid()
            subprocess.Popen = _POPEN
            _run(command[1:])

    def wait(self, timeout=None):
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode


if __name__ == "__main__":
    _POPEN, subprocess.Popen = subprocess.Popen, _Forked
    _run(sys.argv[1:])
