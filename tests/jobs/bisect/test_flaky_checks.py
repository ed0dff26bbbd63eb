"""Many bisects of a simulated check that fails at given rates."""

import random

import pytest

from harness.core.cards import Card
from harness.core.check import Check
from harness.core.engine import Setup
from harness.jobs.bisect import survey, trials
from harness.jobs.bisect.examine import Attempt, Question
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.bisect.search import begin, bisect
from harness.results.bisect import Revision


class Numbers(RevisionRange):
    setup, over, noun = Setup(engine="simulated", card=Card()), "numbers", "release"
    revisions = tuple(Revision(id=str(number), name=str(number)) for number in range(33))
    good, bad = revisions[0], revisions[-1]

    def at(self, revision):
        raise AssertionError("no engine is started")


def simulate(monkeypatch, seed, rates, tries=3):
    """`rates` has, for each check, how often it fails before the guilty revision and from it on."""
    chance = random.Random(seed)
    guilty = chance.randrange(1, 33)

    def examine(line, revision, question, only):
        checks = {}
        for name in [only] if only else rates:
            failed = chance.random() < rates[name][int(revision.id) >= guilty]
            status = "fail" if failed else "pass"
            checks[name] = Check(id=name, scenario="s", status=status, reason="Simulated.")
        return Attempt(checks, tuple(rates))

    monkeypatch.setattr(trials, "examine", examine)
    monkeypatch.setattr(survey, "examine", examine)
    question = Question((), tries=tries)
    result = bisect(Numbers(), question, begin(Numbers(), question))
    return result, [change.after.revision.id for change in result.transitions] == [str(guilty)]


def test_a_steady_check_costs_a_logarithm_and_the_retests(monkeypatch):
    result, right = simulate(monkeypatch, 0, {"s/a": (0, 1)})
    assert right
    assert sum(len(trial.attempts) for trial in result.trials) == 2 * 3 + 5 + 2 * 2


@pytest.mark.parametrize(("rates", "tries"), [((0, 0.5), 6), ((0.1, 1), 3), ((0.05, 0.8), 3)])
def test_a_flaky_check_still_leads_to_the_right_revision(monkeypatch, rates, tries):
    results = [simulate(monkeypatch, seed, {"s/a": rates}, tries) for seed in range(10)]
    assert sum(right for _, right in results) >= 9


def test_a_steady_check_is_preferred_to_a_flaky_one(monkeypatch):
    rates = {"s/noisy": (0.3, 0.3), "s/real": (0, 1)}
    assert all(simulate(monkeypatch, seed, rates)[1] for seed in range(8))


def test_noise_that_is_equal_at_both_ends_blames_nothing(monkeypatch):
    results = [simulate(monkeypatch, seed, {"s/a": (0.4, 0.4)})[0] for seed in range(8)]
    assert not any(result.transitions for result in results)
    assert any("too flaky to follow" in result.headline for result in results)
