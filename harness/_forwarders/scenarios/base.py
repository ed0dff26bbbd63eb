from typing import Any

from harness.claims.text import sentence as sentence
from harness.core.check import Evidence
from harness.core.expectation import expect
from harness.core.generation import Exchange
from harness.scenarios.scenario import *  # noqa: F403
from harness.scenarios.scenario import Finding


def held(reason: str, *exchanges: Exchange) -> Finding:
    return Finding("pass", reason, Evidence(exchanges=exchanges))


def broken(
    reason: str, kind: str, exchange: Exchange, other: Exchange | None = None, value: Any = None
) -> Finding:
    exchanges = [other, exchange] if other else [exchange]
    claim = expect(kind, exchange, other, value=value).stored(exchanges)
    actual = exchange.said if exchange.generation else None
    evidence = Evidence(exchanges=exchanges, focus=claim.of, claims=[claim], actual=actual)
    return Finding("fail", reason, evidence, code=kind)
