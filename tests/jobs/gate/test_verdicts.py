import pytest

from harness.core.check import Check, Evidence
from harness.core.errors import UsageError
from harness.core.score import Edits, Score
from harness.engines.registry import reference_defect
from harness.jobs.run.baselines import accept
from harness.jobs.run.gate import gate
from harness.jobs.run.store import load_run
from harness.results.run import Run


def check(name="ocr/page", status="pass", *, cer=None, engine="mlx", inputs="same", **score):
    errors = round((cer or 0) * 1000)
    edits = Edits(hits=1000 - errors, substitutions=errors, deletions=0, insertions=0)
    return Check(
        id=name,
        scenario=name.partition("/")[0],
        status=status,
        reason="Because.",
        engine=engine,
        model="m",
        inputs=inputs,
        score=None if cer is None else Score(length=1000, characters=edits, **score),
    )


def judged(new, old=None, **options):
    verdict = gate(Run(checks=new), old and Run(checks=old), **options).verdict
    return verdict.outcome, [change.kind for change in verdict.changes]


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        (["pass", "skip", "known"], "passed"),
        (["pass", "fail"], "failed"),
        (["pass", "error"], "not judged"),
        (["fail", "error"], "failed"),
        (["skip"], "not judged"),
        ([], "not judged"),
    ],
)
def test_without_a_baseline(statuses, outcome):
    assert judged([check(f"load/{i}", status) for i, status in enumerate(statuses)])[0] == outcome


def test_without_a_baseline_scores_are_not_gated():
    assert judged([check(cer=0.9, repeats=50, truncated=True)]) == ("passed", [])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (check(), check(status="fail"), ("failed", ["newly failing"])),
        (check(status="fail"), check(status="fail"), ("passed", ["still failing"])),
        (check(status="fail"), check(status="fail", inputs="other"), ("failed", ["newly failing"])),
        (check(status="known"), check(status="fail"), ("failed", ["newly failing"])),
        (check(status="fail"), check(), ("passed", ["fixed"])),
        (check(status="known"), check().replace(listed="Upstream."), ("passed", ["fixed"])),
        (check(cer=0.02), check(cer=0.05), ("passed", [])),
        (check(cer=0.02), check(cer=0.2), ("failed", ["worse"])),
        (check(cer=0.2), check(cer=0.02), ("passed", ["better"])),
        (check(cer=0.02), check(cer=0.02, repeats=4), ("failed", ["worse"])),
        (check(cer=0.02), check(cer=0.02, truncated=True), ("failed", ["worse"])),
        (check(cer=0.6, repeats=9), check(cer=0.9, repeats=20), ("passed", [])),
        (check(cer=0.02), check(cer=0.9, inputs="other"), ("not judged", ["not comparable"])),
        (check(engine="x@1", cer=0.0), check(engine="x@2", cer=0.5), ("failed", ["worse"])),
        (
            check(engine="x", status="fail"),
            check(status="fail"),
            ("failed", ["newly failing", "not comparable"]),
        ),
        (check(cer=0.3), check(cer=0.4), ("passed", [])),
    ],
)
def test_one_case_against_its_baseline(old, new, expected):
    assert judged([new], [old]) == expected


def test_two_engines_are_paired_when_the_user_compares_them():
    old, new = [check(engine="x", cer=0.0)], [check(engine="y", cer=0.5)]
    assert judged(new, old, across_engines=True) == ("failed", ["worse"])


def test_one_runaway_page_among_many_blocks_by_itself():
    old = [check(f"ocr/{i}", cer=0.05) for i in range(200)]
    assert judged([check("ocr/0", cer=0.9), *old[1:]], old) == ("failed", ["worse"])


def test_a_small_rise_on_every_page_is_drift_but_scatter_is_not():
    old = [check(f"ocr/{i}", cer=0.05) for i in range(30)]
    risen = [check(f"ocr/{i}", cer=0.07 + i % 3 / 100) for i in range(30)]
    scattered = [check(f"ocr/{i}", cer=0.02 + i % 3 * 0.03) for i in range(30)]
    assert judged(risen, old) == ("failed", ["drift"])
    assert judged(scattered, old) == ("passed", [])


def test_a_check_that_is_no_longer_made_is_named():
    old = [check("ocr/a"), check("ocr/b"), check("ocr/c"), check("swap/x")]
    assert judged([check("ocr/a"), check("ocr/b", "skip")], old) == (
        "not judged",
        ["newly skipped", "missing"],
    )


def test_accepting_some_scenarios_keeps_the_rest_of_the_baseline(tmp_path):
    path = tmp_path / "baseline.json"
    accept(Run(checks=[check("ocr/old", cer=0.1), check("swap/x", "fail")]), path)
    accept(Run(checks=[check("ocr/new", cer=0.2)]), path)
    kept = [(one.id, one.status, one.score and one.score.cer) for one in load_run(path).checks]
    assert kept == [("ocr/new", "pass", 0.2), ("swap/x", "fail", None)]


def test_accepting_some_checks_keeps_the_rest_of_their_scenario(tmp_path):
    path = tmp_path / "baseline.json"
    accept(Run(checks=[check("ocr/a", cer=0.1), check("ocr/b", cer=0.1)]), path)
    accept(Run(checks=[check("ocr/a", cer=0.2)], narrowed=True), path)
    kept = [(one.id, one.score.cer) for one in load_run(path).checks]
    assert kept == [("ocr/a", 0.2), ("ocr/b", 0.1)]


def test_a_run_with_an_error_is_no_baseline(tmp_path):
    with pytest.raises(UsageError, match="could not be made"):
        accept(Run(checks=[check(), check("ocr/b", "error")]), tmp_path / "baseline.json")


def test_a_references_defect_covers_no_other_stage_count_or_reference():
    def failing(stage, theirs=32):
        counts = Evidence(stage=stage, actual="16", expected=str(theirs))
        return check("crosscheck/one-tile", "fail").replace(evidence=counts)

    assert reference_defect("llama-cpp@0.3.38", failing("image tokens"))
    assert not reference_defect("llama-cpp", failing("image tokens", 48))
    assert not reference_defect("llama-cpp", failing("prompt"))
    assert not reference_defect("transformers", failing("image tokens"))
