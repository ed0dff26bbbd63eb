"""`1/claims.jsonl` has failed checks that release 0.1.0 wrote, with each kind of its claims."""

from pathlib import Path

import numpy as np
import pytest

from harness.core.check import Check
from harness.core.generation import Trace
from harness.jobs.reproduce import runner
from harness.judge.claims.claim import Context
from harness.judge.evidence import claims_of
from harness.judge.judge import judge

LINES = (Path(__file__).parent / "1/claims.jsonl").read_text(encoding="utf-8").splitlines()
# What the engine showed, which no file holds.
TRACE = {"prompt_ids": [1, 1, 2], "logits": np.array([[3, 3.2]])}


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split('"')[3])
def test_a_stored_claim_is_judged_as_it_was(line):
    check = Check.model_validate_json(line)
    assert check.model_dump_json(exclude_defaults=True) == line
    evidence, context = check.evidence, Context(check.engine, expected=check.evidence.expected)
    traced = [
        one.replace(generation=one.generation and one.answer.replace(trace=Trace(**TRACE)))
        for one in evidence.exchanges
    ]
    found, _ = judge(claims_of(evidence.replace(exchanges=traced)), context)
    assert (found.status, found.code) == (check.status, check.code)
    assert found.severity == pytest.approx(check.severity)
    if not evidence.tables:  # a cross-check words its own reason
        assert found.reason.rstrip(".") + "." == check.reason

    replies = [one.model_dump(exclude_defaults=True) for one in evidence.exchanges]
    for reply in replies:
        reply.get("generation", {})["trace"] = TRACE
    claims = [claim.model_dump(exclude_defaults=True) for claim in evidence.claims]
    assert runner.judged(claims, replies, context) == found
