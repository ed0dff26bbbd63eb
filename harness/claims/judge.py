"""Judging answers against claims. `harness replay` and the standalone script share this file.

An outcome has a `label`, and either the answer's fields or a `failure` kind with a `message`
and whether the engine is still `alive`.
"""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any, Literal

Json = dict[str, Any]
Verdict = Literal["pass", "fail", "error", "skip"]

PLAIN_MARKS = str.maketrans(
    "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    "''''" + '""""' + "-------",
    "\u00ad\u200b\u2060\ufeff",
)
FIELDS = {
    "same_prompt_tokens": "prompt_tokens",
    "more_prompt_tokens": "prompt_tokens",
    "prompt_tokens": "prompt_tokens",
    "completion_tokens": "completion_tokens",
    "min_completion_tokens": "completion_tokens",
    "finish_reason": "finish_reason",
    "memory": "memory",
}


def judge_all(claims: list[Json], outcomes: list[Json]) -> tuple[Verdict, str, Json | None]:
    """The status of a whole check, its reason, and the claim that decided it."""
    verdicts = [(*judge(claim, outcomes), claim) for claim in claims]
    for status in ("fail", "error"):
        for verdict in verdicts:
            if verdict[0] == status:
                return verdict
    # That the other claims hold says nothing of a fault whose own claim could not be judged.
    shown = [verdict for verdict in verdicts if verdict[2].get("broken")] or verdicts
    if any(verdict[0] == "pass" for verdict in shown):
        return "pass", "the fault does not show", None
    return shown[0] if shown else ("skip", "the check makes no claim about its answers", None)


def judge(claim: Json, outcomes: list[Json]) -> tuple[Verdict, str]:
    kind, one = claim["kind"], outcomes[claim["of"]]
    other = outcomes[claim["other"]] if "other" in claim else None
    for outcome in (other, one):
        if outcome and "failure" in outcome:
            declined = outcome["failure"] in ("refused", "crashed", "malformed")
            if kind in ("survives", "refuses") and declined and outcome.get("alive"):
                return "pass", ""
            must_answer = outcome is one and kind in ("answers", "same_text")
            statuses: dict[str, Verdict] = {
                "refused": "fail" if must_answer else "skip",
                "unsupported": "skip",
                "unreachable": "error",
            }
            status = statuses.get(outcome["failure"], "fail")
            told = outcome["message"].strip().partition("\n")[0][:300]
            return status, f"{outcome['label']} got no answer ({outcome['failure']}): {told}"
    field = FIELDS.get(kind, "text")
    if one.get(field) is None or (other and other.get(field) is None):
        return "skip", f"the engine does not report {field}"
    holds, told = compare(claim, one[field], other[field] if other else None)
    against = f", against {show(other[field])} for {other['label']}" if other else ""
    return ("pass", "") if holds else ("fail", f"{one['label']} {told}{against}")


def compare(claim: Json, got: Any, theirs: Any) -> tuple[bool, str]:
    """Whether a claim holds, and what to say if it does not."""
    kind: str = claim["kind"]
    value: Any = claim.get("value")
    if kind in ("answers", "survives"):
        return True, ""
    if kind == "refuses":
        return False, f"was answered {show(got)} and not refused"
    if claim.get("trimmed"):
        # A stream, or a stop string, may trim the ends and drop bytes that are no character.
        got, theirs, value = (t and t.replace("\ufffd", "").strip() for t in (got, theirs, value))
    if kind in ("same_text", "different_text"):
        return (got == theirs) == (kind == "same_text"), f"was answered {show(got)}"
    if kind == "same_prompt_tokens":
        return got == theirs, f"had {got} prompt tokens"
    if kind == "more_prompt_tokens":
        return got - theirs >= (value or 1), f"had only {got} prompt tokens"
    if kind == "completion_tokens":
        return got <= value, f"had {got} completion tokens, over the limit of {value}"
    if kind == "min_completion_tokens":
        return got >= value, f"counted only {got} completion tokens of {value}"
    if kind == "memory":
        return got - theirs <= value, f"left {got} bytes resident"
    if kind == "contains":
        return plain(value) in plain(got), f"lacks {show(value)} in {show(got)}"
    if kind == "lacks":
        return value not in got, f"has {show(value)} in {show(got)}"
    if kind in ("cer", "copies"):
        for pattern in claim.get("strip", ()):
            got = re.sub(pattern, " ", got)
        if kind == "cer":
            rate = error_rate(plain(got), plain(claim["expected"]))
            return rate <= value, f"has a character error rate of {rate:.2f}, over {value}"
        # A loop may count upwards, so all numbers are taken as one.
        passage, text = (re.sub(r"\d+", "0", plain(one)) for one in (claim["passage"], got))
        copies = text.count(passage or " ")
        return copies <= value, f"has {copies} copies of {show(claim['passage'])}"
    return got == value, f"had {kind} {show(got)}, not {show(value)}"


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(PLAIN_MARKS).lower().split())


def error_rate(text: str, reference: str) -> float:
    row = list(range(len(reference) + 1))
    for count, got in enumerate(text, 1):
        above, row = row, [count]
        for place, wanted in enumerate(reference):
            row.append(min(above[place] + (got != wanted), above[place + 1] + 1, row[-1] + 1))
    return row[-1] / max(len(reference), 1)


def show(value: Any, limit: int = 80) -> str:
    """On one line, with anything that could steer a terminal escaped."""
    if isinstance(value, str) and len(value) > limit:
        value = value[:limit] + "..."
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in quoted)
