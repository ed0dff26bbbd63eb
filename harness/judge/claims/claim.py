"""A claim is one frozen dataclass: a `kind`, the fields that it needs, and a `test`.

Fields that hold exchanges have the names in `ROLES`. All others hold JSON values, since a claim is
stored. In `reproduce.py` an exchange has only `label`, `engine`, `memory`, `failure` and `answer`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypeVar

from harness.core.answer_text import all_said

if TYPE_CHECKING:
    from harness.core.generation import Exchange

T = TypeVar("T")
ROLES = ("other", "margin", "of", "controls", "repeats", "tries")
KINDS: dict[str, type[Claim]] = {}


class Context(NamedTuple):
    """What the judge knows beyond the claim."""

    engine: str = ""  # the one under test; a reference's failure is not held against it
    twin: bool = False  # the model writes noise, which is not worth quoting
    strip: Sequence[str] = ()  # patterns of the markup that the model's card leaves unscored
    expected: str | None = None  # a page's true text


class Judgement(NamedTuple):
    status: Literal["pass", "fail", "error", "skip"]
    reason: str = ""
    code: str = ""  # by default the claim's kind for a failure, and "inconclusive" for a skip
    severity: float | None = None  # higher is worse
    got: object = ""  # for the claim's `says`
    wanted: object = ""

    def unless(self, holds: object) -> Judgement:
        return PASS if holds else self


PASS = Judgement("pass")


@dataclass(frozen=True)
class Claim:
    kind: ClassVar[str]  # its name in files, and the code of its failure
    must_answer: ClassVar[bool] = False  # whether a refusal of `of` breaks it
    model_bound: ClassVar[bool] = False  # whether what it expects was read off one model's answer

    of: Exchange
    _: KW_ONLY
    says: str = ""  # a failure's sentence, which may use $of, $other, $got, $wanted and $detail
    stage: str | None = None  # of a cross-check
    may_refuse: bool = False  # a refusal is a skip, despite `must_answer`

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def test(self, context: Context) -> Judgement:
        """Called only when each of its exchanges has an answer."""
        raise NotImplementedError

    def roles(self, convert: Callable[[Exchange], T]) -> dict[str, Any]:
        """The fields that hold exchanges, with each exchange converted."""
        return {
            name: [*map(convert, held)] if isinstance(held, Sequence) else convert(held)
            for name in ROLES
            if (held := getattr(self, name, None))
        }

    @property
    def exchanges(self) -> list[Exchange]:
        found: list[Exchange] = []
        self.roles(found.append)
        return found


@dataclass(frozen=True)
class Pair(Claim):
    """A claim that holds one exchange against another."""

    other: Exchange


def not_reported(what: str) -> Judgement:
    return Judgement("skip", f"The engine does not report {what}", "unsupported")


def text_of(exchange: Exchange) -> str:
    """The content that the caller received, which for a stream is its chunks."""
    return "".join(exchange.answer.chunks or [exchange.answer.text])


def said(exchange: Exchange) -> str:
    """The reasoning, the content and the tool calls: what answers are compared by."""
    return all_said(text_of(exchange), exchange.answer)
