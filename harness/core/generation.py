"""What an engine answers, and what it can show of its work."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, JsonValue

from harness.core.answer_text import all_said, without_thinking
from harness.core.record import Record
from harness.core.request import Request
from harness.core.tools import ToolCall

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Observable = Literal["prompt", "prompt_ids", "image_tokens", "pixels", "features", "logits"]


@dataclass(frozen=True)
class Trace:
    """Values from inside one request. They can be large, and are never stored in a run."""

    prompt: str | None = None  # the rendered template, before image markers are expanded
    prompt_ids: list[int] | None = None  # with one placeholder id for each image position
    image_tokens: int | None = None
    pixels: NDArray[np.float32] | None = None  # in the layout of transformers' processor
    features: NDArray[np.float32] | None = None  # [image tokens, text width]
    logits: NDArray[np.float32] | None = None  # [steps, vocabulary], before bias and penalties


@dataclass(frozen=True)
class Probe:
    """What diagnosis asks of a request beyond its answer."""

    observe: tuple[Observable, ...] = ()
    # Teacher forcing: emit exactly these ids, whatever the sampler and stop rules would do.
    # Row i of the logits is the distribution from which id i would have been drawn.
    force: tuple[int, ...] | None = None
    one_pass: bool = False  # a reference may score `force` in one pass, off its decode path
    inject: Trace = field(default_factory=Trace)  # values to use in place of the engine's own
    watch_state: bool = False  # report model attributes that change during the call
    restore: tuple[str, ...] = ()  # watched attributes to put back after the call
    modules: dict[str, Any] | None = None  # an order for `engines.workers.modules.recorded`


class Candidate(Record):
    text: str
    logprob: float
    id: int | None = None


class Step(Record):
    chosen: Candidate
    top: tuple[Candidate, ...] = ()  # most likely first


class Generation(Record):
    text: str
    reasoning: str | None = None  # what a thinking model sent beside its answer
    tool_calls: tuple[ToolCall, ...] = ()
    # "stop", "length", "tool_calls", "cancelled", or the engine's own word
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cached_images: int | None = None  # the hits of a cache of vision features
    drafted_tokens: int | None = None  # what speculative decoding proposed
    token_ids: tuple[int, ...] | None = None  # ends with the end-of-sequence id if that was seen
    chunks: tuple[str, ...] | None = None  # of a streamed answer
    steps: tuple[Step, ...] | None = None  # when logprobs were asked for
    first_token_seconds: float | None = None
    sent: dict[str, JsonValue] = {}  # the sampling values, under the engine's own names
    notes: tuple[str, ...] = ()  # retries, and values that mean something else on this engine
    state_changes: tuple[str, ...] = ()  # "image_newline: shape (64,) became (1, 4, 64)"
    trace: Any = Field(default=Trace(), exclude=True, repr=False)  # a Trace
    modules: Any = Field(default=None, exclude=True, repr=False)  # what that order recorded


class Failure(Record):
    """Why a request has no answer.

    `crashed`, `hung` and `malformed` are the engine's fault on a valid request. `refused` is its
    clean rejection. `unsupported` was never sent. `unreachable` says nothing about the engine.
    """

    kind: Literal["crashed", "hung", "malformed", "refused", "unsupported", "unreachable"]
    message: str
    log: str = ""  # the end of the engine's output
    fatal: bool = False  # the engine's process died of it


class Exchange(Record):
    """One request and its outcome: a generation or a failure."""

    request: Request
    generation: Generation | None = None
    failure: Failure | None = None
    label: str = ""  # "request 3 (image C)"
    engine: str = ""
    process: int = 0  # exchanges that share `engine` and `process` ran in one process
    overlapped: bool = False  # sent while its neighbours with this flag were in flight
    seconds: float = 0.0
    memory: int | None = None  # the process's resident bytes afterwards
    observe: tuple[Observable, ...] = ()  # of its probe, so that a reproduction sends that too
    force: tuple[int, ...] | None = None
    sequence: int = Field(default=0, exclude=True)  # equal for requests that were sent together

    @property
    def answer(self) -> Generation:
        """The generation. A failure is raised, so it can never be scored as empty text."""
        if self.generation is None:
            raise NoAnswerError(self)
        return self.generation

    @property
    def text(self) -> str:
        return self.answer.text

    @property
    def said(self) -> str:
        """All that the model wrote, with its reasoning and calls: what answers are compared by."""
        return all_said(self.text, self.answer)

    @property
    def content(self) -> str:
        """The answer without any thinking: what is scored."""
        return without_thinking(self.text)

    def without_trace(self) -> Exchange:
        if self.generation is None:
            return self
        return self.replace(generation=self.generation.replace(trace=Trace(), modules=None))


class NoAnswerError(Exception):
    """A failed exchange was read as if it had an answer."""

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange.failure.message if exchange.failure else "no answer")
        self.exchange = exchange
