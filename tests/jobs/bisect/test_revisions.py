"""Ranges of releases, and scores that are judged against the good end."""

import pytest

from harness.core import releases
from harness.core.cards import Card
from harness.core.check import Check, Evidence
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Generation
from harness.core.request import prompt
from harness.core.settings import Thresholds
from harness.engines.registry import find_setup
from harness.jobs.bisect.examine import Attempt
from harness.jobs.bisect.released import ReleaseRange
from harness.judge.scores import score
from harness.results.evidence import shows_in_requests

PAGE = "The harbour opens at six and closes at dusk."


@pytest.fixture(autouse=True)
def index(monkeypatch):
    versions = ("0.8", "0.9", "0.9.1", "0.10rc1", "0.10", "0.11")
    listed = [releases.Release(one, None, yanked=one == "0.9.1") for one in versions]
    monkeypatch.setattr(releases, "_listed", lambda index, package: listed)


def line_of(engine, good, bad, dependency=None):
    return ReleaseRange(find_setup(engine, "tiny-llava"), good, bad, dependency)


def test_releases_are_in_version_order_whichever_end_is_good():
    line = line_of("mlx-vlm", "v0.11", "0.8")
    assert [revision.name for revision in line.revisions] == ["0.8", "0.9", "0.10", "0.11"]
    with line.at(line.good) as setup:
        assert setup.engine == "mlx-vlm@0.11"


def test_a_dependency_moves_while_the_engine_is_held_still():
    line = line_of("mlx-vlm@0.4.1", "0.9.1", "0.10", "transformers")
    with line.at(line.good) as setup:
        assert (setup.engine, setup.pins) == ("mlx-vlm@0.4.1", {"transformers": "0.9.1"})


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (("mlx-vlm", "0.8", "0.12"), "The nearest are"),
        (("mlx-vlm", "0.8", "v0.8"), "are one release"),
        (("mlx-vlm@0.8", "0.8", "0.9"), "names one version"),
        (("mlx", "0.8", "0.9"), "--repo"),
        (("cmd:server {port}", "0.8", "0.9", "mlx"), "does not build the environment"),
    ],
)
def test_a_line_that_cannot_be_walked_is_refused(asked, words):
    with pytest.raises(UsageError, match=words):
        line_of(*asked)


def reading(text):
    exchange = Exchange(request=prompt("Read."), generation=Generation(text=text))
    evidence = Evidence(exchanges=(exchange,), expected=PAGE, actual=text)
    named = {"id": "ocr/page", "scenario": "ocr", "status": "pass", "reason": "Read."}
    return Check(**named, score=score(text, PAGE), evidence=evidence)


@pytest.mark.parametrize(
    ("text", "claim"),
    [(PAGE[:-1], None), (PAGE[:20], "cer"), (PAGE + " And so on and on." * 12, "no_loop")],
)
def test_a_score_that_the_gate_would_block_is_a_failure_that_can_be_replayed(text, claim):
    examined = Attempt({"ocr/page": reading(text)}).against([reading(PAGE)], Thresholds())
    check = examined.checks["ocr/page"]
    assert [one.kind for one in check.evidence.claims] == ([claim] if claim else [])
    assert (check.status == "fail") == shows_in_requests(check, Card()) == bool(claim)
