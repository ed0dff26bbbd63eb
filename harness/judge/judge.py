"""The one judgement. A run, `harness replay` and `reproduce.py` all get their status from here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from string import Template
from typing import TYPE_CHECKING, Literal

from harness.core.plain import Json
from harness.core.text import first_line, sentence

# Importing a module of claims makes their kinds known.
from harness.judge.claims import (  # noqa: F401
    contract,
    probabilities,
    reading,
    sameness,
    scripts,
    soundness,
    tools,
)
from harness.judge.claims.claim import KINDS, ROLES, Claim, Context, Judgement, Pair, said
from harness.judge.loops.detect import find_loop

if TYPE_CHECKING:
    from harness.core.generation import Exchange, Failure

_WORST_FIRST = ("fail", "error", "skip", "pass")
_UNANSWERED: dict[str, tuple[Literal["fail", "skip", "error"], str]] = {
    "crashed": ("fail", "crashed"),
    "hung": ("fail", "hung"),
    "malformed": ("fail", "got a malformed answer"),
    "refused": ("skip", "was refused"),
    "unreachable": ("error", "did not reach the engine"),
}


def judge(claims: Sequence[Claim], context: Context) -> tuple[Judgement, Claim | None]:
    """The first of the worst judgements, and the claim that got it."""
    if not claims:
        return Judgement("skip", "The check makes no claim about its answers", "inconclusive"), None
    judged = ((_judge_one(claim, context), claim) for claim in claims)
    worst, claim = min(judged, key=lambda pair: _WORST_FIRST.index(pair[0].status))
    return worst._replace(reason=sentence(worst.reason)), claim


def load_claim(stored: Json, exchanges: Sequence[Exchange]) -> Claim:
    """From the JSON of a `StoredClaim`, which has indexes in place of exchanges."""
    kind, values = KINDS[stored["kind"]], {**stored, **stored.get("details", {})}
    if kind is reading.ObeysRule and "value" in values:  # older files hold the dataset's record
        values |= {**values["value"], "rule": values["value"]["kind"]}
    for name in values.keys() & ROLES:
        at = values[name]
        values[name] = exchanges[at] if isinstance(at, int) else [exchanges[i] for i in at]
    return kind(**{one.name: values[one.name] for one in fields(kind) if one.name in values})


def _judge_one(claim: Claim, context: Context) -> Judgement:
    # The margin and further tries only help an engine, so their failure is no fault.
    if tries := getattr(claim, "tries", ()):
        answered: Json = {"tries": [one for one in tries if not one.failure]}
        claim = replace(claim, **answered)
    for exchange in claim.exchanges:
        if exchange.failure and exchange is not getattr(claim, "margin", None):
            return _unanswered(claim, exchange, exchange.failure, context)

    found = claim.test(context)
    if found.status == "skip":
        return found._replace(code=found.code or "inconclusive")
    if found.status != "fail":
        return found
    labels = claim.roles(lambda exchange: exchange.label)
    reason = Template(claim.says or "$detail").safe_substitute(
        labels, detail=found.reason, got=found.got, wanted=found.wanted
    )
    return found._replace(
        reason=f"At the {claim.stage} stage, {reason}" if claim.stage else reason,
        code=found.code or _symptom(claim, context) or claim.kind,
    )


def _unanswered(claim: Claim, exchange: Exchange, failure: Failure, context: Context) -> Judgement:
    kind, message = failure.kind, first_line(failure.message)
    if kind == "unsupported":
        if exchange.request.is_pasted and exchange.engine == context.engine:
            advice = "Send it to a server of its own kind, or take that out of it"
            return Judgement("error", f"The pasted request was not sent. {message}. {advice}", kind)
        return Judgement("skip", message, kind)
    if exchange.engine != context.engine:
        reason = f"The reference, {exchange.engine}, gave no answer: {message}"
        return Judgement("error", reason, "reference")
    survived = not failure.fatal and kind in ("refused", "crashed", "malformed")
    if isinstance(claim, contract.Survives) and survived:
        return Judgement("pass", f"{exchange.label} gets an error: {message}")
    status, verb = _UNANSWERED[kind]
    if kind == "refused" and exchange is claim.of and claim.must_answer and not claim.may_refuse:
        status = "fail"
    reason = f"{exchange.label} {verb}: {message}"
    if isinstance(claim, contract.Answers) and claim.says and status == "fail":
        reason = Template(claim.says).safe_substitute(detail=reason.rstrip("."))
    return Judgement(status, reason, kind)


def _symptom(claim: Claim, context: Context) -> str:
    """An empty or looping answer is another failure than a wrong one, whatever the claim."""

    def symptom(exchange: Exchange) -> str:
        text = said(exchange)
        if not text.strip():
            return "empty"
        return "loop" if not context.twin and find_loop(text) else ""

    found = symptom(claim.of)
    return "" if isinstance(claim, Pair) and symptom(claim.other) == found else found
