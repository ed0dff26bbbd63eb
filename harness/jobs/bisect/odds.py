"""Which side a revision is on, when a check may not give the same result every time.

This is Wald's sequential test. The two ends show how often the check fails with and without the
fault, so a fault that shows one time in five and a rare false alarm are both weighed rightly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.core.check import Status
from harness.results.bisect import Side

Attempts = Sequence[Status]

FLAKY_END_ATTEMPTS = 12
MAX_ATTEMPTS = 60
# Retesting the final two revisions exposes a wrong step, so only they need high confidence.
STEP_ODDS = 20
BOUNDARY_ODDS = 1000


@dataclass(frozen=True)
class Odds:
    """How often the check fails on each side. The defaults amount to a majority vote."""

    good: float = 0.125
    bad: float = 0.875

    @classmethod
    def from_ends(cls, good: Attempts, bad: Attempts) -> Self:
        return cls(_rate(good), _rate(bad)) if differ(good, bad) else cls()

    def side(self, attempts: Attempts) -> Side:
        if not judged(attempts):
            return "skip"
        return "bad" if self._weight(attempts) > 0 else "good"

    def settled(self, attempts: Attempts, odds: float) -> bool:
        return len(attempts) >= MAX_ATTEMPTS or abs(self._weight(attempts)) >= math.log(odds)

    def _weight(self, attempts: Attempts) -> float:
        failure = math.log(self.bad / self.good)
        success = math.log((1 - self.bad) / (1 - self.good))
        return attempts.count("fail") * failure + attempts.count("pass") * success


def judged(attempts: Attempts) -> int:
    return attempts.count("pass") + attempts.count("fail")


def mixed(attempts: Attempts) -> bool:
    return "pass" in attempts and "fail" in attempts


def differ(good: Attempts, bad: Attempts) -> bool:
    """Whether the check fails clearly more often in `bad`."""
    if not (judged(good) and judged(bad)):
        return False
    if not (mixed(good) or mixed(bad)):
        return "pass" in good and "fail" in bad
    # Three standard errors and not two, since this is asked again after every attempt.
    both = [*good, *bad]
    shared = both.count("fail") / judged(both)
    error = math.sqrt(shared * (1 - shared) * (1 / judged(good) + 1 / judged(bad)))
    return bad.count("fail") / judged(bad) - good.count("fail") / judged(good) > 3 * error


def _rate(attempts: Attempts) -> float:
    # Smoothing, so that a result which an end never gave still has a probability above zero.
    return (attempts.count("fail") + 0.5) / (judged(attempts) + 1)
