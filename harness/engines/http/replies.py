"""A server's reply, whole or streamed, as a generation."""

from __future__ import annotations

import json
import math
import time
from typing import Any, cast

from harness.core.plain import Json, PlainCall, PlainGeneration, PlainRequest
from harness.engines.http.routes import given
from harness.engines.http.statuses import error_kind
from harness.engines.http.streams import events, lines
from harness.engines.http.transport import Reply, Transport, error_text

# A call's arguments as an event gives them whole. They count only if none came in pieces.
_UNSTREAMED = "whole_arguments"


class ReplyReader:
    """Reads the reply to one request. Make it just before the request is sent."""

    def __init__(self, transport: Transport, wire: str, request: PlainRequest) -> None:
        self._failure, self._request = transport.failure, request
        self._is_ollama = wire.startswith("ollama")
        self._as_chat = _AS_CHAT.get(wire)
        self._has_no_word_for_calls = wire in ("ollama", "responses")  # among its endings
        self._began = time.perf_counter()
        self._fields: PlainGeneration = {}
        self._chunks: list[str] = []
        self._reasoning: list[str] = []
        self._steps: list[Json] = []
        self._calls: dict[object, Json] = {}  # by the index that a stream gives each
        self._call_pieces = 0

    def whole(self, reply: Reply) -> PlainGeneration:
        if not self._read(reply.read()):
            raise self._failure("malformed", "the reply holds no message")
        return self._generation(reply) | {"first_token_seconds": None}

    def stream(self, reply: Reply) -> PlainGeneration:
        if not (self._is_ollama or reply.is_a("event-stream")):
            self._read(reply.read())  # it may be an error, which says more
            raise self._failure("malformed", "a stream was asked for, and none was sent")
        limit = self._request["cancel_after"] or math.inf
        for data in filter(None, lines(reply.pieces)) if self._is_ollama else events(reply.pieces):
            if data == b"[DONE]":
                break
            self._read(data)
            if len(self._chunks) + len(self._reasoning) + self._call_pieces >= limit:
                self._fields.setdefault("finish_reason", "cancelled")
                break
        else:
            if "finish_reason" not in self._fields:
                message = f"the stream broke off after {len(self._chunks)} chunks, with no ending"
                raise self._failure("crashed", message)
        return self._generation(reply) | {"chunks": self._chunks}

    def _read(self, data: bytes) -> bool:
        """Take a whole reply, or one event of a stream, and say whether it held a message."""
        text = data.decode(errors="replace")
        try:
            event = json.loads(data)
            json.dumps(event, ensure_ascii=False).encode()  # half a surrogate pair is no text
        except (ValueError, RecursionError) as error:
            raise self._failure("malformed", f"Invalid JSON: {error}\n{text}") from None
        try:
            # A stream of the Responses route wraps the reply that holds its error.
            wrapped = _get(event, "response", object)
            holder = wrapped if isinstance(wrapped, dict) else event
            if problem := _get(holder, "error", object):
                raise self._failure(error_kind(problem), error_text(holder))
            return self._take(self._as_chat(event) if self._as_chat else event)
        except TypeError as error:
            raise self._failure("malformed", f"{error}\n{text}") from None

    def _take(self, event: Json) -> bool:
        choices = _get(event, "choices", list) or ()
        choice: Json = next((one for one in choices if not _get(one, "index", int)), {})
        found: PlainGeneration = {
            "finish_reason": _get(choice, "finish_reason", str) or None,
            "prompt_tokens": _get(event, "usage.prompt_tokens|input_tokens", int),
            "completion_tokens": _get(event, "usage.completion_tokens|output_tokens", int),
            "cached_tokens": _get(event, "usage.prompt_tokens_details.cached_tokens", int),
            "drafted_tokens": _get(event, "timings.draft_n", int),
        }
        self._fields |= cast(PlainGeneration, given(found))
        for token in _get(choice, "logprobs.content", list) or ():
            top = map(_candidate, _get(token, "top_logprobs", list) or ())
            ranked = sorted(top, key=lambda candidate: -candidate["logprob"])
            self._steps.append({"chosen": _candidate(token), "top": ranked})
        content, thought = _content(choice)
        thought = thought or _get(
            choice, "delta|message.reasoning_content|reasoning|thinking", object
        )
        if thought and isinstance(thought, str):
            self._reasoning.append(thought)
        if content:
            self._fields.setdefault("first_token_seconds", time.perf_counter() - self._began)
            self._chunks.append(content)
        for piece in _get(choice, "message.tool_calls", list) or ():
            self._take_call(piece, object())
        for piece in _get(choice, "delta.tool_calls", list) or ():
            self._take_call(piece, self._index_of(piece))
        return _get(choice, "delta|message", dict) is not None

    def _index_of(self, piece: Json) -> object:
        """Some streams number no call. A new id or a name then starts the next one."""
        if (index := _get(piece, "index", int)) is not None:
            return index
        if call_id := _get(piece, "id", str):
            return call_id
        is_new = _get(piece, "function.name", str) or not self._calls
        return object() if is_new else list(self._calls)[-1]

    def _take_call(self, piece: Json, index: object) -> None:
        call = self._calls.setdefault(index, {"id": None, "name": "", "arguments": ""})
        call["id"] = call["id"] or _get(piece, "id", str)
        if (name := _get(piece, "function.name", str)) and name != call["name"]:
            call["name"] += name  # some servers repeat it in every piece
        call["arguments"] += _get(piece, "function.arguments", str) or ""
        call[_UNSTREAMED] = piece.get(_UNSTREAMED) or call.get(_UNSTREAMED, "")
        self._call_pieces += 1

    def _generation(self, reply: Reply) -> PlainGeneration:
        fields, notes = self._fields, list(reply.retries)
        steps = self._steps if self._request["logprobs"] else []
        ids = [step["chosen"]["id"] for step in steps if step["chosen"]["id"] is not None]
        if "prompt_tokens" not in fields and fields.get("finish_reason") != "cancelled":
            notes.append("The server gave no token counts.")
        if self._request["logprobs"] and not any(step["top"] for step in steps):
            notes.append("The server gave no top log-probabilities.")
            steps = []  # or each token would seem to have had no rival
        calls: list[PlainCall] = [
            {"id": c["id"], "name": c["name"], "arguments": c["arguments"] or c[_UNSTREAMED]}
            for c in self._calls.values()
        ]
        if calls and self._has_no_word_for_calls and fields.get("finish_reason") == "stop":
            fields["finish_reason"] = "tool_calls"
        return {
            **fields,
            "tool_calls": calls,
            "text": "".join(self._chunks),
            "reasoning": "".join(self._reasoning) or None,
            # llama-server lists no token that ends in the middle of a character.
            "token_ids": ids if ids and len(ids) == fields.get("completion_tokens") else None,
            "steps": steps or None,
            "notes": notes,
        }


