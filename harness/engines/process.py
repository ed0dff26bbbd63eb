"""Child processes that cannot outlive the harness, each with a log."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.cpus import free_cpus, usable_cpus
from harness.core.engine import StartError
from harness.core.secrets import hidden
from harness.engines.environments.environments import Environment
from harness.engines.workers import launcher
from harness.engines.workers.memory import footprint
from harness.engines.workers.protocol import encode

LOG_TAIL_BYTES = 4000
# Each idle launcher holds an engine's imports in memory, and a bisect visits many engines.
MAX_LAUNCHERS = 8
# Set around a start, for every process of it to leave the lines that it ran in this folder.
lines_folder: ContextVar[Path | None] = ContextVar("lines_folder", default=None)
# Set where several engines run at once, to share the CPUs among them.
_threads_each: ContextVar[int | None] = ContextVar("threads_each", default=None)


@dataclass(frozen=True)
class Launch:
    """What to start: a `command`, or a `worker` class in the environment's interpreter."""

    command: tuple[str, ...] = ()
    worker: str = ""  # "module:Class"
    environment: Environment = field(default_factory=lambda: Environment(Path(sys.executable)))
    late_env: dict[str, str] = field(default_factory=dict)  # variables that no import reads


class Process:
    def __init__(self, launch: Launch, time_limit: float) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        self._status: int | None = None
        self._keeper, keeper_end = socket.socketpair()
        self.channel, channel_end = socket.socketpair()
        measured = {launcher.LINES_FOLDER: str(folder)} if (folder := lines_folder.get()) else {}
        found = launch.environment
        order = {
            "command": launch.command,
            "worker": launch.worker,
            "cwd": str(Path.cwd()),
            "env": {**_usual_env(), **found.env, **launch.late_env, **measured},
            "preload": () if launch.command else found.preload + found.libraries,
            "cpus_are_free": free_cpus() == usable_cpus(),
        }
        try:
            with keeper_end, channel_end:
                _send(launch, [keeper_end.fileno(), channel_end.fileno(), self._log.fileno()])
            self._keeper.settimeout(max(time_limit, 60))
            self._keeper.sendall(json.dumps(order).encode() + b"\n")
            self.pid = self._read_number()
        except (OSError, ValueError) as error:
            self._release()
            raise StartError(f"Cannot start a process with {found.python}: {error}") from error

    def exit_status(self, wait: float = 0.001) -> int | None:
        """None while it runs; negative for a signal."""
        if self._status is None:
            self._keeper.settimeout(wait)
            try:
                self._status = self._read_number()
            except TimeoutError:
                return None
            except (OSError, ValueError):
                self._status = -signal.SIGKILL
        return self._status

    def ending(self) -> str:
        """How it ended, to follow "the process"."""
        status = self.exit_status(wait=5)
        if status is None:
            return "stopped answering"
        if status < 0:
            return f"was killed by {signal.Signals(-status).name}"
        return f"exited with status {status}"

    def log_tail(self) -> str:
        if self._log.closed:
            return ""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), LOG_TAIL_BYTES, max(size - LOG_TAIL_BYTES, 0))
        if size > LOG_TAIL_BYTES:  # the cut may have left half a secret
            tail = re.sub(rb"^\S*", b"", tail)
        return hidden(tail.decode(errors="replace").strip())

    def memory(self) -> int | None:
        return footprint(self.pid)

    def kill(self) -> None:
        """End it and all that it started. The log stays readable."""
        with contextlib.suppress(OSError):
            self._keeper.shutdown(socket.SHUT_WR)
            self.exit_status(wait=30)

    def close(self) -> None:
        self.kill()
        self._release()

    def _release(self) -> None:
        for resource in (self._keeper, self.channel, self._log):
            resource.close()

    def _read_number(self) -> int:
        digits = b""
        while (byte := self._keeper.recv(1)) not in (b"\n", b""):
            digits += byte
        return int(digits)


def run_in(
    found: Environment,
    arguments: list[str],
    time_limit: float,
    late_env: dict[str, str] | None = None,
) -> Process:
    """`python -m MODULE` is forked from a process that has already done the slow imports."""
    if not (found.preload and arguments[:2] == [str(found.python), "-m"]):
        return Process(Launch(tuple(arguments), "", found, late_env or {}), time_limit)
    worker = "harness.engines.workers.module_server:Worker"
    process = Process(Launch((), worker, found, late_env or {}), time_limit)
    with contextlib.suppress(OSError):  # if it has died already, its log says why
        process.channel.sendall(encode({"op": "start", "setup": {"arguments": arguments[2:]}}))
    return process


def run_to_end(found: Environment, arguments: list[str], time_limit: float, what: str) -> None:
    """`what` is the subject of the error's sentence."""
    with contextlib.closing(run_in(found, arguments, time_limit)) as process:
        if process.exit_status(time_limit) != 0:
            last = process.log_tail().rpartition("\n")[2]
            raise StartError(f"{what} {process.ending()}: {last}", process.log_tail())


def _usual_env() -> dict[str, str]:
    """Ours, unless the user's says otherwise."""
    return {
        "OMP_NUM_THREADS": str(_threads_each.get() or free_cpus()),
        # A thread that spins while it waits takes the CPU from the one that it waits for.
        "OMP_WAIT_POLICY": "PASSIVE",
        "OPENBLAS_THREAD_TIMEOUT": "4",
        "MLX_ENABLE_TF32": "0",  # M5 chips would otherwise round float32 products to 10 bits
        # On huge pages a model loads in under half the time, most of which is page faults.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        **os.environ,
    }


def share_cpus(jobs: int) -> None:
    """For the engines that this thread starts, beside those of `jobs - 1` others."""
    _threads_each.set(max(free_cpus() // jobs, 1))


def engine_threads() -> int:
    asked = _usual_env()["OMP_NUM_THREADS"]
    return int(asked) if asked.isdecimal() and int(asked) else free_cpus()


_launchers: dict[object, tuple[subprocess.Popen[bytes], socket.socket]] = {}
_lock = threading.Lock()


def _send(launch: Launch, fds: list[int]) -> None:
    # A command gets its environment when it starts, so all commands share one launcher.
    found = Environment(Path(sys.executable)) if launch.command else launch.environment
    key = (found.python, found.preload, _threads_each.get(), tuple(sorted(found.env.items())))
    with _lock:
        entry = _launchers.pop(key, None)
        if entry is None or entry[0].poll() is not None:
            entry = _start_launcher(found)
        _launchers[key] = entry
        if len(_launchers) > MAX_LAUNCHERS:
            _launchers.pop(next(iter(_launchers)))[1].close()
        if launcher.CAN_FORK:
            socket.send_fds(entry[1], [b"!"], fds)
        else:
            # macOS can discard a socket in transit once its sender has closed it.
            socket.send_fds(entry[1], [launcher.CONFIRM], fds)
            entry[1].settimeout(60)
            entry[1].recv(1)


def _start_launcher(found: Environment) -> tuple[subprocess.Popen[bytes], socket.socket]:
    control, control_end = socket.socketpair()
    with control_end:
        child = subprocess.Popen(
            [found.python, "-u", launcher.__file__, str(control_end.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[control_end.fileno()],
            env=_usual_env() | found.env,
            # Ctrl-C must reach the harness alone, or it would look like the engine's crash.
            start_new_session=True,
        )
    return child, control
