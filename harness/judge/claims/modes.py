"""Claims on another way of using an engine, beyond the text of its answer."""

from __future__ import annotations

import math

from harness.judge.claims.rule import Json, Ruling, rule

# Single steps scatter widely about the mean that a limit is for, so no fewer are averaged.
_FEWEST_STEPS = 8


@rule("same_distribution")
def same_distribution(claim: Json) -> Ruling:
    """Until the answers part, their mean KL is at most `value`."""
    apart = []
    for ours, theirs in zip(*(claim[k].get("steps") or () for k in ("of", "other")), strict=False):
        if ours.get("top") and theirs.get("top"):
            apart.append(_least_kl(_chances(theirs), _chances(ours)))
        if ours["chosen"]["text"] != theirs["chosen"]["text"]:
            break
    if not apart:
        return Ruling(None, "The engine gives no log-probabilities, so rounding cannot be told")
    mean = sum(apart) / max(len(apart), _FEWEST_STEPS)
    detail = f"mean KL is at least {mean:.2g}, where {claim['value']:.2g} is allowed"
    return Ruling(mean <= claim["value"], detail, mean)


def _chances(step: Json) -> dict[str, float]:
    """By text, which the parts of several characters may share."""
    chances: dict[str, float] = {}
    for candidate in step["top"]:
        logprob = float(candidate["logprob"])
        chance = 1e-30 if math.isnan(logprob) else max(math.exp(logprob), 1e-30)
        chances.setdefault(candidate["text"], chance)
    return chances


def _least_kl(wanted: dict[str, float], got: dict[str, float]) -> float:
    """A token that one side does not list is at most as likely as its last candidate."""
    total = 0.0
    for text in wanted.keys() | got.keys():
        p = wanted.get(text) or min(got[text], *wanted.values())
        q = got.get(text) or min(p, *got.values())
        total += p * math.log(p / q) - p + q
    return total


@rule("cache_hit")
def cache_hit(claim: Json) -> Ruling:
    """In `of` or one of `tries`, the count `field` is above zero."""
    counts = [outcome.get(claim["field"]) for outcome in (claim["of"], *claim["tries"])]
    if all(count is None for count in counts):
        return Ruling(None, f"The engine does not report {claim['field']}", code="unsupported")
    return Ruling(any(counts), "" if any(counts) else "The cache is on and is never hit")
