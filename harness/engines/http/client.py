"""The client for any server. It and its imports need only the standard library."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

from harness.core.plain import (
    MAX_OUTPUT_TOKENS,
    Json,
    PlainGeneration,
    PlainProbe,
    PlainRequest,
    PlainTrace,
    PlainWritten,
)
from harness.core.routes import ROUTES
from harness.engines.http.bodies import chat_body, settings
from harness.engines.http.replies import ReplyReader
from harness.engines.http.routes import IMAGE_PLACE, given, needs_placing
from harness.engines.http.settings import ServerSettings
from harness.engines.http.transport import BASE_SIZE_LIMIT, Transport, as_object
from harness.engines.http.written import settings_in, written_body
from harness.engines.workers.image_forms import offered
from harness.engines.workers.protocol import FailedError, UnsupportedError, Worker, staggered

HOST = "127.0.0.1"
IMAGE_MARKER = "<image>"
_WANTS_NEW_LIMIT = re.compile(r"max_tokens\W+is not supported.*max_completion_tokens", re.DOTALL)
_IN_THE_PROMPT = ("model", "messages", "tools", "tool_choice", "chat_template_kwargs")
# Several times what any server spends on one streamed token, or on one of its alternatives.
_BYTES_A_TOKEN = 2048
_LACKS_ROUTE = re.compile(r"HTTP (40[45]|501)")


class _Way(NamedTuple):
    path: str
    wire: str
    streams: bool
    tokens: int  # the most that its answer can have


class Client(Worker):
    def __init__(self, transport: Transport, server: ServerSettings) -> None:
        self._transport = transport
        self._server = server.copy()

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        server, written = self._server, request["written"]
        if written and written["body"] is not None and written["route"] in server["routes"]:
            try:
                return self._as_written(request, written, probe)
            except FailedError as error:
                if written["route"] == "chat" or not _LACKS_ROUTE.match(str(error)):
                    raise
                lack = f"{server['routes'][written['route']]} gave {str(error)[:8]}"
            if untaken := " and no ".join(written["uncarried"]):
                raise UnsupportedError(f"{lack}, and the chat route takes no {untaken}")
            answer = self._translated(request, probe)
            return answer | {"notes": [*answer["notes"], f"{lack}, so it was translated."]}
        return self._translated(request, probe)

    def _as_written(
        self, request: PlainRequest, written: PlainWritten, probe: PlainProbe
    ) -> PlainGeneration:
        server = self._server
        with offered(request, server["images"]) as urls:
            body, route = written_body(request, server, urls), written["route"]
            # Ollama streams unless it is told not to, and no limit on tokens need have been set.
            streams = bool(body.get("stream", route.startswith("ollama")))
            way = _Way(server["routes"][route], route, streams, MAX_OUTPUT_TOKENS)
            try:
                return self._send(request, probe, body, way, settings_in(body, written))
            except FailedError as error:
                if written["unread"] and str(error).startswith("HTTP 500"):
                    reason = f"{error} The server may lack an image. {written['unread'][0]}"
                    raise FailedError(reason, "refused") from None
                raise

    def _translated(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        server = self._server
        is_placed = server["wire"] == "ollama" and any(map(needs_placing, request["messages"]))
        if is_placed and server["places_images"] is None:
            server["places_images"] = self._places_images(request)
        with offered(request, server["images"]) as urls:
            try:
                return self._generate(request, probe, urls)
            except FailedError as error:
                # OpenAI's reasoning models take only the newer name, and say so.
                if error.kind != "refused" or not _WANTS_NEW_LIMIT.search(str(error)):
                    raise
            server["names"] = server["names"] | {"max_tokens": ["max_completion_tokens"]}
            return self._generate(request, probe, urls)

    def _places_images(self, request: PlainRequest) -> bool:
        """Only Ollama's own templates know its marker. Any other leaves it in the prompt."""
        body = chat_body(request, self._server | {"places_images": True}, {"num_predict": 1}, [])
        body |= {"stream": False, "_debug_render_only": True}
        with suppress(FailedError):
            shown = self._posted(self._server["route"], body).get("_debug_info")
            return IMAGE_PLACE not in str(shown)
        return True

    def _generate(
        self, request: PlainRequest, probe: PlainProbe, urls: list[str]
    ) -> PlainGeneration:
        server = self._server
        sent, notes = settings(request, server)
        body = chat_body(request, server, sent, urls)
        way = _Way(
            server["route"], server["wire"], body["stream"], request["sampling"]["max_tokens"]
        )
        body = self._going_on(body) if server["way"] == "stored" else body
        answer = self._send(request, probe, body, way, sent)
        if server["way"] == "counted":
            counted = self._posted(way.path + ROUTES[way.wire].counting, body)
            answer["prompt_tokens"] = counted.get("input_tokens")
        if server["after"]:
            self._posted(server["root"] + server["after"], {})
        return answer | {"notes": answer["notes"] + notes}

    def _going_on(self, body: Json) -> Json:
        """For the Responses route. The server gives the last answer itself, and keeps it."""
        *earlier, _, last = body["input"]
        first = body | {"input": earlier, "store": True, "stream": False}
        stored = self._posted(self._server["route"], first).get("id")
        return body | {"input": [last], "previous_response_id": stored}

    def _posted(self, path: str, body: Json) -> Json:
        with self._transport.post(path, body) as reply:
            return as_object(reply.read())

    def _send(
        self, request: PlainRequest, probe: PlainProbe, body: Json, way: _Way, sent: Json
    ) -> PlainGeneration:
        server = self._server
        size_limit = BASE_SIZE_LIMIT + way.tokens * (1 + request["logprobs"]) * _BYTES_A_TOKEN
        reader = ReplyReader(self._transport, way.wire, request)
        try:
            with self._transport.post(way.path, body, size_limit) as reply:
                answer = reader.stream(reply) if way.streams else reader.whole(reply)
        except FailedError as error:
            for pattern, kind in server["not_crashes"].items():
                mistaken_for = "refused" if kind == "unsupported" else "crashed"
                if error.kind == mistaken_for and re.search(pattern, str(error)):
                    error.kind = kind
            raise
        # Asked after the answer, so that it cannot disturb the history under test.
        trace = self._trace(body, set(probe["observe"]) & set(server["shows"]))
        return cast(PlainGeneration, answer | {"sent": sent, "trace": trace})

    def many(self, op: str, requests: list[PlainRequest]) -> list[Json]:
        probe = cast(PlainProbe, {"observe": ()})  # all of a probe that a server can follow
        return staggered(lambda request: self.reply(request, probe), requests)

    def _trace(self, body: Json, wanted: set[str]) -> PlainTrace:
        """What the server can show of the prompt that it builds from a chat."""

        def ask(path: str) -> Json:
            chat = given({name: body.get(name) for name in _IN_THE_PROMPT})
            # A proxy may pass on the chat route alone; the answer still stands.
            with suppress(FailedError):
                return self._posted(root + path, chat)
            return {}

        root, bos = self._server["root"], self._server["bos_text"]
        if "prompt" in wanted and isinstance(prompt := ask("/apply-template").get("prompt"), str):
            prompt = re.sub(self._server["media_marker"], IMAGE_MARKER, prompt)
            return {"prompt": bos + prompt.removeprefix(bos)}
        ids = ask("/tokenize").get("tokens") if "prompt_ids" in wanted else None
        is_ids = isinstance(ids, list) and all(isinstance(token, int) for token in ids)
        return {"prompt_ids": ids} if is_ids else {}


def wait_until_ready(transport: Transport, has_exited: Callable[[], bool]) -> str | None:
    """Wait for a server that was just started. Returns what went wrong, if anything did."""
    end = time.monotonic() + transport.time_limit
    while time.monotonic() < end:
        if has_exited():
            return "ended before it served a request"
        with suppress(FailedError):
            status, health = transport.look_up("/health")
            if failures := health.get("preload_failures"):
                return f"could not load the model: {failures}"
            # Any other status will do: a server need not have this route.
            if status != 503 and not health.get("preload_in_progress"):
                return None
        time.sleep(0.02)
    return (
        f"was not ready on {transport.url.netloc} within {transport.time_limit:g} s. "
        "Check that it listens there, or raise time_limit."
    )


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return int(listener.getsockname()[1])
