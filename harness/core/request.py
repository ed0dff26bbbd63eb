"""What is asked of an engine."""

import hashlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self, assert_never

from pydantic import Field, JsonValue, ValidationInfo, model_validator

from harness.core.errors import UnavailableError
from harness.core.plain import DEFAULT_PENALTY_WINDOW, MAX_OUTPUT_TOKENS
from harness.core.record import Record
from harness.core.script import Dictation, Script
from harness.core.tools import (
    GrammarFormat,
    ResponseFormat,
    SchemaFormat,
    Tool,
    ToolCall,
    ToolChoice,
)
from harness.core.written import Written

# What a request may hold beyond text and images. An engine lists those that it takes.
Capability = Literal[
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "tool_calls",  # earlier calls and their results, in the conversation
    "reasoning",  # of earlier turns
    "json_mode",
    "json_schema",
    "grammar",
    "thinking",
    "thinking_budget",
    "model",
    "extra",
]


class Image(Record):
    """An image file's bytes. Records store only the digest; `data` or `path` has the bytes."""

    kind: Literal["image"] = "image"
    digest: str = Field(pattern="^[0-9a-f]+$")
    name: str = "image.png"  # the file name that an engine sees
    label: str = ""  # what a report calls it: "B"
    width: int = 0
    height: int = 0
    data: bytes | None = Field(default=None, exclude=True, repr=False)
    path: Path | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _locate(cls, fields: Any, info: ValidationInfo) -> Any:
        """A stored image lies in the folder that the reader names, under its digest."""
        if info.context and isinstance(fields, dict):
            return {**fields, "path": f"{info.context['images']}/{fields.get('digest')}"}
        return fields

    @classmethod
    def of(cls, data: bytes, *, name: str = "image.png", label: str = "") -> Self:
        """Wrap bytes as they are. The size stays 0 if they are not a readable image."""
        import PIL.Image

        try:
            width, height = PIL.Image.open(io.BytesIO(data)).size
        except (OSError, ValueError, PIL.Image.DecompressionBombError):
            width = height = 0
        digest = hashlib.sha256(data).hexdigest()[:24]
        return cls(digest=digest, name=name, label=label, width=width, height=height, data=data)

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        if self.path is None or not self.path.is_file():
            raise UnavailableError(
                f"The bytes of image {self.name!r} ({self.digest}) are not at hand. "
                "Keep a run's images folder beside its run.json."
            )
        return self.path.read_bytes()

    def in_memory(self) -> Self:
        return self.replace(data=self.read(), path=None)


Part = str | Image


class Message(Record):
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    reasoning: str | None = None  # what the assistant thought before this turn
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # the call that a tool's turn answers
    tool_name: str | None = None  # the tool that was called, by which some routes pair the two

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(part for part in self.parts if isinstance(part, str))


def user(*parts: Part) -> Message:
    return Message(role="user", parts=parts)


def tool_result(call: ToolCall, *parts: Part) -> Message:
    return Message(role="tool", parts=parts, tool_call_id=call.id, tool_name=call.name)


def assistant(text: str) -> Message:
    return Message(role="assistant", parts=(text,))


def system(text: str) -> Message:
    return Message(role="system", parts=(text,))


class Sampling(Record):
    """How tokens are chosen. The defaults are greedy with every penalty and filter off.

    A field's example is a value with a strong effect. Scenarios send it, to see that it ends with
    its request and that no cache overlooks it.
    """

    max_tokens: int = Field(default=128, ge=1, le=MAX_OUTPUT_TOKENS, examples=[3])
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False, examples=[1.5])
    top_k: int = Field(default=0, ge=0, examples=[1])
    top_p: float = Field(default=1.0, gt=0, le=1, examples=[0.01])
    min_p: float = Field(default=0.0, ge=0, le=1, examples=[0.9])
    seed: int = Field(default=0, ge=0, lt=2**63, examples=[7])
    repetition_penalty: float = Field(default=1.0, gt=0, allow_inf_nan=False, examples=[2.0])
    frequency_penalty: float = Field(default=0.0, allow_inf_nan=False, examples=[-2.0])
    presence_penalty: float = Field(default=0.0, allow_inf_nan=False, examples=[-2.0])
    # Tokens that the penalties look back over; 0 is all of them. None asks for
    # DEFAULT_PENALTY_WINDOW where an engine can be told, and accepts its own where not.
    penalty_window: int | None = Field(default=None, ge=0, examples=[1])
    # Whether the prompt counts as history. None accepts the engine's own way.
    penalize_prompt: bool | None = Field(default=None, examples=[True])
    logit_bias: dict[int, float] = Field(default={}, examples=[{70: 100.0}])
    stop: tuple[str, ...] = Field(default=(), examples=[("e", "a", "o", "1")])

    @property
    def window(self) -> int:
        return DEFAULT_PENALTY_WINDOW if self.penalty_window is None else self.penalty_window


