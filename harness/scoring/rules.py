"""Rules about an answer: a passage is present, absent, or before another."""

import re

from harness.core.case import TextRule
from harness.scoring.text import normalise

_EMPHASIS = re.compile(r"\*{1,3}|(?<!\w)_{1,3}|_{1,3}(?!\w)|</?[bi]>")


def check_rule(rule: TextRule, text: str) -> tuple[bool, str]:
    """Whether the rule holds, and one sentence that says so. Skip "unsupported" rules instead."""
    if rule.kind == "unsupported":
        raise ValueError(f"Rule {rule.id} is of type {rule.text!r}, which cannot be checked.")

    def plain(value: str) -> str:
        unmarked = _EMPHASIS.sub("", value.replace("<br>", " ").replace("<br/>", " "))
        return normalise(unmarked, keep_case=rule.case_sensitive)

    answer, place = plain(text), "the answer"
    if rule.first_n or rule.last_n:
        head = answer[: rule.first_n or 0]
        tail = answer[-rule.last_n :] if rule.last_n else ""
        answer = f"{head}\n{tail}"
        ends = [("first", rule.first_n), ("last", rule.last_n)]
        place += "'s " + " or ".join(f"{end} {n}" for end, n in ends if n) + " characters"
    found = _match_ends(plain(rule.text), answer, rule.max_diffs)
    if rule.kind != "order" or not found:
        holds = bool(found) != (rule.kind == "absent")
        if found and not holds:
            return False, f"{rule.text!r} is in {place}, and should not be."
        return holds, f"{rule.text!r} is {'' if found else 'not '}in {place}."
    later = _match_ends(plain(rule.then), answer, rule.max_diffs)
    if not later:
        return False, f"{rule.then!r} is not in {place}."
    holds = found[0] - len(plain(rule.text)) < later[-1] - len(plain(rule.then))
    return holds, f"{rule.text!r} comes {'before' if holds else 'after'} {rule.then!r}."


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
