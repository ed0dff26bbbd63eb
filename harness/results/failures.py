"""Whether a failure is still the one that a baseline accepted."""

from harness.core.check import Check
from harness.core.generation import Exchange
from harness.judge.loops.detect import find_loop

NO_ANSWER = ("crashed", "hung", "malformed", "refused")
UNREADABLE = ("loop", "empty", "unreadable")
# Severities are distances and rates, which vary a little from run to run.
SEVERITY_FACTOR, SEVERITY_SLACK = 1.25, 0.05


def how_it_changed(check: Check, before: Check) -> str | None:
    """None if `check` is the same failure as `before`, and no worse."""
    same_stage = check.evidence.stage == before.evidence.stage
    if (known := before.evidence.later_stages) is not None:
        same_stage &= set(check.evidence.later_stages or ()) <= set(known)
    same_code = not before.code or check.code == before.code
    unrecorded = not before.code and check.reason == before.reason
    if not (same_code and same_stage and (unrecorded or symptom(check) == symptom(before))):
        return "in another way"
    if check.severity is None or before.severity is None:
        return None
    # Written so that a severity which is not a number counts as worse.
    if check.severity <= abs(before.severity) * SEVERITY_FACTOR + SEVERITY_SLACK:
        return None
    return f"less badly ({before.severity:.3g}, and now {check.severity:.3g})"


def symptom(check: Check) -> str:
    """What a user would see: one of `NO_ANSWER`, "loop", "empty" or "wrong answer"."""
    if stored := check.evidence.facts.get("symptom"):
        return stored
    if check.code in (*NO_ANSWER, "loop", "empty"):
        return check.code
    if (exchange := culprit(check)) is None:
        return "wrong answer"
    if exchange.failure:
        return exchange.failure.kind
    if not exchange.text.strip():
        return "empty"
    return "loop" if find_loop(exchange.text, check.evidence.expected) else "wrong answer"


def culprit(check: Check) -> Exchange | None:
    """The exchange that went wrong."""
    exchanges, focus = check.evidence.exchanges, check.evidence.focus
    return exchanges[focus] if focus is not None and focus < len(exchanges) else None
