import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.case import TextRule
from harness.judge.claims.rule import RULES
from harness.judge.judge import judge, judge_all
from harness.judge.scores import score


def steps(logprob):
    best = {"text": "one", "logprob": logprob}
    return {"steps": [{"chosen": best, "top": [best]}]}


FIRST = {
    **steps(-0.5),
    "label": "first",
    "text": "one two",
    "prompt_tokens": 10,
    "memory": 100,
    "finish_reason": "stop",
}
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
    "not_empty": ({}, {"text": "a"}, {"text": " "}),
    "same_finish_reason": ({"other": 0}, {"finish_reason": "stop"}, {"finish_reason": "length"}),
    "repeatable": ({"other": 0}, {"text": "one too"}, {"text": "two one"}),
    "no_loop": ({}, {"text": "so on"}, {"text": "and so on, " * 30}),
    "differs": ({"value": "a b"}, {"text": "a c"}, {"text": " a b"}),
    "avoids": ({"value": "a b"}, {"text": "a c"}, {"text": "a b c"}),
    "rule": (
        {"value": TextRule(id="r", kind="present", text="ferry", max_diffs=1).model_dump()},
        {"text": "the fery"},
        {"text": "the fry"},
    ),
    "same_distribution": ({"other": 0, "value": 1e-4}, steps(-0.501), steps(-0.8)),
    "cache_hit": ({"field": "cached_tokens"}, {"cached_tokens": 5}, {"cached_tokens": 0}),
    "says_script": ({"value": "é\ufffd b"}, {"text": "é b"}, {"text": "\ufffd\ufffd b"}),
    "thinks_script": (
        {"value": "<think>a</think>b"},
        {"reasoning": "a", "text": "b"},
        {"reasoning": "a b", "text": ""},
    ),
    "token_ids": ({"value": [4, 2], "end": 2}, {"token_ids": [4]}, {"token_ids": [2]}),
    "observed": (
        {"field": "prompt_ids", "value": [1, 2]},
        {"trace": {"prompt_ids": [1, 2]}},
        {"trace": {"prompt_ids": [1, 1, 2]}},
    ),
    "close": (
        {"field": "logits", "places": [[0, 1]], "value": [-0.693], "limit": 1e-4},
        {"trace": {"logits": np.array([[3.0, 3.0]])}},
        {"trace": {"logits": np.array([[3.0, 3.2]])}},
    ),
}


@pytest.mark.parametrize("kind", RULES)
def test_every_kind_of_claim_can_hold_and_break(kind):
    fields, keeps, breaks = CASES[kind]
    claim = {"kind": kind, "of": 1, **fields}
    second = {"label": "second", "text": "words"}
    assert judge(claim, [FIRST, second | keeps]).status == "pass"
    verdict = judge(claim, [FIRST, second | breaks])
    assert verdict.status == "fail"
    assert verdict.reason
    assert verdict.code


@pytest.mark.parametrize(("failure", "status"), [("unsupported", "skip"), ("unreachable", "error")])
def test_a_request_that_never_ran_is_neither_a_fault_nor_a_pass(failure, status):
    claims = [{"kind": "answers", "of": 0}, {"kind": "answers", "of": 1}]
    lost = {"label": "second", "failure": failure, "message": ""}
    assert judge_all(claims, [FIRST, lost])[0] == status


@settings(max_examples=60, database=None, deadline=None)
@given(*[st.text("abÉé \n\u2019'\u2014\u00adﬁ", max_size=12)] * 2)
def test_the_judges_error_rate_is_the_scorers(text, reference):
    claim = {"kind": "cer", "of": 0, "value": -1, "expected": reference}
    verdict = judge(claim, [{"label": "page", "text": text}])
    assert verdict.severity == pytest.approx(score(text, reference).cer)