def _get(value: Any, path: str, kind: type) -> Any:
    """The value at "a.b|c", which is under a, and then under b or c. None if it is absent."""
    for step in path.split("."):
        if not isinstance(value, dict):
            raise TypeError(f"what should hold {path} is not an object")
        value = next((value[key] for key in step.split("|") if value.get(key) is not None), None)
        if value is None:
            return None
    if kind in (int, float):  # some servers write 7 as 7.0 or "7"
        try:
            return kind(value)
        except (TypeError, ValueError, OverflowError):
            raise TypeError(f"{path} is not a number") from None
    if not isinstance(value, kind):
        raise TypeError(f"{path} is not a {kind.__name__}")
    return value


def _content(choice: Json) -> tuple[str, str]:
    """The text and the reasoning in a message's content, which is a string or a list of parts."""

    def joined(content: Any, key: str) -> str:
        if isinstance(content, list):
            return "".join(joined(_get(part, key, object), "text") for part in content)
        if not isinstance(content, (str, type(None))):
            raise TypeError("message.content is not text")
        return content or ""

    content = _get(choice, "delta|message.content", object)
    return joined(content, "text"), joined(content, "thinking") if isinstance(content, list) else ""


def _candidate(token: Json) -> Json:
    logprob = _get(token, "logprob", float)  # JSON has no word for minus infinity
    return {
        "text": _get(token, "token", str) or "",
        "logprob": -math.inf if logprob is None else logprob,
        "id": _get(token, "id", int),
    }


def _from_ollama(event: Json) -> Json:
    if message := _get(event, "message", dict):
        calls = [
            _call(_get(call, "id", str), _get(call, "function", dict) or {}, "arguments")
            for call in _get(message, "tool_calls", list) or ()
        ]
        message = message | {"tool_calls": calls}
    choice = {"message": message, "logprobs": {"content": event.get("logprobs")}}
    if not event.get("done"):
        return {"choices": [choice]}
    usage = {
        "input_tokens": event.get("prompt_eval_count"),
        "output_tokens": event.get("eval_count"),
    }
    ending = {"finish_reason": event.get("done_reason") or "stop"}
    return {"choices": [choice | ending], "usage": usage}


