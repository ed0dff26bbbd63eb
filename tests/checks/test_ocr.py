from functools import partial

import PIL.Image
import pytest

from harness import to_frame
from harness.cases.images import png
from harness.checks import load
from harness.checks.scenario import Subject
from harness.core.case import Case, TextRule
from harness.core.engine import RequestError
from harness.core.generation import Failure, Generation
from harness.core.settings import Thresholds
from harness.jobs.run.store import new_run
from tests.pairs import bundled, check, checks, driver, scripted

PAGE = "The ferry leaves at nine and returns before dark."
LOOP = PAGE + " It is late again." * 20
CASE = Case(name="page", reference=PAGE)
ocr = partial(check, "ocr")


def saying(text, name="scripted", prompt_tokens=None, **card):
    answer = Generation(text=text, finish_reason="stop", prompt_tokens=prompt_tokens)
    return scripted(lambda _: answer, name, **card)


def test_a_good_page_is_scored_after_stripping_and_costs_the_reference_nothing():
    reference = saying(PAGE, "other")
    found = ocr(CASE, saying(f"<loc_1>{PAGE}", strip=(r"<loc_\d+>",)), reference)
    assert (found.status, found.score.cer, reference.asked) == ("pass", 0, [])


def test_a_loop_that_the_reference_avoids_is_the_engines():
    found = ocr(CASE, saying(LOOP), saying(PAGE, "other"))
    assert found.status == "fail"
    assert '20 copies of "It is late again."' in found.reason
    assert (found.code, [claim.kind for claim in found.evidence.claims]) == ("loop", ["no_loop"])


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (None, "only a baseline can gate it"),
        (saying(LOOP, "other"), "the model's doing"),
        (saying(PAGE, "other", prompt_tokens=152), "another prompt (152 tokens, not 85)"),
    ],
)
def test_any_other_loop_is_shown_and_left_to_the_baseline(reference, words):
    found = ocr(CASE, saying(LOOP, prompt_tokens=85), reference)
    assert found.status == ("pass" if words == "the model's doing" else "skip")
    assert words in found.reason
    assert found.score.repeats >= 19


def test_a_loop_is_found_with_no_reference_text():
    found = ocr(Case(name="page"), saying(LOOP), saying(PAGE, "other"))
    assert (found.status, found.score.cer) == ("fail", None)


def test_max_cer_fails_a_page_unless_the_reference_reads_it_as_badly():
    limit, half = Thresholds(max_cer=0.1), PAGE[:30]
    assert ocr(CASE, saying(half)).status == "pass"
    assert "the limit is 0.1" in ocr(CASE, saying(half), thresholds=limit).reason
    assert ocr(CASE, saying(half), thresholds=limit).status == "fail"
    assert ocr(CASE, saying(half), saying(half, "other"), thresholds=limit).status == "pass"
    assert ocr(CASE, saying(""), saying(half, "other"), thresholds=limit).status == "fail"


def test_the_cards_limit_holds_only_on_the_bundled_readable_pages():
    cases = (bundled("clean"), bundled("dense"), CASE)
    statuses = [ocr(case, saying("nothing", max_cer=0.1)).status for case in cases]
    assert statuses == ["fail", "skip", "skip"]


def test_an_empty_answer_fails_where_the_reference_reads_the_page():
    assert ocr(CASE, saying(""), saying(PAGE, "other")).status == "fail"


@pytest.mark.parametrize(
    ("text", "code"),
    [("", "empty"), (f"{PAGE}<|im_end|>", "special-token"), (PAGE.replace(" ", "Ġ"), "undecoded")],
)
def test_a_broken_answer_fails_unless_the_reference_breaks_it_alike(text, code):
    found = ocr(CASE, saying(text))
    assert (found.status, found.code) == ("fail", code)
    assert ocr(CASE, saying(text), saying("<pad>" if not text else "", "other")).status == "fail"
    assert ocr(CASE, saying(text), saying(text, "other")).status == "pass"


def test_only_a_blank_page_may_get_an_empty_answer():
    blank = png(PIL.Image.effect_noise((200, 200), 5))
    assert ocr(Case(name="page", images=(blank,)), saying("")).status == "pass"
    assert ocr(Case(name="page", reference=""), saying("")).status == "pass"
    assert ocr(bundled("clean").replace(reference=None), saying("")).status == "fail"


def test_thinking_to_the_limit_fails_unless_the_harness_set_that_limit():
    def thinking(count):
        cut = Generation(text="", reasoning="Hm", finish_reason="length", completion_tokens=count)
        return scripted(lambda _: cut)

    assert ocr(CASE, thinking(2200)).status == ocr(Case(name="p"), thinking(3072)).status == "skip"
    assert ocr(CASE, thinking(50)).status == "fail"
    assert ocr(CASE.replace(max_tokens=99), thinking(2147)).status == "fail"


def test_any_accepted_answer_is_right_and_its_scores_reach_the_frame():
    found = ocr(Case(name="page", reference="03/03", alternatives=("3 March",)), saying("3 march"))
    assert (found.status, found.evidence.expected) == ("pass", "3 March")
    row = to_frame(new_run(()).replace(checks=(found,))).iloc[0]
    assert (row.cer, row.anls, row.exact) == (0, 1, 1)


def test_a_first_call_must_be_sound_too():
    planned = dict(load.plan(Subject(saying("Code 7<end_of_turn>"))))
    assert planned["answers"]().code == "special-token"


def test_truncation_is_in_the_score_and_a_new_reference_text_changes_the_inputs():
    cut = partial(scripted, lambda _: Generation(text=PAGE, finish_reason="length"))
    found = ocr(CASE.replace(max_tokens=9), cut())
    assert found.score.truncated
    assert found.inputs == ocr(CASE.replace(max_tokens=9), cut()).inputs
    assert found.inputs != ocr(CASE.replace(max_tokens=9, reference="Other."), cut()).inputs


def test_each_rule_is_a_check_and_all_share_one_request():
    rules = (
        TextRule(id="has", kind="present", text="ferry"),
        TextRule(id="lacks", kind="absent", text="nine"),
        TextRule(id="table", kind="unsupported", text="table"),
    )
    engine = saying(PAGE)
    found = checks("ocr", Case(name="page", rules=rules), engine)
    assert [(one.id, one.status) for one in found[1:]] == [
        ("ocr/page/has", "pass"),
        ("ocr/page/lacks", "fail"),
        ("ocr/page/table", "skip"),
    ]
    assert len(engine.asked) == 1


def test_a_crash_is_a_failure_and_is_not_scored():
    def crash(request):
        raise RequestError(Failure(kind="crashed", message="boom"))

    found = ocr(CASE, scripted(crash))
    assert (found.status, found.score) == ("fail", None)


def test_a_twins_noise_raises_no_alarm():
    found = ocr(bundled("clean", max_tokens=16), driver(), thresholds=Thresholds(max_cer=0.1))
    assert (found.status, found.score) == ("pass", None)
