"""Claims that a request is answered, and on what comes beside the text: counts, ending, memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median
from typing import TYPE_CHECKING, Literal, TypeVar

from harness.judge.claims.claim import PASS, Claim, Context, Judgement, Pair, not_reported, said

if TYPE_CHECKING:
    from harness.core.generation import Exchange

T = TypeVar("T", int, str)
CacheCount = Literal["cached_tokens", "cached_images"]
_FAULTS: dict[object, str] = {
    operator.eq: "not",
    operator.le: "over the limit of",
    operator.ge: "short of",
}


class Answers(Claim):
    kind, must_answer = "answers", True

    def test(self, context: Context) -> Judgement:
        return PASS


class Survives(Answers):
    """It gets an answer or an error, and the process lives on."""

    kind = "survives"


class Refuses(Survives):
    kind = "refuses"

    def test(self, context: Context) -> Judgement:
        return Judgement("fail", f"{self.of.label} is answered, and not refused")


@dataclass(frozen=True)
class NotEmpty(Claim):
    kind = "not_empty"
    tries: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        spoke = any(said(one).strip() for one in self.exchanges)
        return Judgement("fail", f"{self.of.label} got an empty answer").unless(spoke)


def _reported(
    of: Exchange, field: str, wanted: T | None, relation: Callable[[T, T], bool] = operator.eq
) -> Judgement:
    got = getattr(of.answer, field)
    if got is None or wanted is None:
        return not_reported(field)
    reason = f"{of.label} has {field} {got!r}, {_FAULTS[relation]} {wanted!r}"
    severity = None if isinstance(wanted, str) else abs(got - wanted) / max(wanted, 1)
    failure = Judgement("fail", reason, "", severity, repr(got), repr(wanted))
    return failure.unless(relation(got, wanted))


@dataclass(frozen=True)
class PromptTokens(Claim):
    kind, model_bound = "prompt_tokens", True
    value: int

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "prompt_tokens", self.value)


class SamePromptTokens(Pair):
    kind = "same_prompt_tokens"

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "prompt_tokens", self.other.answer.prompt_tokens)


@dataclass(frozen=True)
class MorePromptTokens(Pair):
    kind = "more_prompt_tokens"
    value: int = 1  # by at least so many

    def test(self, context: Context) -> Judgement:
        got, fewer = self.of.answer.prompt_tokens, self.other.answer.prompt_tokens
        if got is None or fewer is None:
            return not_reported("prompt_tokens")
        least = self.value or 1
        reason = f"{self.of.label} has {got} prompt tokens, and {self.other.label} {fewer}"
        missing = min((least + fewer - got) / least, 1)
        return Judgement("fail", reason, "", missing, got, fewer).unless(got - fewer >= least)


@dataclass(frozen=True)
class MaxCompletionTokens(Claim):
    kind = "completion_tokens"
    value: int

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "completion_tokens", self.value, operator.le)


@dataclass(frozen=True)
class MinCompletionTokens(Claim):
    kind = "min_completion_tokens"
    value: int

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "completion_tokens", self.value, operator.ge)


@dataclass(frozen=True)
class FinishReason(Claim):
    kind = "finish_reason"
    value: str

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "finish_reason", self.value)


class SameFinishReason(Pair):
    kind = "same_finish_reason"

    def test(self, context: Context) -> Judgement:
        return _reported(self.of, "finish_reason", self.other.answer.finish_reason)


@dataclass(frozen=True)
class CacheHit(Claim):
    """In `of` or one of `tries`, the count is above zero."""

    kind = "cache_hit"
    field: CacheCount
    tries: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        counts = [getattr(one.answer, self.field) for one in self.exchanges]
        if all(count is None for count in counts):
            return not_reported(self.field)
        return Judgement("fail", "The cache is on and is never hit").unless(any(counts))


@dataclass(frozen=True)
class LevelMemory(Pair):
    """From `other`, through `repeats`, to `of`, memory grows by at most `value` bytes."""

    kind = "memory"
    value: int
    repeats: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        calls = (self.other, *self.repeats, self.of)
        sizes = [one.memory for one in calls if one.memory is not None]
        if len(sizes) < len(calls):
            return Judgement("skip", "The engine's memory use cannot be read", "unsupported")
        # One jump cannot move the median slope over all pairs.
        slope = median((b - a) / (j - i) for (i, a), (j, b) in combinations(enumerate(sizes), 2))
        reason = f"Memory keeps growing, by {slope / 2**20:.0f} MB a call"
        is_level = slope * (len(sizes) - 1) <= self.value
        return Judgement("fail", reason, severity=slope / 2**20).unless(is_level)
