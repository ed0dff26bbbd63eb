"""Engines written against the harness's own records: the bundled stack, and plug-ins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from harness.checkpoints.weights import checkpoint
from harness.core.engine import EngineInfo, RequestError, Setup, unsupported
from harness.core.errors import UsageError
from harness.core.generation import Generation, Probe, Trace
from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.core.request import Request
from harness.engines.workers import protocol
from harness.engines.workers.launcher import resolve


class Plugin:
    """An engine that is loaded in a child process, once for each fresh start.

    Raise `UsageError` to refuse a request and `unsupported(...)` for one that cannot be put to the
    engine. Any other exception counts as the engine's crash.
    """

    info = EngineInfo()

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def checkpoint(self) -> Path:
        """The model as a local folder in Hugging Face's layout: downloaded, or a twin."""
        return checkpoint(self.setup.card)

    def generate(self, request: Request, probe: Probe) -> Generation:
        """`probe` asks only for what `info` declares, so most plug-ins can ignore it."""
        raise NotImplementedError

    def overlap(self, requests: Sequence[Request]) -> Sequence[Generation | Exception]:
        """Answer with all the requests in flight at once, each started a little after the last."""
        raise unsupported("The engine takes one request at a time")

    def sweep(self, requests: Sequence[Request]) -> Sequence[Generation | Exception]:
        """Answer requests that differ only in their sampling, sharing work among them."""
        raise unsupported("The engine cannot share work among requests")


class PluginWorker(protocol.Worker):
    """Puts the plug-in that the setup names behind the protocol."""

    def __init__(self, setup: Json) -> None:
        with _translated():
            self._plugin: Plugin = resolve(setup.pop("plugin"))(Setup.model_validate(setup))
        self.info = self._plugin.info.model_dump()

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        fields: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in probe.items()}
        asked = replace(Probe(**fields), inject=Trace(**probe["inject"]))
        with _translated():
            return _dump(self._plugin.generate(Request.model_validate(request), asked))

    def many(self, op: str, requests: list[PlainRequest]) -> list[Json]:
        answer = self._plugin.overlap if op == "overlap" else self._plugin.sweep
        with _translated():
            results = answer([Request.model_validate(request) for request in requests])
        return [
            protocol.failure(_translate(result))
            if isinstance(result, Exception)
            else {"generation": _dump(result)}
            for result in results
        ]


def _dump(generation: Generation) -> PlainGeneration:
    unstored = {"trace": vars(generation.trace), "modules": generation.modules}
    return cast(PlainGeneration, generation.model_dump() | unstored)


def _translate(error: Exception) -> Exception:
    if isinstance(error, RequestError) and error.failure.kind == "unsupported":
        return protocol.UnsupportedError(error)
    return protocol.RefusedError(error) if isinstance(error, UsageError) else error


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (RequestError, UsageError) as error:
        raise _translate(error) from None
