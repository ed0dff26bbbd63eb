"""The JSON of OpenAI's chat completions."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from harness.core.generation import Candidate, Generation, Step
from harness.core.plain import Json
from harness.core.tools import ToolCall
from harness.stack.answer import Chunk
from harness.stack.model import Model

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


@dataclass(frozen=True)
class Reply:
    """Writes the answer to one request, whole or as events."""

    model: Model
    name: str
    top_logprobs: int | None  # None when logprobs were not asked for
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))
    _call_numbers: Iterator[int] = field(default_factory=count)

    def whole(self, generation: Generation) -> Json:
        calls = [*map(_call, generation.tool_calls)]
        message = {"role": "assistant", "content": generation.text or (None if calls else "")}
        choice = {
            "index": 0,
            "message": message | _given(reasoning_content=generation.reasoning, tool_calls=calls),
            "logprobs": self._logprobs(generation.steps or ()),
            "finish_reason": generation.finish_reason,
        }
        return {**self._envelope("chat.completion", [choice]), "usage": _usage(generation)}

    def opening(self) -> str:
        return self._delta({"role": "assistant", "content": ""})

    def events(self, chunk: Chunk, *, with_usage: bool) -> list[str]:
        events = []
        logprobs = self._logprobs([chunk.step] if chunk.step else ())
        calls = [{"index": next(self._call_numbers), **_call(one)} for one in chunk.calls]
        delta = _given(content=chunk.text, reasoning_content=chunk.reasoning, tool_calls=calls)
        if delta or (logprobs and logprobs["content"]):
            events.append(self._delta(delta or {"content": ""}, logprobs))
        if generation := chunk.generation:
            events.append(self._delta({}, finish_reason=generation.finish_reason))
            if with_usage:
                envelope = self._envelope("chat.completion.chunk", [])
                events.append(event({**envelope, "usage": _usage(generation)}))
            events.append("data: [DONE]\n\n")
        return events

    def _delta(
        self, delta: Json, logprobs: Json | None = None, finish_reason: str | None = None
    ) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
        return event(self._envelope("chat.completion.chunk", [choice]))

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        header = {"id": self.id, "object": kind, "created": self.created, "model": self.name}
        return {**header, "choices": choices}

    def _logprobs(self, steps: Iterable[Step]) -> Json | None:
        if self.top_logprobs is None:
            return None
        content = [
            {
                **self._token(step.chosen),
                "top_logprobs": [self._token(other) for other in step.top[: self.top_logprobs]],
            }
            for step in steps
            if step.chosen.id not in self.model.end_ids  # it is no part of the content
        ]
        return {"content": content}

    def _token(self, candidate: Candidate) -> Json:
        assert candidate.id is not None
        return {
            "id": candidate.id,
            "token": candidate.text,
            "logprob": candidate.logprob if candidate.logprob > _IMPOSSIBLE else _IMPOSSIBLE,
            "bytes": list(self.model.tokenizer.utf8(candidate.id)),
        }


def event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"


def error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _usage(generation: Generation) -> Json:
    prompt, completion = generation.prompt_tokens or 0, generation.completion_tokens or 0
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": generation.cached_tokens or 0},
    }
