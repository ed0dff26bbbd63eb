"""Searching for a failing example with Hypothesis, from a seed."""

import random
from collections.abc import Callable
from typing import TypeVar

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample
from hypothesis.strategies import SearchStrategy

from harness.core.files import cache_root

T = TypeVar("T")


class OutOfBudget(BaseException):
    """Ends the search. Hypothesis would take an `Exception` for a failing example."""


def shrunk_example(
    strategy: SearchStrategy[T], fails: Callable[[T], bool], seed: int, examples: int = 10**9
) -> T | None:
    """Call `fails` until it holds, then on simpler examples. None if the budget ends that."""
    # Hypothesis keeps tables of its own even with no database, by default in the cwd.
    set_hypothesis_home_dir(cache_root() / "hypothesis")
    settings = hypothesis.settings(
        database=None,
        deadline=None,
        derandomize=False,
        max_examples=examples,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        return hypothesis.find(strategy, fails, settings=settings, random=random.Random(seed))
    except (OutOfBudget, NoSuchExample):
        return None
