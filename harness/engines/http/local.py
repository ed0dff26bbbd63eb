"""A server that the harness starts for itself, on a free port of the loopback address."""

import contextlib
import threading
from dataclasses import replace

import psutil

from harness.core.engine import EngineInfo, Setup, StartError
from harness.core.generation import Probe
from harness.core.plain import Json
from harness.core.request import Request
from harness.engines.http.client import HOST, free_port, wait_until_ready
from harness.engines.http.dialects import LOCAL_MODES
from harness.engines.http.engine import HttpEngine, api_key, describe_server
from harness.engines.http.flags import variables
from harness.engines.http.transport import Transport, is_loopback
from harness.engines.process import Process, run_in
from harness.engines.spec import ServerRecipe
from harness.engines.workers.memory import footprint
from harness.engines.workers.protocol import filled

_described: dict[str, EngineInfo] = {}
_kept = threading.local()  # the one server that a thread keeps running, and how it was started


def start_server(setup: Setup, recipe: ServerRecipe) -> HttpEngine:
    """One that is not restarted is shared as a URL is, until another takes its place."""
    # A process that is measured saves its lines only as it ends.
    if setup.measured or setup.options.get("restart", recipe.restarts):
        return LocalServer(setup, recipe)
    server: LocalServer | None = getattr(_kept, "server", None)
    if not (server and server.alive() and _kept.started == (recipe, variables(setup))):
        if server:
            server.close()
        server = _kept.server = LocalServer(setup, recipe)
        _kept.started = (recipe, variables(setup))
    return HttpEngine(setup, server.transport, server.info.replace(restartable=False))


class LocalServer(HttpEngine):
    def __init__(self, setup: Setup, recipe: ServerRecipe) -> None:
        port, key = free_port(), api_key()
        self._explaining = threading.Lock()  # overlapping requests fail together
        self._process = _run(setup, recipe, recipe.arguments(port, key))
        self.transport = transport = Transport(f"http://{HOST}:{port}", key, setup.time_limit)
        try:
            if problem := wait_until_ready(transport, lambda: not self.alive()):
                if not self.alive():
                    last = self.log().rpartition("\n")[2]
                    problem = f"{self._process.ending()} before it served a request: {last}"
                raise StartError(f"{setup.engine} {problem}")
            super().__init__(setup, transport, _describe(setup, recipe, transport))
        except BaseException as error:
            if isinstance(error, StartError):
                error.log = self.log()
            self.close()
            raise
        known = {name: value for name, value in recipe.info.items() if value}
        notes = (*self.info.notes, *self._exposure())
        self.info = self.info.replace(
            restartable=True, notes=notes, modes=self.info.modes | LOCAL_MODES, **known
        )
        self.record(recipe.environment)

    def reply(self, request: Request, probe: Probe) -> Json:
        reply = super().reply(request, probe)
        if "failure" in reply and reply["failure"]["kind"] != "unsupported":
            with self._explaining:
                return {"failure": self._explained(reply["failure"]) | {"log": self.log()}}
        return reply

    def alive(self) -> bool:
        return self._process.exit_status() is None

    def memory(self) -> int | None:
        """With its children, since a command is often a wrapper around the real server."""
        return sum(footprint(member.pid) or 0 for member in self._family()) or None

    def close(self) -> None:
        self._process.close()

    def _explained(self, failure: Json) -> Json:
        if failure["kind"] == "hung":
            self._process.kill()
        elif failure["kind"] in ("crashed", "unreachable"):
            # A dying process closes its connections a moment before its status is known.
            wait = 0.001 if failure["message"].startswith("HTTP") else 0.5
            if self._process.exit_status(wait) is not None:
                ending = f"the server {self._process.ending()}"
                return {"kind": "crashed", "message": ending, "fatal": True}
        return failure

    def log(self) -> str:
        return self._process.log_tail()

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


def _run(setup: Setup, recipe: ServerRecipe, arguments: list[str]) -> Process:
    found = recipe.environment
    own = {name: filled(value, recipe.files) for name, value in recipe.variables.items()}
    own |= variables(setup)
    # Without the model's files among its variables, one launcher serves every model.
    files = {name: own.pop(name) for name, value in recipe.variables.items() if "<" in value}
    return run_in(replace(found, env=found.env | own), arguments, setup.time_limit, files)


def _describe(setup: Setup, recipe: ServerRecipe, transport: Transport) -> EngineInfo:
    # A Python server takes longer to write its schema than a twin takes to answer.
    versions = recipe.environment.versions
    key = repr((setup.fingerprint(), versions))
    if key not in _described or not versions:
        model = recipe.model and filled(recipe.model, recipe.files)
        _described[key] = describe_server(setup, transport, recipe.dialect, model)
    return _described[key]
