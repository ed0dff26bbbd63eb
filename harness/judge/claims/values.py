"""Claims on values from inside a request, held against those that a reference had.

A whole array is too large to store, so a claim keeps the places where the two were furthest apart.
"""

from __future__ import annotations

import math
from typing import Any

from harness.core.edits import shared_start
from harness.judge.claims.rule import Json, Ruling, rule

_MASKED = -1e4  # stands for a logit of minus infinity


def _unseen(claim: Json) -> Ruling:
    return Ruling(None, f"The engine does not show its {claim['field']}", code="unsupported")


@rule("observed")
def observed(claim: Json) -> Ruling:
    """The trace's `field` is `value`."""
    got, wanted = claim["of"].get("trace", {}).get(claim["field"]), claim["value"]
    if got is None:
        return _unseen(claim)
    if isinstance(wanted, int):
        return Ruling(got == wanted, f"{claim['field']} is {got}, and the reference's {wanted}")
    place = shared_start(got, wanted) + 1
    return Ruling(got == wanted, f"{claim['field']} leaves the reference's at place {place}")


@rule("close")
def close(claim: Json) -> Ruling:
    """The array `field` has `size` values, and at `places` is within `limit` of `value`.

    The distance is a sum of squares or, for logits, these places' share of the KL divergence.
    """
    field = claim["field"]
    array = claim["of"].get("trace", {}).get(field)
    if array is None:
        return _unseen(claim)
    if claim.get("size", array.size) != array.size:
        return Ruling(
            False, f"{field} has {array.size} values, and the reference's {claim['size']}"
        )
    if field == "logits":
        rows = {step: _log_softmax(array[step]) for step in {step for step, _ in claim["places"]}}
        got = [rows[step][token] for step, token in claim["places"]]
        terms = [
            math.exp(p) * (p - q - 1) + math.exp(q)
            for p, q in zip(claim["value"], got, strict=False)
        ]
    else:
        flat = array.reshape(-1)
        terms = [
            (float(flat[i]) - wanted) ** 2
            for i, wanted in zip(claim["places"], claim["value"], strict=False)
        ]
    apart = math.fsum(terms)
    detail = f"{field} lie {apart:.2g} from the reference's, where {claim['limit']:.2g} is allowed"
    return Ruling(apart <= claim["limit"], detail)


def _log_softmax(row: Any) -> list[float]:
    logits = [max(logit, _MASKED) for logit in row.tolist()]
    most = max(logits)
    total = most + math.log(sum(math.exp(logit - most) for logit in logits))
    return [logit - total for logit in logits]
