"""A server that the harness starts for itself, on a free port of the loopback address."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import httpx
import psutil

from harness.core.engine import RequestError, Setup
from harness.core.errors import UsageError
from harness.core.generation import Failure, Generation, Probe
from harness.core.request import Request
from harness.engines.base import StartError
from harness.engines.http.credentials import hidden
from harness.engines.http.dialects import Dialect
from harness.engines.http.discovery import Server
from harness.engines.http.engine import BODY_OPTION, HttpEngine, find_server, prefixed
from harness.engines.http.transport import Transport, is_loopback
from harness.engines.process import Launch, Process
from harness.engines.workers.protocol import encode

HOST = "127.0.0.1"
ENV_OPTION = "env."
MODULE_WORKER = "harness.engines.workers.module_server:Worker"
_POLL_SECONDS = 0.02
_LOADING_POLL_SECONDS = 0.1

_servers: dict[str, Server] = {}


@dataclass(frozen=True)
class Recipe:
    """How to start one kind of server, and what is known of it beforehand."""

    # For a port, the command line. With `MODULE_WORKER` it is what follows `python -m`.
    arguments: Callable[[int], list[str]]
    launch: Launch = field(default_factory=Launch)
    dialect: Dialect | None = None
    model: str | None = None
    key: str = ""
    precision: str | None = None
    context: int | None = None
    prefill_step: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class LocalServer(HttpEngine):
    def __init__(self, setup: Setup, recipe: Recipe) -> None:
        port = _free_port()
        address = httpx.URL(scheme="http", host=HOST, port=port)
        self._explaining = threading.Lock()  # overlapping requests fail together
        self._process = _run(setup, recipe, port)
        self._transport = Transport(address, recipe.key, setup.time_limit)
        try:
            self._wait_until_ready(setup, port)
            super().__init__(setup, self._transport, _found(setup, recipe, self._transport))
        except BaseException as error:
            if isinstance(error, StartError):
                error.log = self._log()
            self.close()
            raise
        self.info = self.info.replace(
            restartable=True,
            precision=recipe.precision or self.info.precision,
            context=self.info.context or recipe.context,
            prefill_step=recipe.prefill_step or self.info.prefill_step,
            versions=self.info.versions | recipe.versions,
            notes=(*self.info.notes, *recipe.notes, *self._exposure()),
        )

    def generate(self, request: Request, probe: Probe) -> Generation:
        try:
            return super().generate(request, probe)
        except RequestError as error:
            with self._explaining:
                raise RequestError(self._explained(error.failure)) from None

    def alive(self) -> bool:
        return self._process.exit_status() is None

    def memory(self) -> int | None:
        """With its children, since a command is often a wrapper around the real server."""
        total = 0
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
        return total or None

    def close(self) -> None:
        self._transport.close()
        self._process.close()

    def _explained(self, failure: Failure) -> Failure:
        if failure.kind == "unsupported":
            return failure
        if failure.kind == "hung":
            self._process.kill()
        elif failure.kind in ("crashed", "unreachable"):
            # A dying process closes its connections a moment before its status is known.
            wait = 0.001 if failure.message.startswith("HTTP") else 0.5
            if self._process.exit_status(wait) is not None:
                ending = f"the server {self._process.ending()}"
                failure = Failure(kind="crashed", message=ending, fatal=True)
        return failure.replace(log=self._log())

    def _wait_until_ready(self, setup: Setup, port: int) -> None:
        end = time.monotonic() + setup.time_limit
        while time.monotonic() < end:
            if self._process.exit_status(_POLL_SECONDS) is not None:
                last = self._log().rpartition("\n")[2]
                ending = self._process.ending()
                raise StartError(f"{setup.engine} {ending} before it served a request: {last}")
            if not _is_listening(port):
                continue
            with contextlib.suppress(RequestError):
                status, health = self._transport.look_up("/health")
                if failures := health.get("preload_failures"):
                    problem = hidden(str(failures), self._transport.key)
                    raise StartError(f"{setup.engine} could not load {setup.card.name}: {problem}")
                # Any other status will do: a server need not have this route.
                if status != 503 and not health.get("preload_in_progress"):
                    return
            time.sleep(_LOADING_POLL_SECONDS)
        raise StartError(
            f"{setup.engine} was not ready on {HOST}:{port} within {setup.time_limit:g} s. "
            "Check that it listens there, or raise time_limit."
        )

    def _log(self) -> str:
        return hidden(self._process.log_tail(), self._transport.key)

    def _family(self) -> list[psutil.Process]:
        try:
            parent = psutil.Process(self._process.pid)
            return [parent, *parent.children(recursive=True)]
        except psutil.Error:
            return []

    def _exposure(self) -> list[str]:
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                for c in member.net_connections("tcp"):
                    if c.status == psutil.CONN_LISTEN and c.laddr and not is_loopback(c.laddr.ip):
                        return [f"The server listens on {c.laddr.ip}, open to other machines."]
        return []


def flags(
    setup: Setup, defaults: dict[str, object], *, underscores: bool = False
) -> dict[str, object]:
    """The engine's options over `defaults`, spelled as the server's own flags."""
    chosen = dict(defaults)
    for key, value in setup.options.items():
        if key == "dialect" or key.startswith((BODY_OPTION, ENV_OPTION)):
            continue
        name = key.lstrip("-").replace(*("-_" if underscores else "_-"))
        if name in ("host", "port", "config_file"):
            raise UsageError(
                f"The option {key!r} is not yours to set: the server gets a free port on {HOST}. "
                "To choose an address, start the server yourself and give its URL as --engine."
            )
        chosen[key if key.startswith("-") and not key.startswith("--") else name] = value
    return chosen


def spelled(chosen: dict[str, object], *, switches: bool = True) -> list[str]:
    """With `switches`, true is a bare flag and false is no flag at all."""
    words = []
    for name, value in chosen.items():
        flag = name if name.startswith("-") else f"--{name}"
        if switches and isinstance(value, bool):
            words += [flag] * value
        elif value is not None:
            words += [flag, *map(_word, value if isinstance(value, list) else [value])]
    return words


def variables(setup: Setup) -> dict[str, str]:
    """What the `env.NAME` options add to the server's environment."""
    return {name: _word(value) for name, value in prefixed(setup, ENV_OPTION).items()}


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _run(setup: Setup, recipe: Recipe, port: int) -> Process:
    env = recipe.launch.env | variables(setup)
    arguments = recipe.arguments(port)
    if not recipe.launch.worker:
        return Process(replace(recipe.launch, command=tuple(arguments), env=env), setup.time_limit)
    process = Process(replace(recipe.launch, env=env), setup.time_limit)
    with contextlib.suppress(OSError):  # if it has died already, its log says why
        process.channel.sendall(encode({"op": "start", "setup": {"arguments": arguments}}))
    return process


def _found(setup: Setup, recipe: Recipe, transport: Transport) -> Server:
    # A Python server takes longer to write its schema than a twin takes to answer.
    key = repr((setup.fingerprint(), recipe.versions))
    if key not in _servers or not recipe.versions:
        _servers[key] = find_server(setup, transport, dialect=recipe.dialect, model=recipe.model)
    return _servers[key]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return int(listener.getsockname()[1])