def _from_ollama_generate(event: Json) -> Json:
    said = {"content": _get(event, "response", str), "thinking": event.get("thinking")}
    return _from_ollama(event | {"message": said if "response" in event else None})


def _from_completions(event: Json) -> Json:
    choices = _get(event, "choices", list) or ()
    said = [
        {"message": {"content": _get(one, "text", str)}, **one, "logprobs": None} for one in choices
    ]
    return event | {"choices": said}


def _from_completion(event: Json) -> Json:
    """llama-server's own route for a raw prompt."""
    is_cut = _get(event, "stop_type", str) == "limit" or event.get("stopped_limit")
    ending = ("length" if is_cut else "stop") if event.get("stop") else None
    usage = {
        "input_tokens": event.get("tokens_evaluated"),
        "output_tokens": event.get("tokens_predicted"),
    }
    return _chat_event({"content": event["content"]}, ending, usage) if "content" in event else {}


def _from_responses(event: Json) -> Json:
    kind = _get(event, "type", str) or ""
    if kind.endswith("text.delta"):
        return _chat_event({"reasoning" if "reasoning" in kind else "content": event.get("delta")})
    index = event.get("output_index")
    if kind.endswith("function_call_arguments.delta"):
        return _call_event(index, {"function": {"arguments": event.get("delta")}})
    if _get(event, "item.type", str) == "function_call":
        item = event["item"]
        opening = {"id": item.get("call_id"), "function": {"name": item.get("name")}}
        return _call_event(index, opening | {_UNSTREAMED: _get(item, "arguments", str)})
    if kind and not kind.endswith(("completed", "incomplete", "failed")):
        return {}
    response = _get(event, "response", dict) or event
    items = [] if "response" in event else _get(response, "output", list) or []
    said = {
        field: "".join(
            _get(part, "text", str) or ""
            for item in items
            if _get(item, "type", str) == item_type
            for part in _get(item, "content", list) or _get(item, "summary", list) or ()
        )
        for field, item_type in (("content", "message"), ("reasoning", "reasoning"))
    }
    ending = "length" if response.get("status") == "incomplete" else "stop"
    calls = [
        {"id": item.get("call_id"), "function": item}
        for item in items
        if _get(item, "type", str) == "function_call"
    ]
    return _chat_event(said | {"tool_calls": calls}, ending, response.get("usage"))


def _from_messages(event: Json) -> Json:
    if _get(event, "content_block.type", str) == "tool_use":
        call = _call(event["content_block"].get("id"), event["content_block"], "input")
        return _call_event(
            event.get("index"), call | {_UNSTREAMED: call["function"].pop("arguments")}
        )
    if piece := _get(event, "delta.partial_json", str):
        return _call_event(event.get("index"), {"function": {"arguments": piece}})
    blocks = _get(event, "content", list) or [_get(event, "content_block|delta", dict) or {}]
    said: Json = {
        field: "".join(_get(block, key, str) or "" for block in blocks)
        for field, key in (("content", "text"), ("reasoning", "thinking"))
    }
    used = (block for block in blocks if block.get("type") == "tool_use")
    said["tool_calls"] = [_call(block.get("id"), block, "input") for block in used]
    # A stream's first event counts the prompt. Its count of the answer is only a start.
    opening = (_get(event, "message.usage", dict) or {}) | {"output_tokens": None}
    usage = _get(event, "usage", dict) or opening
    # Its `input_tokens` leaves out those that a cache gave or took.
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    usage["input_tokens"] = sum(_get(usage, part, int) or 0 for part in parts) or None
    ending = _get(event, "stop_reason", str) or _get(event, "delta.stop_reason", str)
    return _chat_event(said, _MESSAGES_ENDINGS.get(ending, ending), usage)


def _call(call_id: object, function: Json, key: str) -> Json:
    """A call whose arguments came as an object, under `key`."""
    arguments = json.dumps(_get(function, key, dict) or {}, ensure_ascii=False)
    return {"id": call_id, "function": {"name": function.get("name"), "arguments": arguments}}


def _call_event(index: object, piece: Json) -> Json:
    return {"choices": [{"delta": {"tool_calls": [piece | {"index": index}]}}]}


def _chat_event(message: Json, ending: str | None = None, usage: Json | None = None) -> Json:
    return {"choices": [{"message": message, "finish_reason": ending}], "usage": usage}


_MESSAGES_ENDINGS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}
_AS_CHAT = {
    "ollama": _from_ollama,
    "responses": _from_responses,
    "messages": _from_messages,
    "ollama-generate": _from_ollama_generate,
    "completions": _from_completions,
    "completion": _from_completion,
}
