"""A fault among overlapping requests comes and goes with timing, so one run says little."""

from collections.abc import Callable
from math import comb

MOST_TRIES = 12
_CHANCE = 0.005  # that equal sides leave all of their failures on one of them


def is_new(fails_now: Callable[[], bool], failed_before: Callable[[], bool]) -> bool:
    """Whether a check that has just failed, and not on the base, goes on that way.

    Five failures in a row are enough. A rarer fault needs more, and may never be shown.
    """
    failures = 1
    for tries in range(2, MOST_TRIES + 1):
        if failed_before():
            return False
        failures += fails_now()
        if comb(tries, failures) / comb(2 * tries, failures) <= _CHANCE:
            return True
        if 2 * (tries - failures) >= MOST_TRIES:
            break
    return False
