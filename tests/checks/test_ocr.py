from functools import partial

import pytest

from harness.core.case import Case, TextRule
from harness.core.engine import RequestError
from harness.core.generation import Failure, Generation
from harness.core.settings import Thresholds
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