class Request(Record):
    messages: tuple[Message, ...]
    sampling: Sampling = Sampling()
    stream: bool = Field(default=False, examples=[True])
    # Abandon the stream after this many chunks.
    cancel_after: int | None = Field(default=None, ge=1)
    logprobs: int = Field(default=0, ge=0, examples=[2])  # the likeliest tokens to report a step
    longest_edge: int | None = Field(default=None, ge=1)  # overrides the card's
    prefill_step: int | None = Field(default=None, ge=1, examples=[16])
    mode: str | None = None  # another way of using the engine: as `find_mode` takes it
    script: Script | Dictation | None = None  # ask a twin that says this, in place of the model
    # Sampling values that go as they are, valid or not. None leaves a field out.
    overrides: dict[str, JsonValue] = {}
    tools: tuple[Tool, ...] = ()
    # For these six, None leaves the choice to the engine.
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    thinking: bool | None = None
    thinking_budget: int | None = Field(default=None, ge=0)  # tokens
    model: str | None = None  # the name to ask a server for
    extra: dict[str, JsonValue] = {}  # fields that we do not know, for a server's body as they are
    written: Written | None = None  # of a pasted request, of which all the above is a translation

    def replace(self, **changes: Any) -> Self:
        """A pasted body is no longer sent once the request asks for another answer."""
        new = super().replace(**changes)
        if self.written is None or "written" in changes:
            return new
        before, after = (one.model_dump(include=set(changes)) for one in (self, new))
        changed = {name for name in changes if before[name] != after[name]}
        if changed - {"stream", "logprobs"}:
            return new.translated()
        if changed:
            written = self.written.delivered(stream=new.stream, logprobs=new.logprobs)
            return new.replace(written=written)
        return new

    @property
    def is_pasted(self) -> bool:
        return self.written is not None and self.written.body is not None

    def settings(self, *always: str) -> dict[str, Any]:
        """For a report: what departs from the defaults, and the sampling values in `always`."""
        if self.written and self.is_pasted:
            return self.written.settings
        changed = self.model_dump(exclude={"messages", "written"}, exclude_defaults=True)
        sampling: dict[str, Any] = changed.pop("sampling", {})
        return self.sampling.model_dump(include={*always}) | sampling | changed

    def translated(self) -> Self:
        """With every sampling value given, whatever a pasted body left to the server."""
        written = self.written
        return self.replace(written=written.replace(body=None, places=())) if written else self

    def greedy(self) -> Self:
        """At temperature 0, and otherwise as it was written."""
        written = self.written and self.written.at_temperature_zero()
        return self.replace(sampling=self.sampling.replace(temperature=0.0), written=written)

    @property
    def needs(self) -> tuple[Capability, ...]:
        turns = self.messages
        for part in (part for turn in turns for part in turn.parts):
            if not isinstance(part, str | Image):
                assert_never(part)  # it needs a capability, or a plug-in would take it for an image
        is_used: dict[Capability, bool] = {
            "tools": bool(self.tools),
            "tool_choice": self.tool_choice is not None,
            "parallel_tool_calls": self.parallel_tool_calls is not None,
            "tool_calls": any(turn.tool_calls or turn.role == "tool" for turn in turns),
            "reasoning": any(turn.reasoning is not None for turn in turns),
            "json_mode": self.response_format == "json",
            "json_schema": isinstance(self.response_format, SchemaFormat),
            "grammar": isinstance(self.response_format, GrammarFormat),
            "thinking": self.thinking is not None,
            "thinking_budget": self.thinking_budget is not None,
            "model": self.model is not None,
            "extra": bool(self.extra),
        }
        return tuple(name for name, used in is_used.items() if used)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(p for message in self.messages for p in message.parts if isinstance(p, Image))

    def with_images(self, images: Iterable[Image]) -> Self:
        """The same request with these images in the places of its own."""
        others = iter(images)

        def swapped(part: Part) -> Part:
            if isinstance(part, Image):
                return next(others)
            return part if isinstance(part, str) else assert_never(part)

        turns = [one.replace(parts=[*map(swapped, one.parts)]) for one in self.messages]
        return self.replace(messages=turns)

    def in_memory(self) -> Self:
        """With the bytes of its images inside, so that it needs no file."""
        return self.with_images(image.in_memory() for image in self.images)

    def sampled(self, **changes: Any) -> Self:
        """The same request with some sampling values changed."""
        return self.replace(sampling=self.sampling.replace(**changes)).translated()


def prompt(*parts: Part, **sampling: Any) -> Request:
    """A request of one user turn."""
    return Request(messages=(user(*parts),), sampling=Sampling(**sampling))
