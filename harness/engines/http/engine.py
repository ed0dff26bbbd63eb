"""An engine that is reached over HTTP."""

import re
from dataclasses import replace
from typing import Any

import httpx

from harness.core.engine import EngineInfo, RequestError, Setup, Wire
from harness.core.errors import UsageError, unknown_name
from harness.core.generation import Generation, Probe, Trace
from harness.core.request import Request
from harness.engines.base import Engine, StartError
from harness.engines.http.bodies import Json, chat_body, settings
from harness.engines.http.credentials import hidden, hidden_in_answer, hidden_in_data
from harness.engines.http.dialects import DIALECTS, Dialect
from harness.engines.http.discovery import discover, is_name_of
from harness.engines.http.replies import ReplyReader
from harness.engines.http.transport import BASE_SIZE_LIMIT, Transport, as_object

BODY_OPTION = "body."
# Several times what any server spends on one streamed token, or on one of its alternatives.
_BYTES_A_TOKEN = 2048


class HttpEngine(Engine):
    def __init__(
        self,
        setup: Setup,
        address: httpx.URL,
        transport: Transport,
        *,
        dialect: Dialect | None = None,
        model: str | None = None,
    ) -> None:
        """`dialect` and `model` are found out where they are not given."""
        self._card = setup.card
        self._transport = transport
        self._extra = prefixed(setup, BODY_OPTION)
        dialect = _named_dialect(setup) or dialect
        try:
            server = discover(transport, address.path, setup.card, dialect=dialect, model=model)
        except RequestError as error:
            raise StartError(f"No answer from {setup.engine}: {error}") from None
        except UsageError as error:
            raise UsageError(hidden(str(error), transport.key)) from None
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
            refusal = server.dialect.refusal
            if refusal and error.failure.kind == "crashed" and re.search(refusal, str(error)):
                raise RequestError(error.failure.replace(kind="refused")) from None
            raise
        answer = answer.replace(sent=sent, notes=(*answer.notes, *notes))
        return hidden_in_answer(answer, self._transport.key).replace(trace=self._trace(body, probe))

    def close(self) -> None:
        self._transport.close()

    def _trace(self, body: Json, probe: Probe) -> Trace:
        """Asked after the answer, so that it cannot disturb the history under test."""
        trace, wanted = Trace(), set(probe.observe) & set(self._server.dialect.shows)
        chat = {"model": body["model"], "messages": body["messages"]}
        if "prompt" in wanted:
            prompt = self._shown("/apply-template", chat).get("prompt")
            if isinstance(prompt, str):
                trace = replace(trace, prompt=hidden_in_data(prompt, self._transport.key))
        if "prompt_ids" in wanted:
            ids = self._shown("/tokenize", chat).get("tokens")
            if isinstance(ids, list) and all(isinstance(token, int) for token in ids):
                trace = replace(trace, prompt_ids=ids)
        return trace

    def _shown(self, path: str, chat: Json) -> Json:
        try:
            with self._transport.post(self._server.root + path, chat) as reply:
                return as_object(reply.read())
        except RequestError:
            return {}  # a proxy may pass on the chat route alone; the answer still stands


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
