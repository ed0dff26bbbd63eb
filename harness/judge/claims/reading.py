"""Claims on what an answer says: its error rate, a loop, and passages that it has or lacks."""

from __future__ import annotations

import re

from harness.core.answer_text import normalise, quoted, quoted_at_parting, trimmed, without_thinking
from harness.core.edits import distance
from harness.judge.claims.rule import Json, Ruling, rule, text_of
from harness.judge.loops.detect import described, detect_loop

_EMPHASIS = re.compile(r"\*{1,3}|(?<!\w)_{1,3}|_{1,3}(?!\w)|</?[bi]>")


def _transcript(claim: Json) -> str:
    """The answer without the model's thinking, and without the markup that its card strips."""
    text = without_thinking(text_of(claim["of"]))
    for pattern in claim.get("strip", ()):
        text = re.sub(pattern, " ", text)
    return text


@rule("cer")
def error_rate(claim: Json) -> Ruling:
    """At most `value`, against `expected`."""
    text, reference = normalise(_transcript(claim)), normalise(claim["expected"])
    rate = distance(text, reference) / max(len(reference), 1)
    detail = f"{claim['of']['label']} is read with a CER of {rate:.3f}, over {claim['value']:g}"
    code = "unreadable" if text else "empty"
    return Ruling(True) if rate <= claim["value"] else Ruling(False, detail, rate, code, rate)


@rule("no_loop")
def no_loop(claim: Json) -> Ruling:
    """What `expected` repeats as often is no loop."""
    loop, repeats = detect_loop(_transcript(claim), claim.get("expected"))
    if loop is None:
        return Ruling(True)
    detail = f"The answer loops, with {described(loop.passage, loop.copies, loop.periodic)}"
    return Ruling(False, detail, repeats, "loop")


@rule("copies")
def copies(claim: Json) -> Ruling:
    """At most `value` copies of `passage`. A loop may count upwards, so all numbers are one."""
    texts = (claim["passage"], _transcript(claim))
    passage, text = (re.sub(r"\d+", "0", normalise(one)) for one in texts)
    count = text.count(passage or " ")
    detail = f"{claim['of']['label']} has {count} copies of {quoted(claim['passage'])}"
    return Ruling(True) if count <= claim["value"] else Ruling(False, detail, count, "loop")


@rule("text", "contains", "differs", "lacks", "avoids")
def passage(claim: Json) -> Ruling:
    """The answer is `value`, has it, is not it, does not have it, or does not begin with it."""
    text, value = text_of(claim["of"]), claim["value"]
    holds, fault = {
        "text": (trimmed(text) == trimmed(value), "says {} and not {}"),
        "contains": (normalise(value) in normalise(text), "says {} and not {}"),
        "differs": (trimmed(text) != trimmed(value), "says {2}, which is wrong"),
        "lacks": (value not in text, "has {2} in its answer"),
        "avoids": (not trimmed(text).startswith(trimmed(value)), "begins with {2}, which is wrong"),
    }[claim["kind"]]
    told = fault.format(*quoted_at_parting(text, value), quoted(value))
    return Ruling(holds, "" if holds else f"{claim['of']['label']} {told}")


@rule("rule")
def dataset_rule(claim: Json) -> Ruling:
    """`value` is a dataset's rule that a passage is present, absent, or before another."""
    wanted = claim["value"]

    def plain(value: str) -> str:
        unmarked = _EMPHASIS.sub("", value.replace("<br>", " ").replace("<br/>", " "))
        return normalise(unmarked, keep_case=wanted["case_sensitive"])

    answer, place = plain(_transcript(claim)), "the answer"
    first, then = wanted["text"], wanted["then"]
    ends = {"first": wanted["first_n"], "last": wanted["last_n"]}
    if any(ends.values()):
        tail = answer[-ends["last"] :] if ends["last"] else ""
        answer = f"{answer[: ends['first'] or 0]}\n{tail}"
        place += "'s " + " or ".join(f"{end} {n}" for end, n in ends.items() if n) + " characters"
    found = _match_ends(plain(first), answer, wanted["max_diffs"])
    if wanted["kind"] != "order" or not found:
        holds = bool(found) != (wanted["kind"] == "absent")
        if found and not holds:
            return Ruling(False, f"{first!r} is in {place}, and should not be")
        return Ruling(holds, f"{first!r} is {'' if found else 'not '}in {place}")
    later = _match_ends(plain(then), answer, wanted["max_diffs"])
    if not later:
        return Ruling(False, f"{then!r} is not in {place}")
    holds = found[0] - len(plain(first)) < later[-1] - len(plain(then))
    return Ruling(holds, f"{first!r} comes {'before' if holds else 'after'} {then!r}")


def _match_ends(passage: str, text: str, max_diffs: int) -> list[int]:
    """Every offset at which a copy of `passage` with at most `max_diffs` edits ends.

    This is Wu and Manber's search: bit i of `states[d]` says that the passage's first i
    characters end here with at most d edits. rapidfuzz's partial ratio does not count edits.
    """
    masks: dict[str, int] = {}
    for index, character in enumerate(passage):
        masks[character] = masks.get(character, 0) | 2 << index
    goal = 1 << len(passage)
    states = [(2 << edits) - 1 for edits in range(min(max_diffs, len(passage)) + 1)]
    ends = [0] if states[-1] & goal else []
    for offset, character in enumerate(text, 1):
        mask, with_one_more = masks.get(character, 0), 1
        for edits, before in enumerate(states):
            states[edits] = after = before << 1 & mask | with_one_more
            with_one_more = (before | (before | after) << 1) & (2 * goal - 1)
        if states[-1] & goal:
            ends.append(offset)
    return ends
