"""A check's evidence as processes to start."""

import itertools

from harness.core.cards import Card
from harness.core.check import Check, Evidence
from harness.judge.claims.probabilities import Observed
from harness.judge.evidence import claims_of, context_of
from harness.judge.judge import judge

# Indexes into the evidence's exchanges. Those of one step are in flight together.
Step = tuple[int, ...]


def processes(evidence: Evidence) -> list[list[Step]]:
    """The steps of each process, in the order of the processes' first exchanges."""
    exchanges = evidence.exchanges
    # A fresh answer may be the first of the very history that it is compared with.
    shared = {
        claim.other
        for claim in evidence.claims
        if claim.other is not None
        and any(
            later.replace(label="") == exchanges[claim.other].replace(label="")
            for later in exchanges[claim.other + 1 : claim.of]
        )
    }
    grouped: dict[object, list[int]] = {}
    for index, exchange in enumerate(exchanges):
        key = (
            index if index in shared else (exchange.engine, exchange.process, exchange.request.mode)
        )
        grouped.setdefault(key, []).append(index)
    return [
        [
            step
            for together, run in itertools.groupby(indexes, lambda i: exchanges[i].overlapped)
            for step in ([tuple(run)] if together else [(index,) for index in run])
        ]
        for indexes in grouped.values()
    ]


def shows_in_requests(check: Check, card: Card) -> bool:
    """False for a check that passed, and for a few of format 1, which state no claim that fails."""
    claims = claims_of(check.evidence)
    if any(isinstance(claim, Observed) for claim in claims):  # a trace is not stored
        return True
    return (
        judge(claims, context_of(check.engine, card, check.evidence.expected))[0].status == "fail"
    )
