import random

import pytest

from harness.jobs.pull_request.races import is_one_sided


def blocked(now, before, runs=4000):
    """The share of runs that block, if the check fails with these chances."""
    dice = random.Random(0)
    sides = [lambda chance=chance: dice.random() < chance for chance in (now, before)]
    return sum(sides[0]() and not sides[1]() and is_one_sided(*sides) for _ in range(runs)) / runs


@pytest.mark.parametrize("chance", [0.05, 0.2, 0.35, 0.5, 0.8])
def test_a_race_that_the_base_has_too_hardly_ever_blocks(chance):
    assert blocked(chance, chance) <= 0.003


def test_a_new_fault_blocks_even_if_it_sometimes_hides():
    assert blocked(1, 0) == 1
    assert blocked(0.9, 0) > 0.85
