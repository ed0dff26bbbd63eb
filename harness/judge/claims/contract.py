"""Claims on what an engine reports beside its text: counts, the finish reason, and memory."""

from __future__ import annotations

import operator
from collections.abc import Callable
from itertools import combinations
from statistics import median
from typing import Any

from harness.judge.claims.rule import Json, Ruling, rule, said

# The field, how it must stand to the claim's `value` or to the other answer's, and that in words.
_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], bool], str]] = {
    "prompt_tokens": ("prompt_tokens", operator.eq, "not"),
    "same_prompt_tokens": ("prompt_tokens", operator.eq, "not"),
    "completion_tokens": ("completion_tokens", operator.le, "over the limit of"),
    "min_completion_tokens": ("completion_tokens", operator.ge, "short of"),
    "finish_reason": ("finish_reason", operator.eq, "not"),
    "same_finish_reason": ("finish_reason", operator.eq, "not"),
}


@rule("answers", "survives")
def answers(claim: Json) -> Ruling:
    """Only a failed request breaks these, and the judge has dealt with those."""
    return Ruling(True)


@rule("refuses")
def refuses(claim: Json) -> Ruling:
    return Ruling(False, f"{claim['of']['label']} is answered, and not refused")


@rule("not_empty")
def not_empty(claim: Json) -> Ruling:
    spoke = any(said(outcome).strip() for outcome in (claim["of"], *claim["tries"]))
    return Ruling(spoke, "" if spoke else f"{claim['of']['label']} got an empty answer")


@rule(*_RELATIONS)
def reported(claim: Json) -> Ruling:
    field, relation, words = _RELATIONS[claim["kind"]]
    got = claim["of"].get(field)
    wanted = claim["other"].get(field) if claim["kind"].startswith("same_") else claim["value"]
    if got is None or wanted is None:
        return Ruling(None, f"The engine does not report {field}", code="unsupported")
    if relation(got, wanted):
        return Ruling(True)
    detail = f"{claim['of']['label']} has {field} {got!r}, {words} {wanted!r}"
    severity = None if isinstance(got, str) else abs(got - wanted) / max(wanted, 1)
    return Ruling(False, detail, severity, got=repr(got), wanted=repr(wanted))


@rule("more_prompt_tokens")
def more_prompt_tokens(claim: Json) -> Ruling:
    """By at least `value`, if that is given."""
    got, fewer = claim["of"].get("prompt_tokens"), claim["other"].get("prompt_tokens")
    if got is None or fewer is None:
        return Ruling(None, "The engine does not report prompt_tokens", code="unsupported")
    least = claim.get("value") or 1
    detail = (
        f"{claim['of']['label']} has {got} prompt tokens, and {claim['other']['label']} {fewer}"
    )
    missing = min((least + fewer - got) / least, 1)
    return Ruling(got - fewer >= least, detail, missing, got=got, wanted=fewer)


@rule("memory")
def level_memory(claim: Json) -> Ruling:
    """From `other`, through `repeats`, to `of`, memory grows by at most `value` bytes."""
    sizes = [outcome.get("memory") for outcome in (claim["other"], *claim["repeats"], claim["of"])]
    if None in sizes:
        return Ruling(None, "The engine's process is not ours to measure", code="unsupported")
    # One jump cannot move the median slope over all pairs.
    slope = median((b - a) / (j - i) for (i, a), (j, b) in combinations(enumerate(sizes), 2))
    megabytes = slope / 2**20
    detail = f"Memory keeps growing, by {megabytes:.0f} MB a call"
    holds = slope * (len(sizes) - 1) <= claim["value"]
    return Ruling(holds, "" if holds else detail, megabytes)
