"""A check that passes by itself but scores worse than before, as a failure with a claim."""

from harness.core.check import Check, Claim
from harness.core.settings import Thresholds
from harness.judge.scores import score
from harness.results.run import Change


def as_failure(check: Check, change: Change, thresholds: Thresholds) -> Check:
    """The claim holds for the earlier text, so a reproduction needs no baseline."""
    new, evidence = check.score, check.evidence
    if check.status not in ("pass", "skip") or new is None:
        return check
    old = score(change.before or "", evidence.expected)
    if new.loop and not old.repeats:
        claim = Claim(kind="no_loop", of=0)
    elif new.cer is not None and new.cer > (old.cer or 0.0) + thresholds.cer_jump:
        claim = Claim(kind="cer", of=0, value=round((old.cer or 0.0) + thresholds.cer_jump, 4))
    elif not new.length:
        claim = Claim(kind="not_empty", of=0)
    elif old.repeats:  # it loops earlier, and the earlier text would break any claim too
        return check.replace(status="fail", code="loop", reason=change.reason)
    else:
        claim = Claim(kind="finish_reason", of=0, value="stop")
    claims = (claim,) if evidence.exchanges else ()
    return check.replace(
        status="fail",
        code=claim.kind,
        reason=change.reason,
        evidence=evidence.replace(claims=claims),
    )
