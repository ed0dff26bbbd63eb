from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.claims.judge import error_rate, judge, judge_all, plain
from harness.core.check import ClaimKind
from harness.scoring.text import score

FIRST = {"label": "first", "text": "one two", "prompt_tokens": 10, "memory": 100}
CRASH = {"failure": "crashed", "message": "boom"}

# A claim about a second outcome, an outcome that keeps it and one that breaks it.
CASES = {
    "answers": ({}, {"text": ""}, CRASH),
    "survives": ({}, CRASH | {"alive": True}, CRASH),
    "refuses": ({}, CRASH | {"alive": True}, {"text": "a cat"}),
    "same_text": ({"other": 0}, {"text": "one two"}, {"text": "one two "}),
    "different_text": ({"other": 0}, {"text": "three"}, {"text": "one two"}),
    "same_prompt_tokens": ({"other": 0}, {"prompt_tokens": 10}, {"prompt_tokens": 11}),
    "more_prompt_tokens": ({"other": 0, "value": 5}, {"prompt_tokens": 15}, {"prompt_tokens": 14}),
    "prompt_tokens": ({"value": 85}, {"prompt_tokens": 85}, {"prompt_tokens": 152}),
    "completion_tokens": ({"value": 3}, {"completion_tokens": 3}, {"completion_tokens": 4}),
    "min_completion_tokens": ({"value": 3}, {"completion_tokens": 3}, {"completion_tokens": 2}),
    "finish_reason": ({"value": "stop"}, {"finish_reason": "stop"}, {"finish_reason": "length"}),
    "text": ({"value": "a b", "trimmed": True}, {"text": " a b\ufffd"}, {"text": "a b c"}),
    "contains": ({"value": "Total"}, {"text": "TOTAL 4"}, {"text": "sum 4"}),
    "lacks": ({"value": "END"}, {"text": "go on"}, {"text": "go END on"}),
    "cer": (
        {"value": 0.25, "expected": "abcd", "strip": ["<.*?>"]},
        {"text": "<p>Abcx"},
        {"text": "abxx"},
    ),
    "copies": ({"value": 2, "passage": "row 1 "}, {"text": "row 1 row 2"}, {"text": "row 7 " * 3}),
    "memory": ({"other": 0, "value": 50}, {"memory": 150}, {"memory": 151}),
}


@pytest.mark.parametrize("kind", get_args(ClaimKind))
def test_every_kind_of_claim_can_hold_and_break(kind):
    fields, keeps, breaks = CASES[kind]
    claim = {"kind": kind, "of": 1, **fields}
    assert judge(claim, [FIRST, {"label": "second", **keeps}]) == ("pass", "")
    status, reason = judge(claim, [FIRST, {"label": "second", **breaks}])
    assert (status, reason.split()[0]) == ("fail", "second")


@pytest.mark.parametrize(("failure", "status"), [("unsupported", "skip"), ("unreachable", "error")])
def test_a_request_that_never_ran_is_neither_a_fault_nor_a_pass(failure, status):
    claims = [{"kind": "answers", "of": 0}, {"kind": "answers", "of": 1, "broken": True}]
    lost = {"label": "second", "failure": failure, "message": ""}
    assert judge_all(claims, [FIRST, lost])[0] == status


@settings(max_examples=60, database=None, deadline=None)
@given(*[st.text("abÉé \n\u2019'\u2014\u00adﬁ", max_size=12)] * 2)
def test_the_scripts_error_rate_is_the_scorers(text, reference):
    assert error_rate(plain(text), plain(reference)) == pytest.approx(score(text, reference).cer)
