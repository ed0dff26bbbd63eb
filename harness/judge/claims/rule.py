"""Each kind of claim is one function, from the claim to a ruling.

The function gets the claim with outcomes in place of its indexes, and none of them has failed. An
outcome has a generation's fields, a `label`, the process's `memory`, and any observed `trace`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from harness.core.answer_text import with_reasoning

Json = dict[str, Any]


class Ruling(NamedTuple):
    holds: bool | None  # None where the outcomes do not settle it
    detail: str = ""  # why, as a sentence
    severity: float | None = None  # higher is worse
    code: str = ""  # by default the claim's kind, or "inconclusive"
    got: object = ""  # for a claim's own sentence, as $got and $wanted
    wanted: object = ""


Rule = Callable[[Json], Ruling]
RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def text_of(outcome: Json) -> str:
    """What the caller received, which for a stream is its chunks."""
    return "".join(outcome.get("chunks") or [outcome["text"]])


def said(outcome: Json) -> str:
    return with_reasoning(text_of(outcome), outcome.get("reasoning"))
