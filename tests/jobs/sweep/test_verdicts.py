"""A page that loops, and penalties that end the loop only by losing text, as one user met them."""

import pytest

from harness.core.case import Case
from harness.core.generation import Generation
from harness.jobs.sweep.execute import SweepPlan, run_sweep
from harness.jobs.sweep.parameters import make_grid
from harness.jobs.sweep.verdicts import judge_output
from tests.pairs import bundled, scripted

PROSE = " ".join(bundled("dense").reference.split())
START, REST = PROSE[:499] + "\n", PROSE[790:]
PASSAGE = f"THE LOWER FIELD\n{PROSE[500:786]}\n"
PAGE = (START + PASSAGE + REST)[:1603]
HEALTHY = bundled("clean").reference


def looping(copies):
    return Generation(text=START + PASSAGE * copies, finish_reason="length")


REPORTED = {
    1.0: looping(100),
    1.05: looping(54),
    1.1: looping(54),
    1.5: looping(80),
    2.0: PAGE[:660],
    5.0: PAGE[:1085],
    10.0: PAGE[:1085],
}


def sweep(page, healthy=None, reference=PAGE):
    def answer(request):
        answers = page if request.messages[0].parts == ("page",) else healthy
        return answers.get(request.sampling.repetition_penalty, "Something else.")

    cases = [Case(name="page", prompt="page", reference=reference)]
    cases += [Case(name="healthy", prompt="healthy", reference=HEALTHY)] if healthy else []
    grid = make_grid(["repetition_penalty"], [",".join(map(str, page))])
    return run_sweep([scripted(answer)], SweepPlan(grid, cases)).engines[0]


def test_weak_penalties_loop_and_strong_ones_are_false_cures_so_none_is_recommended():
    swept = sweep(REPORTED)
    assert [(s.verdict, s.false_cure) for s in swept.settings] == (
        [("loops", False)] * 4 + [("truncated", True)] * 3
    )
    assert [s.repeats.mean for s in swept.settings] == [99, 53, 53, 79, 0, 0, 0]
    assert swept.recommendation.values is None
    assert "(a false cure) at 2, 5, 10" in swept.recommendation.reason
    assert swept.effects[0].outcome == "too weak"


def test_the_mildest_true_cure_is_recommended_with_its_cost():
    page = {1.0: looping(9), 1.1: looping(9), 1.2: PAGE[:-5], 1.3: PAGE, 2.0: PAGE[:660]}
    healthy = dict.fromkeys(page, HEALTHY[:-3]) | {1.0: HEALTHY}
    recommendation = sweep(page, healthy).recommendation
    assert recommendation.values == {"repetition_penalty": 1.2}
    assert 0 < recommendation.healthy_cost < 0.02


def test_a_cure_that_spoils_a_healthy_page_is_not_recommended():
    swept = sweep({1.0: looping(9), 1.5: PAGE}, {1.0: HEALTHY, 1.5: HEALTHY[::-1]})
    assert swept.settings[1].verdict == "garbled"
    assert swept.recommendation.values is None


def test_no_penalty_is_recommended_where_none_is_needed():
    assert sweep({1.0: PAGE, 1.1: PAGE}).recommendation.values == {"repetition_penalty": 1.0}


def test_with_no_reference_text_the_control_shows_what_is_lost():
    swept = sweep({1.0: looping(9), 2.0: PAGE[:660], 3.0: PAGE}, reference=None)
    assert [setting.false_cure for setting in swept.settings] == [False, True, False]
    assert "no reference text" in swept.recommendation.reason


@pytest.mark.parametrize(
    ("text", "finish", "verdict", "false_cure"),
    [
        (PAGE.upper(), "stop", "clean", False),
        (PAGE[:700], "length", "truncated", False),
        (PAGE[:400] + PAGE[:400:-1], "stop", "garbled", True),
        (PAGE[:100] + PAGE[:900:-1], "length", "garbled", True),
        ("", "stop", "truncated", True),
    ],
    ids=["whole", "token limit", "gibberish", "gibberish to the limit", "empty"],
)
def test_what_ends_a_loop_is_judged_by_the_text_that_it_keeps(text, finish, verdict, false_cure):
    control = judge_output("page", looping(9).text, "length", PAGE)
    output = judge_output("page", text, finish, PAGE, control)
    assert (output.verdict, output.false_cure) == (verdict, false_cure)


def test_a_broken_answer_is_not_clean():
    answers = {
        1.0: Generation(text=HEALTHY, reasoning="Wait, let me read the number again. " * 12),
        1.1: Generation(text=HEALTHY + "<eos>"),
        1.2: Generation(text=HEALTHY),
    }
    engine = scripted(
        lambda request: answers.get(request.sampling.repetition_penalty, answers[1.2])
    )
    plan = SweepPlan(
        make_grid(["repetition_penalty"], ["1.1,1.2"]), [Case(name="a", reference=HEALTHY)]
    )
    [swept] = run_sweep([engine], plan).engines
    assert [setting.verdict for setting in swept.settings] == ["loops", "garbled", "clean"]
