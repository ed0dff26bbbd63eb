"""A fault among overlapping requests comes and goes with timing, so one run says little."""

from collections.abc import Callable
from math import comb

MOST_TRIES = 12
_CHANCE = 0.005  # that equal sides leave all of their failures on one of them


def is_one_sided(fails_here: Callable[[], bool], fails_there: Callable[[], bool]) -> bool:
    """Whether a check that has just failed here, and not there, goes on that way.

    Five failures in a row are enough. A rarer fault needs more, and may never be shown.
    """
    failures = 1
    for tries in range(2, MOST_TRIES + 1):
        if fails_there():
            return False
        failures += fails_here()
        if comb(tries, failures) / comb(2 * tries, failures) <= _CHANCE:
            return True
        if 2 * (tries - failures) >= MOST_TRIES:
            break
    return False
