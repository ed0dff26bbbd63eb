import json
from functools import partial as claim

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.check import Evidence, StoredClaim
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Failure, Generation, Trace
from harness.core.request import prompt
from harness.jobs.reproduce import runner
from harness.judge.claims import (
    contract,
    probabilities,
    reading,
    sameness,
    scripts,
    soundness,
    tools,
)
from harness.judge.claims.claim import KINDS, Context
from harness.judge.evidence import claims_of, stored_claim
from harness.judge.judge import judge
from harness.judge.scores import score

CONTEXT = Context(strip=["<.*?>"], expected="abcd")


def answer(text="words", memory=None, **fields):
    generation = Generation(text=text, **fields)
    return Exchange(request=prompt("Go."), label="it", generation=generation, memory=memory)


def failed(kind="crashed", *, fatal=True):
    failure = Failure(kind=kind, message="boom", fatal=fatal)
    return Exchange(request=prompt("Go."), label="it", failure=failure)


def steps(logprob):
    best = {"text": "one", "logprob": logprob}
    return [{"chosen": best, "top": [best]}]


def traced(**values):
    return answer(trace=Trace(**values))


FIRST = answer("one two", 100, steps=steps(-0.5), prompt_tokens=10, finish_reason="stop")
STOP, CUT = answer(finish_reason="stop"), answer(finish_reason="length")
CALL, OTHER_CALL = (answer("", tool_calls=[{"name": name, "id": "1"}]) for name in "fg")
THREE = answer(completion_tokens=3)

# A claim that lacks only its exchange, an exchange that keeps it and one that breaks it.
CASES = [
    (claim(contract.Answers), answer(""), failed()),
    (claim(contract.Survives), failed(fatal=False), failed()),
    (claim(contract.Refuses), failed(fatal=False), answer("a cat")),
    (claim(contract.NotEmpty), answer("a"), answer(" ")),
    (claim(contract.PromptTokens, value=10), FIRST, answer(prompt_tokens=152)),
    (claim(contract.SamePromptTokens, other=FIRST), FIRST, answer(prompt_tokens=11)),
    (
        claim(contract.MorePromptTokens, other=FIRST, value=5),
        answer(prompt_tokens=15),
        answer(prompt_tokens=14),
    ),
    (claim(contract.MaxCompletionTokens, value=3), THREE, answer(completion_tokens=4)),
    (claim(contract.MinCompletionTokens, value=3), THREE, answer(completion_tokens=2)),
    (claim(contract.FinishReason, value="stop"), STOP, CUT),
    (claim(contract.SameFinishReason, other=FIRST), STOP, CUT),
    (
        claim(contract.CacheHit, field="cached_tokens", tries=[failed()]),
        answer(cached_tokens=5),
        answer(cached_tokens=0),
    ),
    (claim(contract.LevelMemory, other=FIRST, value=50), answer(memory=150), answer(memory=151)),
    (claim(sameness.SameText, other=FIRST), answer("one two"), answer("one two ")),
    (claim(sameness.SameText, other=FIRST), FIRST, answer("one two", reasoning="Hm.")),
    (claim(sameness.SameText, other=FIRST), FIRST, answer("one two", tool_calls=[{"name": "f"}])),
    (claim(sameness.SameText, other=FIRST, margin=failed()), FIRST, answer("three")),
    (claim(sameness.DifferentText, other=FIRST), answer("three"), answer("one two")),
    (claim(sameness.Repeatable, other=FIRST), answer("one too"), answer("two one")),
    (claim(reading.IsText, value="a b"), answer(" a b\ufffd"), answer("a b c")),
    (claim(reading.IsNotText, value="a b"), answer("a c"), answer(" a b")),
    (claim(reading.Contains, value="Total"), answer("TOTAL 4"), answer("sum 4")),
    (claim(reading.Lacks, value="END"), answer("go on"), answer("go END on")),
    (claim(reading.Names, value="RED"), answer("It is Red."), answer("It is centered.")),
    (claim(reading.AvoidsOpening, value="a b"), answer("a c"), answer("a b c")),
    (claim(reading.MaxErrorRate, value=0.25), answer("<p>Abcx"), answer("abxx")),
    (claim(reading.NoLoop), answer("so on"), answer("and so on, " * 30)),
    (
        claim(reading.MaxCopies, value=2, passage="row 1 "),
        answer("row 1 row 2"),
        answer("row 7 " * 3),
    ),
    (
        claim(reading.ObeysRule, rule="present", text="ferry", max_diffs=1),
        answer("the fery"),
        answer("the fry"),
    ),
    (claim(scripts.SaysScript, value="é\ufffd b"), answer("é b"), answer("\ufffd\ufffd b")),
    (
        claim(scripts.ThinksScript, value="<think>a</think>b"),
        answer("b", reasoning="a"),
        answer("", reasoning="a b"),
    ),
    (claim(soundness.Sound), CALL, answer("")),
    (claim(soundness.FitsSchema, schema={"type": "array"}), answer("[]"), answer("{}")),
    (claim(soundness.FitsGrammar, sentences=["a b"]), answer("a b"), answer("a")),
    (claim(tools.ReturnsTurn, calls=[("f", "{}")]), CALL, OTHER_CALL),
    (claim(tools.ObeysChoice, value=["f"]), CALL, OTHER_CALL),
    (claim(tools.SameCalls, other=CALL), CALL, OTHER_CALL),
    (claim(tools.StopsThinking, passage="z"), answer(reasoning="a"), answer(reasoning="a z")),
    (claim(tools.HasPrompt, counts=[2], other=FIRST), answer(prompt_tokens=12), FIRST),
    (claim(scripts.TokenIds, value=[4, 2], end=2), answer(token_ids=[4]), answer(token_ids=[2])),
    (
        claim(probabilities.SameDistribution, other=FIRST, value=1e-4),
        answer(steps=steps(-0.501)),
        answer(steps=steps(-0.8)),
    ),
    (
        claim(probabilities.SameValue, field="prompt_ids", value=[1, 2]),
        traced(prompt_ids=[1, 2]),
        traced(prompt_ids=[1, 1, 2]),
    ),
    (
        claim(
            probabilities.CloseValues, field="logits", places=[[0, 1]], value=[-0.693], limit=1e-4
        ),
        traced(logits=np.array([[3.0, 3.0]])),
        traced(logits=np.array([[3.0, 3.2]])),
    ),
    (
        claim(
            probabilities.CloseValues, field="pixels", places=[3], value=[1.0], limit=0.1, size=4
        ),
        traced(pixels=np.ones((2, 2))),
        traced(pixels=np.zeros((2, 2))),
    ),
]


