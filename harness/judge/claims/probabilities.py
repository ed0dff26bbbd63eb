"""Claims on probabilities, and on values from inside a request against those of a reference.

A whole array is too large to store, so a claim keeps the places where the two were furthest apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness.core.text import shared_start
from harness.judge.claims.claim import Claim, Context, Judgement, Pair

if TYPE_CHECKING:
    from harness.core.generation import Observable, Step

MASKED = -1e4  # stands for a logit of minus infinity
_LEAST_LOGPROB = math.log(1e-30)
# Single steps scatter widely about the mean that a limit is for, so no fewer are averaged.
_FEWEST_STEPS = 8


def kl_share(p: Any, q: Any, exp: Callable[[Any], Any] = math.exp) -> Any:
    """A token's share of KL(P || Q), from its two log-probabilities. With numpy's `exp`, a row's.

    No share is negative, so the sum over some of the tokens is a lower bound.
    """
    return exp(p) * (p - q - 1) + exp(q)


@dataclass(frozen=True)
class SameDistribution(Pair):
    """Until the answers part, their mean KL is at most `value`."""

    kind, must_answer = "same_distribution", True
    value: float

    def test(self, context: Context) -> Judgement:
        apart = []
        steps = (one.answer.steps or () for one in (self.of, self.other))
        for ours, theirs in zip(*steps, strict=False):
            if ours.top and theirs.top:
                apart.append(_least_kl(_by_text(theirs), _by_text(ours)))
            if ours.chosen.text != theirs.chosen.text:
                break
        if not apart:
            reason = "Without log-probabilities, rounding cannot be told from a fault"
            return Judgement("skip", reason)
        mean = sum(apart) / max(len(apart), _FEWEST_STEPS)
        reason = f"mean KL is at least {mean:.2g}, where {self.value:.2g} is allowed"
        return Judgement("fail", reason, severity=mean).unless(mean <= self.value)


def _by_text(step: Step) -> dict[str, float]:
    """The parts of several characters may share a text, and the likeliest is kept."""
    return {one.text: max(_LEAST_LOGPROB, float(one.logprob)) for one in reversed(step.top)}


def _least_kl(wanted: dict[str, float], got: dict[str, float]) -> float:
    """A token that one side does not list is at most as likely as its last candidate."""
    total = 0.0
    for text in wanted.keys() | got.keys():
        p = wanted[text] if text in wanted else min(got[text], *wanted.values())
        total += kl_share(p, got.get(text, min(p, *got.values())))
    return total


@dataclass(frozen=True)
class Observed(Claim):
    """A claim on one field of the answer's trace."""

    model_bound = True
    field: Observable

    def test(self, context: Context) -> Judgement:
        if (got := getattr(self.of.answer.trace, self.field)) is None:
            return Judgement("skip", f"The engine does not show its {self.field}", "unsupported")
        return self.compare(got)

    def compare(self, got: Any) -> Judgement:
        raise NotImplementedError


@dataclass(frozen=True)
class SameValue(Observed):
    kind = "observed"
    value: int | str | list[int]

    def compare(self, got: Any) -> Judgement:
        if isinstance(self.value, int):
            fault = f"is {got}, and the reference's {self.value}"
        else:
            fault = f"leaves the reference's at place {shared_start(got, self.value) + 1}"
        return Judgement("fail", f"{self.field} {fault}").unless(got == self.value)


@dataclass(frozen=True)
class CloseValues(Observed):
    """The array has `size` values, and at `places` is within `limit` of `value`.

    The distance is a sum of squares or, for logits, these places' share of the KL divergence.
    """

    kind = "close"
    limit: float
    places: Sequence[Any] = ()  # flat indexes or, for logits, pairs of a step and a token
    value: Sequence[float] = ()
    size: int | None = None

    def compare(self, got: Any) -> Judgement:
        if self.size not in (None, got.size):
            reason = f"{self.field} has {got.size} values, and the reference's {self.size}"
            return Judgement("fail", reason)
        pairs = zip(self.places, self.value, strict=False)
        if self.field == "logits":
            rows = {step: _log_softmax(got[step]) for step in {step for step, _ in self.places}}
            apart = math.fsum(kl_share(p, rows[step][token]) for (step, token), p in pairs)
        else:
            apart = math.fsum((float(got.flat[index]) - wanted) ** 2 for index, wanted in pairs)
        reason = f"lie {apart:.2g} from the reference's, where {self.limit:.2g} is allowed"
        return Judgement("fail", f"{self.field} {reason}").unless(apart <= self.limit)


def _log_softmax(row: Any) -> list[float]:
    logits = [max(logit, MASKED) for logit in row.tolist()]
    most = max(logits)
    total = most + math.log(sum(math.exp(logit - most) for logit in logits))
    return [logit - total for logit in logits]
