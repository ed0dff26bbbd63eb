"""A check's evidence as processes to start, and as the plain data that `script.claims` judges."""

import itertools

from harness.claims.judge import Json, judge
from harness.core.cards import Card
from harness.core.check import Check, Evidence
from harness.core.generation import Exchange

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
        key = index if index in shared else (exchange.engine, exchange.process)
        grouped.setdefault(key, []).append(index)
    return [
        [
            step
            for together, run in itertools.groupby(indexes, lambda i: exchanges[i].overlapped)
            for step in ([tuple(run)] if together else [(index,) for index in run])
        ]
        for indexes in grouped.values()
    ]


def label(exchange: Exchange, index: int) -> str:
    return exchange.label or f"request {index + 1}"


def outcome(exchange: Exchange, index: int, *, alive: bool = False) -> Json:
    named = {"label": label(exchange, index)}
    if failure := exchange.failure:
        return named | {"failure": failure.kind, "message": failure.message, "alive": alive}
    answer = exchange.answer
    counts = answer.model_dump(include={"finish_reason", "prompt_tokens", "completion_tokens"})
    text = "".join(answer.chunks or [answer.text])
    return named | counts | {"text": text, "memory": exchange.memory}


def claims(check: Check, card: Card) -> list[Json]:
    """The check's claims, each marked if it was `broken` when the check was made."""
    evidence = check.evidence
    recorded = [outcome(exchange, index) for index, exchange in enumerate(evidence.exchanges)]
    plain = []
    for claim in evidence.claims:
        fields = claim.model_dump(exclude_none=True)
        compared = [evidence.exchanges[i] for i in (claim.of, claim.other) if i is not None]
        streamed = {exchange.request.stream for exchange in compared}
        if claim.kind == "text" or (claim.kind == "same_text" and len(streamed) == 2):
            fields["trimmed"] = True
        if claim.kind == "cer":
            fields["expected"] = evidence.expected or ""
        if claim.kind in ("cer", "copies") and card.strip:
            fields["strip"] = list(card.strip)
        plain.append(fields | {"broken": judge(fields, recorded)[0] == "fail"})
    return plain


def shows_in_answers(check: Check, card: Card) -> bool:
    """False for a check that passed, or that rests on logits or on a baseline."""
    return any(claim["broken"] for claim in claims(check, card))
