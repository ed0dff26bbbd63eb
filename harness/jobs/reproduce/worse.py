"""A check that passes by itself but scores worse than before, as a failure with a claim."""

from collections.abc import Callable
from functools import partial

from harness.core.check import Check
from harness.core.generation import Exchange
from harness.core.settings import Thresholds
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import FinishReason, NotEmpty
from harness.judge.claims.reading import MaxErrorRate, NoLoop
from harness.judge.evidence import stored_claim
from harness.judge.scores import score
from harness.results.run import Change


def as_failure(check: Check, change: Change, thresholds: Thresholds) -> Check:
    """The claim holds for the earlier text, so a reproduction needs no baseline."""
    new, evidence = check.score, check.evidence
    if check.status not in ("pass", "skip") or new is None:
        return check
    old = score(change.before or "", evidence.expected)
    claim: Callable[[Exchange], Claim]
    if new.loop and not old.repeats:
        code, claim = NoLoop.kind, NoLoop
    elif new.cer is not None and new.cer > (bar := (old.cer or 0.0) + thresholds.cer_jump):
        code, claim = MaxErrorRate.kind, partial(MaxErrorRate, value=round(bar, 4))
    elif not new.length:
        code, claim = NotEmpty.kind, NotEmpty
    elif old.repeats:  # it loops earlier, and the earlier text would break any claim too
        return check.replace(status="fail", code="loop", reason=change.reason)
    else:
        code, claim = FinishReason.kind, partial(FinishReason, value="stop")
    claims = [stored_claim(claim(first), [first]) for first in evidence.exchanges[:1]]
    return check.replace(
        status="fail",
        code=code,
        reason=change.reason,
        evidence=evidence.replace(claims=claims),
    )
