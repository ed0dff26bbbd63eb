"""What a planted fault is: a subclass of the stack's model, and what should catch it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal, get_args

from harness.core.generation import Probe
from harness.core.request import Request
from harness.stack.answer import Chunk
from harness.stack.loader import Parts
from harness.stack.model import NO_PROBE, Model
from harness.stack.prompt_cache import PromptCache

Kind = Literal[
    "state survives a call",
    "a cache returns another image",
    "the image is ignored",
    "conversation structure is lost",
    "a parameter is ignored",
    "a loop, or no stop",
    "long prompts and positions",
    "cross-talk",
    "template or processor mismatch",
    "image decoding",
    "engines diverge",
    "stream and stop contract",
    "tool calls and reasoning",
    "structured output",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Chunks = Generator[Chunk, None, None]


class Faulty(Model):
    """Counts its requests. It has no prompt cache, whose hits would skip the faulty step."""

    def __init__(self, parts: Parts, prompt_cache: PromptCache | None = None) -> None:
        super().__init__(parts)
        self.requests = 0
        self.plant()

    def plant(self) -> None:
        """Called once the model is loaded."""

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Chunks:
        self.requests += 1
        yield from super().stream(request, probe)


@dataclass(frozen=True)
class Fault:
    name: str
    kind: Kind
    description: str
    scenario: str  # the one that is meant to catch it
    stage: str | None  # the one that a cross-check has to name
    model: type[Faulty]


def fault(
    name: str, kind: Kind, scenario: str, *, stage: str | None = None
) -> Callable[[type[Faulty]], Fault]:
    """Turn a model into a fault, which the first line of its docstring describes."""
    return lambda model: Fault(
        name, kind, (model.__doc__ or "").partition("\n")[0], scenario, stage, model
    )
