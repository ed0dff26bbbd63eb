"""Claims as a check's evidence stores them."""

from collections.abc import Sequence
from dataclasses import fields

from pydantic_core import to_jsonable_python

from harness.core.cards import Card
from harness.core.check import Evidence, StoredClaim
from harness.core.errors import UsageError
from harness.core.generation import Exchange
from harness.judge.claims.claim import ROLES, Claim, Context
from harness.judge.judge import load_claim


def stored_claim(claim: Claim, exchanges: Sequence[Exchange]) -> StoredClaim:
    places = {id(exchange): place for place, exchange in enumerate(exchanges)}
    values = {
        field.name: value
        for field in fields(claim)
        if field.name not in ROLES and (value := getattr(claim, field.name)) != field.default
    }
    values = to_jsonable_python(values, inf_nan_mode="constants")
    details = {name: values.pop(name) for name in sorted(values.keys() - StoredClaim.model_fields)}
    values |= claim.roles(lambda exchange: places[id(exchange)])
    return StoredClaim(kind=claim.kind, details=details, **values)


def claims_of(evidence: Evidence) -> list[Claim]:
    exchanges = labelled(evidence.exchanges)
    try:
        return [load_claim(c.model_dump(exclude_defaults=True), exchanges) for c in evidence.claims]
    except (LookupError, TypeError) as error:
        advice = "Upgrade vlm-harness, or run the check again"
        raise UsageError(f"A stored claim cannot be read: {error}. {advice}.") from error


def labelled(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """With a number for each that has no label."""
    return [e if e.label else e.replace(label=f"request {n}") for n, e in enumerate(exchanges, 1)]


def context_of(engine: str, card: Card, expected: str | None) -> Context:
    return Context(engine, bool(card.twin), card.strip, expected)