def in_a_reproduction(stated):
    """Through the stored claim, and with the JSON of a worker in place of each record."""
    stored = stored_claim(stated, stated.exchanges).model_dump_json(exclude_defaults=True)
    replies = [one.model_dump(exclude_defaults=True) for one in stated.exchanges]
    for reply, one in zip(replies, stated.exchanges, strict=True):
        if one.generation:
            reply["generation"]["trace"] = vars(one.answer.trace)
    return runner.judged([json.loads(stored)], replies, CONTEXT)


def test_every_kind_of_claim_has_a_case():
    assert {stating.func.kind for stating, *_ in CASES} == set(KINDS)


@pytest.mark.parametrize(("stating", "keeps", "breaks"), CASES, ids=[c[0].func.kind for c in CASES])
def test_a_claim_holds_and_breaks_alike_in_a_run_and_in_a_reproduction(stating, keeps, breaks):
    for exchange, status in ((keeps, "pass"), (breaks, "fail")):
        found, _ = judge([stating(exchange)], CONTEXT)
        assert found.status == status
        assert in_a_reproduction(stating(exchange)) == found
    assert found.reason
    assert found.code


@pytest.mark.parametrize(("failure", "status"), [("unsupported", "skip"), ("unreachable", "error")])
def test_a_request_that_never_ran_is_neither_a_fault_nor_a_pass(failure, status):
    claims = [contract.Answers(FIRST), contract.Answers(failed(failure))]
    found, decisive = judge(claims, CONTEXT)
    assert (found.status, decisive) == (status, claims[1])


@pytest.mark.parametrize("stored", [{"kind": "rhymes", "of": 0}, {"kind": "same_text", "of": 0}])
def test_a_stored_claim_that_cannot_be_read_gets_a_message(stored):
    with pytest.raises(UsageError, match=r"cannot be read.*'(rhymes|other)'"):
        claims_of(Evidence(exchanges=[FIRST], claims=[StoredClaim(**stored)]))


@settings(max_examples=60, database=None, deadline=None)
@given(*[st.text("abÉé \n\u2019'\u2014\u00adﬁ", max_size=12)] * 2)
def test_the_judges_error_rate_is_the_scorers(text, reference):
    found, _ = judge([reading.MaxErrorRate(answer(text), -1)], Context(expected=reference))
    assert found.severity == pytest.approx(score(text, reference).cer)
