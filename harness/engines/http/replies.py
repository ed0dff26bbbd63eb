"""A server's reply, whole or streamed, as a generation."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from harness.core.generation import Candidate, Generation, Step
from harness.core.request import Request
from harness.engines.http.dialects import Dialect
from harness.engines.http.transport import Reply, Transport, error_text


class _Token(BaseModel):
    token: str
    logprob: float | None  # JSON has no word for minus infinity
    id: int | None = None
    top_logprobs: list["_Token"] | None = None

    def candidate(self) -> Candidate:
        logprob = -math.inf if self.logprob is None else self.logprob
        return Candidate(text=self.token, logprob=logprob, id=self.id)


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    reasoning: Any = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning", "thinking")
    )


class _Choice(BaseModel):
    message: _Message | None = Field(None, validation_alias=AliasChoices("delta", "message"))
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Details(BaseModel):
    cached_tokens: int | None = None


class _Usage(BaseModel):
    prompt: int | None = Field(None, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    completion: int | None = Field(
        None, validation_alias=AliasChoices("completion_tokens", "output_tokens")
    )
    prompt_tokens_details: _Details | None = None


class _Event(BaseModel):
    """A whole reply, or one event of a stream."""

    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


class _OllamaEvent(BaseModel):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    logprobs: list[_Token] | None = None
    error: Any = None

    def translated(self) -> _Event:
        choice = _Choice(
            message=self.message,
            finish_reason=(self.done_reason or "stop") if self.done else None,
            logprobs=_Logprobs(content=self.logprobs),
        )
        usage = _Usage(prompt_tokens=self.prompt_eval_count, completion_tokens=self.eval_count)
        return _Event(choices=[choice], usage=usage if self.done else None, error=self.error)


@dataclass
class ReplyReader:
    """Reads the reply to one request. Make it just before the request is sent."""

    transport: Transport
    dialect: Dialect
    request: Request
    _began: float = field(default_factory=time.perf_counter)
    _first_seconds: float | None = None
    _chunks: list[str] = field(default_factory=list)
    _tokens: list[_Token] = field(default_factory=list)
    _usage: _Usage = field(default_factory=lambda: _Usage.model_validate({}))
    _finish_reason: str | None = None
    _reasoned: bool = False

    def whole(self, reply: Reply) -> Generation:
        event = self._parse(reply.read())
        if not (event.choices and event.choices[0].message):
            raise self.transport.failure("malformed", "the reply holds no message")
        self._take(event)
        return self._generation(reply, streamed=False)

    def stream(self, reply: Reply) -> Generation:
        is_lines = self.dialect.wire == "ollama"
        if not (is_lines or reply.is_stream):
            self._parse(reply.read())  # it may be an error, which says more
            raise self.transport.failure("malformed", "a stream was asked for, and none was sent")
        for data in filter(None, reply.lines()) if is_lines else _server_sent(reply):
            if data == b"[DONE]":
                break
            self._take(self._parse(data))
            if len(self._chunks) == self.request.cancel_after:
                self._finish_reason = self._finish_reason or "cancelled"
                break
        else:
            if self._finish_reason is None:
                message = f"the stream broke off after {len(self._chunks)} chunks, with no ending"
                raise self.transport.failure("crashed", message)
        return self._generation(reply, streamed=True)

    def _parse(self, data: bytes) -> _Event:
        try:
            if self.dialect.wire == "ollama":
                event = _OllamaEvent.model_validate_json(data).translated()
            else:
                event = _Event.model_validate_json(data)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(str(step) for step in problem["loc"]) or "the reply"
            message = f"{where}: {problem['msg']}\n{data.decode(errors='replace')}"
            raise self.transport.failure("malformed", message) from None
        if event.error:
            # A stream's status line has gone by the time that its request is judged.
            is_refusal = isinstance(event.error, dict) and event.error.get("code") in (400, 422)
            message = error_text({"error": event.error})
            raise self.transport.failure("refused" if is_refusal else "crashed", message)
        return event

    def _take(self, event: _Event) -> None:
        self._usage = event.usage or self._usage
        for choice in (event.choices or [])[:1]:
            self._finish_reason = choice.finish_reason or self._finish_reason
            self._tokens += (choice.logprobs and choice.logprobs.content) or []
            if choice.message and choice.message.reasoning:
                self._reasoned = True
            if choice.message and choice.message.content:
                self._first_seconds = self._first_seconds or time.perf_counter() - self._began
                self._chunks.append(choice.message.content)

    def _generation(self, reply: Reply, *, streamed: bool) -> Generation:
        usage, notes = self._usage, list(reply.retries)
        steps = tuple(_step(token) for token in self._tokens) if self.request.logprobs else ()
        ids = tuple(step.chosen.id for step in steps if step.chosen.id is not None)
        if usage.prompt is None and self._finish_reason != "cancelled":
            notes.append("The server gave no token counts.")
        if self.request.logprobs and not any(step.top for step in steps):
            notes.append("The server gave no top log-probabilities.")
        if self._reasoned:
            notes.append("The server sent reasoning beside the answer; it is not in the text.")
        details = usage.prompt_tokens_details
        return Generation(
            text="".join(self._chunks),
            finish_reason=self._finish_reason,
            prompt_tokens=usage.prompt,
            completion_tokens=usage.completion,
            cached_tokens=details.cached_tokens if details else None,
            # llama-server lists no token that ends in the middle of a character.
            token_ids=ids if ids and len(ids) == usage.completion else None,
            chunks=tuple(self._chunks) if streamed else None,
            steps=steps or None,
            first_token_seconds=self._first_seconds if streamed else None,
            notes=tuple(notes),
        )


def _step(token: _Token) -> Step:
    top = sorted((t.candidate() for t in token.top_logprobs or ()), key=lambda c: -c.logprob)
    return Step(chosen=token.candidate(), top=tuple(top))


def _server_sent(reply: Reply) -> Iterator[bytes]:
    """The data of each event. Comments and other fields only keep the connection open."""
    data: list[bytes] = []
    for line in reply.lines():
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line:
            if any(data):
                yield b"\n".join(data)
            data = []
    if data == [b"[DONE]"]:  # anything else without its blank line was cut short
        yield data[0]
