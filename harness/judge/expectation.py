"""A claim as a scenario states it, and as the plain data that the judge reads."""

from dataclasses import dataclass
from typing import Any

from harness.core.cards import Card
from harness.core.check import Claim, Evidence
from harness.core.generation import Exchange
from harness.judge.judge import ONE, SEVERAL, Json


@dataclass(frozen=True)
class Expectation:
    """A claim that holds its exchanges, where a stored one has their places in the evidence."""

    fields: dict[str, Any]

    @property
    def exchanges(self) -> list[Exchange]:
        single = [self.fields[name] for name in ONE if self.fields.get(name)]
        return [*single, *(one for name in SEVERAL for one in self.fields.get(name, ()))]

    def but(self, **changes: Any) -> "Expectation":
        return Expectation(self.fields | changes)

    def stored(self, exchanges: list[Exchange]) -> Claim:
        places = {id(exchange): place for place, exchange in enumerate(exchanges)}
        fields = {name: value for name, value in self.fields.items() if value is not None}
        fields |= {name: places[id(fields[name])] for name in ONE if name in fields}
        fields |= {name: [places[id(one)] for one in fields.get(name, ())] for name in SEVERAL}
        details = {name: fields.pop(name) for name in sorted(fields.keys() - Claim.model_fields)}
        return Claim(**fields, details=details)


def expect(kind: str, of: Exchange, other: Exchange | None = None, **fields: Any) -> Expectation:
    """`fields` are those of `Claim`, or details that the kind's function reads."""
    return Expectation({"kind": kind, "of": of, "other": other, **fields})


def plain_claims(evidence: Evidence, card: Card) -> list[Json]:
    """With what the judge needs from the card, and the text that the page should have."""
    plain = []
    for claim in evidence.claims:
        fields = claim.model_dump(exclude_defaults=True, exclude={"details"}) | claim.details
        if card.twin:
            fields.setdefault("noise", True)
        if claim.kind in ("cer", "no_loop", "copies", "rule"):
            fields |= {"expected": evidence.expected, "strip": list(card.strip)}
        plain.append(fields)
    return plain


def outcome(exchange: Exchange, index: int, subject: str | None = None) -> Json:
    """`subject` names the engine under test: a reference's failure is not held against it."""
    named = {"label": label(exchange, index)}
    if failure := exchange.failure:
        blame = {} if subject in (None, exchange.engine) else {"reference": exchange.engine}
        lost = {"failure": failure.kind, "message": failure.message, "alive": not failure.fatal}
        return named | lost | blame
    answer = exchange.answer.model_dump(exclude_defaults=True, exclude={"sent", "notes"})
    trace = {
        name: value for name, value in vars(exchange.answer.trace).items() if value is not None
    }
    return named | answer | {"memory": exchange.memory} | ({"trace": trace} if trace else {})


def label(exchange: Exchange, index: int) -> str:
    return exchange.label or f"request {index + 1}"
