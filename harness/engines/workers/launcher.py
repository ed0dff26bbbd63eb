"""Starts fresh engine processes quickly, and lets none of them outlive the harness.

    python launcher.py CONTROL_FD

Importing an engine's libraries takes seconds, and a run starts dozens of processes. So on Linux
the launcher imports them once and forks. It never loads a model or sees a request, so each child
is in the state of a new process just after its imports. Metal does not survive a fork, so
elsewhere each child is a new interpreter.

Between the launcher and each child stands a keeper. It reports the child's id and exit status, and
kills the child's process group when the harness lets go of the keeper's socket, even by `kill -9`.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

CAN_FORK = sys.platform == "linux" and not os.environ.get("HARNESS_NO_FORK")
CONFIRM = b"?"  # sent with descriptors whose sender waits to hear that they have arrived
IF_SAFE = "?"  # before a module to preload: only if importing it starts no thread
LINES_FOLDER = "HARNESS_LINES_FOLDER"  # where a process that is measured leaves the lines it ran
SAVING_SECONDS = 5
OTHER_HARNESS = "_OTHER_HARNESS"  # set when the engine under test is another copy of the harness


def import_own_harness() -> None:
    """Let workers import each other in any interpreter, without the packages that lie beside."""
    init = Path(__file__).parents[2] / "__init__.py"
    spec = importlib.util.spec_from_file_location("harness", init)
    assert spec
    assert spec.loader
    sys.modules["harness"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["harness"])


def resolve(name: str) -> Any:
    module, _, attribute = name.partition(":")
    imported = importlib.import_module(module)
    return getattr(imported, attribute) if attribute else imported


def preload(name: str) -> None:
    if name.startswith(IF_SAFE):
        preload_if_safe(name.removeprefix(IF_SAFE))
        return
    # A broken import happens again in the child, whose log the user sees.
    with contextlib.suppress(Exception, SystemExit):
        resolve(name)


def preload_if_safe(name: str) -> None:
    """Threads do not survive a fork, and an import cannot be undone, so a child tries it.

    If all is well, that child goes on as the launcher, and this process only waits for it.
    """
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            resolve(name)
            if len(list(Path("/proc/self/task").iterdir())) == 1:
                os.write(writer, b"!")
                os.close(reader)
                os.close(writer)
                return
        os._exit(0)
    os.close(writer)
    if os.read(reader, 1):
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # or no channel would be seen to close
        os.waitpid(pid, 0)
        os._exit(0)
    os.close(reader)


def launch_children(control: socket.socket) -> None:
    tried: set[str] = set()
    while True:
        word, fds, _, _ = socket.recv_fds(control, 1, 3)
        if not fds:
            return
        if word == CONFIRM:
            control.sendall(word)
        with socket.socket(fileno=fds[0]) as keeper, contextlib.suppress(OSError, ValueError):
            with keeper.makefile("rb") as lines:
                order = json.loads(lines.readline())
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may wait for a program
            if new := [name for name in order["preload"] if CAN_FORK and name not in tried]:
                tried.update(new)
                for name in new:
                    preload(name)
                # A child's collector would touch, and so copy, every page of these modules.
                gc.freeze()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            if os.fork() == 0:
                try:
                    control.close()
                    keep(keeper, order, *fds[1:])
                finally:
                    os._exit(0)
        for fd in fds[1:]:
            os.close(fd)


def keep(keeper: socket.socket, order: dict[str, Any], channel_fd: int, log_fd: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        keeper.close()
        become(order, channel_fd, log_fd)
    os.close(channel_fd)

    def kill() -> None:
        # The child may not lead its own group yet.
        for send in (os.kill, os.killpg):
            with contextlib.suppress(OSError):
                send(pid, signal.SIGKILL)

    def watch() -> None:
        with contextlib.suppress(OSError):
            keeper.recv(1)
        if LINES_FOLDER in order["env"]:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGUSR2)  # it saves them and exits
                time.sleep(SAVING_SECONDS)
        kill()

    threading.Thread(target=watch, daemon=True).start()
    with contextlib.suppress(OSError):
        keeper.sendall(b"%d\n" % pid)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    keeper.sendall(b"%d\n" % status)


def become(order: dict[str, Any], channel_fd: int, log_fd: int) -> NoReturn:
    status = 1
    try:
        os.setsid()
        # MLX hands each operation to another thread, which need not interrupt the first. On a
        # busy machine, though, it would wait out another program's time slice each time.
        if order["cpus_are_free"]:
            with contextlib.suppress(AttributeError, OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        os.dup2(log_fd, 1)
        os.dup2(log_fd, 2)
        os.chdir(order["cwd"])
        os.environ.update(order["env"])
        command = order["command"]
        if not command and not CAN_FORK:
            os.set_inheritable(channel_fd, True)
            command = [sys.executable, "-u", __file__, "--serve", str(channel_fd), order["worker"]]
        if command:
            os.execvp(command[0], command)
        serve(channel_fd, order["worker"])
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def serve(channel_fd: int, worker: str) -> None:
    faulthandler.enable()
    # Programs that the engine starts must not hold the channel open after a crash.
    os.set_inheritable(channel_fd, False)
    # Every commit of the harness has the protocol under the first name.
    is_other = OTHER_HARNESS in os.environ
    protocol = "harness.workers.protocol" if is_other else "harness.engines.workers.protocol"
    channel = socket.socket(fileno=channel_fd)
    resolve(protocol).serve(channel, lambda setup: resolve(worker)(setup))


if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # this folder, whose modules must not shadow an engine's
    if OTHER_HARNESS not in os.environ:
        import_own_harness()
    if sys.argv[1] == "--serve":
        serve(int(sys.argv[2]), sys.argv[3])
    else:
        launch_children(socket.socket(fileno=int(sys.argv[1])))
