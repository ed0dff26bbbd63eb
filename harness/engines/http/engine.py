"""An engine that is reached over HTTP."""

import re
from typing import Any

from harness.core.engine import EngineInfo, RequestError, Setup, Wire
from harness.core.errors import UsageError, unknown_name
from harness.core.generation import Generation, Probe
from harness.core.request import Request
from harness.engines.base import Engine, StartError
from harness.engines.http.bodies import chat_body, settings
from harness.engines.http.credentials import hidden, hidden_in_answer, hidden_in_data
from harness.engines.http.dialects import DIALECTS, Dialect
from harness.engines.http.discovery import Server, discover, is_name_of
from harness.engines.http.replies import ReplyReader
from harness.engines.http.shown import trace
from harness.engines.http.transport import BASE_SIZE_LIMIT, Transport

BODY_OPTION = "body."
# Several times what any server spends on one streamed token, or on one of its alternatives.
_BYTES_A_TOKEN = 2048


def find_server(
    setup: Setup,
    transport: Transport,
    path: str = "",
    *,
    dialect: Dialect | None = None,
    model: str | None = None,
) -> Server:
    """`dialect` and `model` are found out where they are not given."""
    dialect = _named_dialect(setup) or dialect
    try:
        return discover(transport, path, setup.card, dialect=dialect, model=model)
    except RequestError as error:
        raise StartError(f"No answer from {setup.engine}: {error}") from None
    except UsageError as error:
        raise UsageError(hidden(str(error), transport.key)) from None


class HttpEngine(Engine):
    def __init__(self, setup: Setup, transport: Transport, server: Server) -> None:
        self._card = setup.card
        self._transport = transport
        self._extra = prefixed(setup, BODY_OPTION)
        self._server = server
        wire = Wire(
            dialect=server.dialect.name,
            route=hidden_in_data(server.route, transport.key),
            model=hidden_in_data(server.model, transport.key),
            names=server.dialect.names,
        )
        self.info = EngineInfo(
            features=server.dialect.features,
            shows=server.dialect.shows,
            restartable=False,
            precision=server.precision and hidden_in_data(server.precision, transport.key),
            context=server.context,
            prefill_step=server.prefill_step,
            versions={
                name: hidden_in_data(v, transport.key) for name, v in server.versions.items()
            },
            notes=(f"Spoken to as {wire.dialect} at {wire.route}, model {wire.model!r}.",),
            wire=wire,
        )

    def generate(self, request: Request, probe: Probe) -> Generation:
        server = self._server
        if request.longest_edge is None and is_name_of(self._card, server.model):
            request = request.replace(longest_edge=self._card.longest_edge)
        sent, notes = settings(request, server.dialect)
        sent |= self._extra
        body = chat_body(request, server.dialect, server.model, sent)
        tokens = request.sampling.max_tokens * (1 + request.logprobs)
        reader = ReplyReader(self._transport, server.dialect, request)
        size_limit = BASE_SIZE_LIMIT + tokens * _BYTES_A_TOKEN
        try:
            with self._transport.post(server.route, body, size_limit) as reply:
                answer = reader.stream(reply) if body["stream"] else reader.whole(reply)
        except RequestError as error:
            for pattern, kind in server.dialect.not_crashes.items():
                if error.failure.kind == "crashed" and re.search(pattern, str(error)):
                    raise RequestError(error.failure.replace(kind=kind)) from None
            raise
        answer = answer.replace(sent=sent, notes=(*answer.notes, *notes))
        # Asked after the answer, so that it cannot disturb the history under test.
        shown = trace(self._transport, server, body, probe.observe)
        return hidden_in_answer(answer, self._transport.key).replace(trace=shown)

    def close(self) -> None:
        self._transport.close()


def prefixed(setup: Setup, prefix: str) -> dict[str, Any]:
    """The options that are written PREFIX.NAME, by name."""
    return {k.removeprefix(prefix): v for k, v in setup.options.items() if k.startswith(prefix)}


def _named_dialect(setup: Setup) -> Dialect | None:
    name = setup.options.get("dialect")
    if name is None:
        return None
    if str(name) not in DIALECTS:
        raise unknown_name("dialect", str(name), DIALECTS)
    return DIALECTS[str(name)]
