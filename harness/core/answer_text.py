"""Reading an answer's text for comparison."""

from __future__ import annotations

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.core.generation import Generation

_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
)
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")  # soft hyphens and zero-width marks
# Some templates open the tag in the prompt, and the token limit may come before it is closed.
_THINKING = re.compile(r"\A(?:.*?</think>\s*|\s*<think>.*)", re.DOTALL)


def lower(text: str) -> str:
    """Lower case with every character left at its offset."""
    return text.replace("\u0130", "I").lower().replace("\u03c2", "\u03c3")


def normalise(text: str, *, keep_case: bool = False) -> str:
    """NFKC, plain quotes and dashes, no invisible marks, single spaces, and lower case."""
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_PLAIN_MARKS)
    spaced = " ".join(plain.split())
    return spaced if keep_case else lower(spaced)


def trimmed(text: str) -> str:
    """Engines may trim an answer's ends, and may drop or replace bytes that are no character."""
    return text.replace("\ufffd", "").strip()


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text)


def all_said(text: str, answer: Generation) -> str:
    """`text` between the answer's reasoning and its tool calls."""
    reasoning = f"{answer.reasoning.strip()}\n" if answer.reasoning else ""
    return reasoning + text + "".join(f"\n{c.name}({c.arguments})" for c in answer.tool_calls)
