"""The one judgement. A run, `harness replay` and `reproduce.py` all get their status from here."""

from __future__ import annotations

from string import Template
from typing import Literal, NamedTuple

from harness.core.answer_text import first_line, sentence
from harness.judge.claims import contract, modes, reading, sameness, scripts, values  # noqa: F401
from harness.judge.claims.rule import RULES, Json, said
from harness.judge.loops.detect import detect_loop

__all__ = ["ONE", "SEVERAL", "Json", "Verdict", "judge", "judge_all"]

Judged = Literal["pass", "fail", "error", "skip"]
# The fields of a claim that point at one outcome, and at several.
ONE = ("other", "margin", "of")
SEVERAL = ("controls", "repeats", "tries")
_MUST_ANSWER = (
    *("answers", "same_text", "survives", "refuses"),
    *("same_distribution", "says_script", "thinks_script"),
)
_WORST_FIRST = ("fail", "error", "skip", "pass")
_UNANSWERED: dict[str, tuple[Judged, str]] = {
    "crashed": ("fail", "crashed"),
    "hung": ("fail", "hung"),
    "malformed": ("fail", "got a malformed answer"),
    "refused": ("skip", "was refused"),
    "unreachable": ("error", "did not reach the engine"),
}


class Verdict(NamedTuple):
    status: Judged
    reason: str
    claim: Json | None = None  # the one that decided
    code: str = ""
    severity: float | None = None


def judge_all(claims: list[Json], outcomes: list[Json]) -> Verdict:
    """The first of the worst verdicts."""
    nothing = Verdict("skip", "The check makes no claim about its answers", code="inconclusive")
    verdicts = (judge(claim, outcomes) for claim in claims)
    return min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.status), default=nothing)


def judge(claim: Json, outcomes: list[Json]) -> Verdict:
    bound = claim | {name: outcomes[claim[name]] for name in ONE if name in claim}
    for name in SEVERAL:
        bound[name] = [outcomes[index] for index in claim.get(name, ())]
    # The margin and further tries only help an engine, so their failure is no fault.
    if "failure" in bound.get("margin", ()):
        del bound["margin"]
    bound["tries"] = [outcome for outcome in bound["tries"] if "failure" not in outcome]
    for outcome in (bound.get("other", {}), bound["of"], *bound["controls"], *bound["repeats"]):
        if "failure" in outcome:
            return _unanswered(claim, outcome, is_subject=outcome is bound["of"])

    ruling = RULES[claim["kind"]](bound)
    if ruling.holds:
        return Verdict("pass", sentence(ruling.detail), claim)
    if ruling.holds is None:
        # An engine whose answers cannot be compared leaves the gate blind, so it is no mere skip.
        status: Judged = "error" if ruling.code == "varies" else "skip"
        return Verdict(status, sentence(ruling.detail), claim, ruling.code or "inconclusive")
    labels = {name: bound[name]["label"] for name in ONE if name in bound}
    reason = Template(claim.get("says") or "$detail").safe_substitute(ruling._asdict(), **labels)
    if "stage" in claim:
        reason = f"At the {claim['stage']} stage, {reason}"
    code = ruling.code or _symptom(bound) or claim["kind"]
    return Verdict("fail", sentence(reason), claim, code, ruling.severity)


def _unanswered(claim: Json, outcome: Json, *, is_subject: bool) -> Verdict:
    kind, message = outcome["failure"], first_line(outcome["message"])
    if kind == "unsupported":
        return Verdict("skip", message, claim, kind)
    if reference := outcome.get("reference"):
        reason = f"The reference, {reference}, gave no answer: {message}"
        return Verdict("error", reason, claim, "reference")
    status, verb = _UNANSWERED[kind]
    survived = outcome.get("alive") and kind in ("refused", "crashed", "malformed")
    if claim["kind"] in ("survives", "refuses") and survived:
        return Verdict("pass", sentence(f"{outcome['label']} gets an error: {message}"), claim)
    must_answer = claim["kind"] in _MUST_ANSWER
    if kind == "refused" and is_subject and must_answer and not claim.get("may_refuse"):
        status = "fail"
    reason = f"{outcome['label']} {verb}: {message}"
    if claim["kind"] == "answers" and claim.get("says") and status == "fail":
        reason = Template(claim["says"]).safe_substitute(detail=reason.rstrip("."))
    return Verdict(status, sentence(reason), claim, kind)


def _symptom(claim: Json) -> str:
    """An empty or looping answer is another failure than a wrong one, whatever the claim."""

    def symptom(outcome: Json) -> str:
        text = said(outcome)
        if not text.strip():
            return "empty"
        return "loop" if not claim.get("noise") and detect_loop(text)[0] else ""

    found = symptom(claim["of"])
    return "" if "other" in claim and symptom(claim["other"]) == found else found
