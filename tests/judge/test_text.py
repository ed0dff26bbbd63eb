import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from harness.core.answer_text import normalise
from harness.core.case import TextRule
from harness.core.generation import Exchange, Generation
from harness.core.request import prompt
from harness.judge.claims.claim import Context
from harness.judge.drift import interval
from harness.judge.judge import judge, load_claim
from harness.judge.scores import align, combined, score

TEXT = st.text(max_size=40) | st.text("abAB \n", max_size=40)
quick = settings(max_examples=60, deadline=None)


def test_rates_match_a_count_by_eye():
    result = score("the bat sat down", "the cat sat")
    assert (result.cer, result.wer) == (6 / 11, 2 / 3)


def test_layout_typography_and_case_are_not_errors():
    assert score("IT\u2019S  a\n\ufb01ne\u00a0day \u2014 ", "It's a fine day -").cer == 0
    assert score("one\ntwo", "one too").wer == 0.5
    assert score("Ab", "ab", keep_case=True).cer == 0.5


def test_empty_texts_and_missing_references():
    assert score("", "abc").cer == 1
    assert score("abc", "").cer == 3
    assert score("", "").wer == 0
    assert score("abc", None).cer is None


def test_many_cases_weigh_by_length():
    assert combined([score("x", "a"), score("b" * 9, "b" * 9), score("c", None)]).cer == 0.1


@quick
@given(TEXT, TEXT)
def test_errors_are_the_edit_distance_of_the_normalised_texts(hypothesis, reference):
    result, wanted, got = score(hypothesis, reference), normalise(reference), normalise(hypothesis)
    assert result.characters.errors == Levenshtein.distance(wanted, got)
    assert result.characters.reference_length == len(wanted)
    assert result.words.errors == Levenshtein.distance(wanted.split(), got.split())


@quick
@given(TEXT, TEXT)
def test_an_alignment_holds_both_texts_and_the_scored_errors(hypothesis, reference):
    spans = align(reference, hypothesis)
    assert "".join(span.reference for span in spans) == normalise(reference, keep_case=True)
    assert "".join(span.hypothesis for span in spans) == normalise(hypothesis, keep_case=True)
    wrong = [max(len(s.reference), len(s.hypothesis)) for s in spans if s.kind != "correct"]
    assert sum(wrong) == score(hypothesis, reference).characters.errors


@pytest.mark.parametrize(
    ("fields", "holds", "reason"),
    [
        ({"kind": "present", "text": "Old Mill"}, True, "is in"),
        ({"kind": "present", "text": "old mill"}, False, "is not in"),
        ({"kind": "present", "text": "old mill", "case_sensitive": False}, True, "is in"),
        ({"kind": "present", "text": "Olde Mil l", "max_diffs": 2}, True, "is in"),
        ({"kind": "absent", "text": "Page 7"}, False, "should not be"),
        ({"kind": "absent", "text": "Page 7", "first_n": 12}, True, "first 12"),
        ({"kind": "absent", "text": "Page 7", "last_n": 6}, False, "last 6"),
        ({"kind": "order", "text": "Mill", "then": "river"}, True, "before"),
        ({"kind": "order", "text": "river", "then": "Mill"}, False, "after"),
        ({"kind": "order", "text": "river", "then": "sea"}, False, "'sea' is not"),
    ],
)
def test_rules(fields, holds, reason):
    verdict, sentence = check_rule(
        TextRule(id="r", **fields), "The **Old**\nMill by the river. Page 7"
    )
    assert verdict is holds
    assert reason in sentence


def check_rule(rule, text):
    # As a file holds it.
    page = Exchange(request=prompt("Read."), generation=Generation(text=text))
    claim = load_claim({"kind": "rule", "of": 0, "value": rule.model_dump()}, [page])
    verdict, _ = judge([claim], Context())
    return verdict.status == "pass", verdict.reason


@quick
@given(st.text("abc", min_size=1, max_size=6), st.text("abc", max_size=10), st.integers(0, 3))
def test_a_rule_allows_exactly_its_number_of_edits(passage, text, allowed):
    ends = range(len(text) + 1)
    fewest = min(Levenshtein.distance(passage, text[a:b]) for a in ends for b in ends)
    rule = TextRule(id="r", kind="present", text=passage, max_diffs=allowed)
    assert check_rule(rule, text)[0] == (fewest <= allowed)


def test_an_interval_tells_drift_from_noise():
    noise = [0.02, -0.02, 0.01, -0.01] * 10
    _, low, high = interval(noise)
    assert low < 0 < high
    assert high == pytest.approx(1.96 * 0.0158 / math.sqrt(40), rel=0.15)
    assert interval([delta + 0.01 for delta in noise])[1] > 0
    assert interval([0.5]) == (0.5, -math.inf, math.inf)


@settings(max_examples=5, deadline=None)
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_an_interval_holds_its_mean_whatever_the_order(deltas):
    mean, low, high = interval(deltas)
    assert low <= mean <= high
    assert interval(deltas[::-1]) == (mean, low, high)
