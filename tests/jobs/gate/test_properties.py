"""Whatever a run and its baseline hold, making a check worse or removing it cannot help."""

from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.check import Check
from harness.core.score import Edits, Score
from harness.jobs.run.gate import gate
from harness.results.run import Run

CODES = {
    "pass": [""],
    "skip": ["inconclusive", "unsupported", "refused", "usage"],
    "error": ["unreachable", "harness"],
    "fail": ["same_text", "crashed", "loop", "empty"],
}


def scored(errors):
    edits = Edits(hits=100 - errors, substitutions=errors, deletions=0, insertions=0)
    return Score(length=100, characters=edits)


@st.composite
def outcomes(draw, statuses=("pass", "pass", "pass", "skip", "fail", "error")):
    status = draw(st.sampled_from(statuses))
    return {
        "status": status,
        "code": draw(st.sampled_from(CODES[status])),
        "severity": draw(st.sampled_from([0.1, 0.5])) if status == "fail" else None,
        "score": draw(st.none() | st.integers(0, 40).map(scored)) if status == "pass" else None,
    }


def worsenings(check):
    """None stands for the check's removal."""
    ways = [st.none(), outcomes(["error"]).map(lambda outcome: check.replace(**outcome))]
    if check.status == "fail":
        codes = st.sampled_from([code for code in CODES["fail"] if code != check.code])
        ways += [st.just(check.replace(severity=2.0)), codes.map(lambda c: check.replace(code=c))]
    else:
        worse = ["fail", "skip"] if check.status == "pass" else ["fail"]
        ways.append(outcomes(worse).map(lambda outcome: check.replace(**outcome)))
    if check.score:
        ways.append(st.just(check.replace(score=scored(90))))
    return st.one_of(ways)


def run_of(checks):
    return Run(checks=[check for check in checks if check], whole=True)


@settings(max_examples=1500, deadline=None, database=None)
@given(st.lists(outcomes(["pass", "pass", "skip", "fail"]), min_size=1, max_size=4), st.data())
def test_a_worse_run_is_never_greener(accepted, data):
    old = [
        Check(id=f"ocr/{n}", scenario="ocr", reason="Because.", engine="e", model="m", **outcome)
        for n, outcome in enumerate(accepted)
    ]
    # Mostly what the baseline has, or hardly any run would be green.
    new = [check.replace(**data.draw(st.just({}) | st.just({}) | outcomes())) for check in old]
    place = data.draw(st.integers(0, len(new) - 1))
    worse = [*new[:place], data.draw(worsenings(new[place])), *new[place + 1 :]]
    before, after = (gate(run_of(checks), run_of(old)).verdict for checks in (new, worse))

    if after.outcome == "passed":
        was, now = old[place], worse[place]
        # Only a return to what the baseline accepts can stay green, or become so.
        assert now is not None
        assert now.status in (was.status, "pass") or (was.status, now.status) == ("fail", "skip")
        if now.status == "fail":
            assert (now.code, now.severity <= was.severity) == (was.code, True)
        stated = any(change.check == now.id for change in after.changes)
        assert stated or now.status == was.status == "skip"
        assert before.outcome == "passed" or new[place].status in ("error", "fail", "skip")
