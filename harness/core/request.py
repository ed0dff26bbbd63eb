"""What is asked of an engine."""

import hashlib
import io
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from harness.core.errors import UnavailableError
from harness.core.record import Record

DEFAULT_PENALTY_WINDOW = 64
MAX_OUTPUT_TOKENS = 131_072


class Image(Record):
    """An image file's bytes. Records store only the digest; `data` or `path` has the bytes."""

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


class Message(Record):
    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Image, ...]


def user(*parts: str | Image) -> Message:
    return Message(role="user", parts=parts)


def assistant(text: str) -> Message:
    return Message(role="assistant", parts=(text,))


def system(text: str) -> Message:
    return Message(role="system", parts=(text,))


class Sampling(Record):
    """How tokens are chosen. The defaults are greedy with every penalty and filter off."""

    max_tokens: int = Field(default=128, ge=1, le=MAX_OUTPUT_TOKENS)
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    top_k: int = Field(default=0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    repetition_penalty: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    frequency_penalty: float = Field(default=0.0, allow_inf_nan=False)
    presence_penalty: float = Field(default=0.0, allow_inf_nan=False)
    # Tokens that the penalties look back over; 0 is all of them. None asks for
    # DEFAULT_PENALTY_WINDOW where an engine can be told, and accepts its own where not.
    penalty_window: int | None = Field(default=None, ge=0)
    # Whether the prompt counts as history. None accepts the engine's own way.
    penalize_prompt: bool | None = None
    logit_bias: dict[int, float] = {}
    stop: tuple[str, ...] = ()


class Request(Record):
    messages: tuple[Message, ...]
    sampling: Sampling = Sampling()
    stream: bool = False
    cancel_after: int | None = Field(
        default=None, ge=1
    )  # abandon the stream after this many chunks
    logprobs: int = Field(default=0, ge=0)  # the most likely tokens to report at each step
    longest_edge: int | None = Field(default=None, ge=1)  # overrides the card's
    prefill_step: int | None = Field(default=None, ge=1)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(p for message in self.messages for p in message.parts if isinstance(p, Image))

    def sampled(self, **changes: Any) -> Self:
        """The same request with some sampling values changed."""
        return self.replace(sampling=self.sampling.replace(**changes))


def prompt(*parts: str | Image, **sampling: Any) -> Request:
    """A request of one user turn."""
    return Request(messages=(user(*parts),), sampling=Sampling(**sampling))
