"""Reading an answer's text for comparison, and quoting untrusted text in a sentence."""

from __future__ import annotations

import re
import unicodedata
from typing import TYPE_CHECKING

from harness.core.edits import shared_start
from harness.judge.loops.tandem import lower

if TYPE_CHECKING:
    from harness.core.generation import Generation

# Control characters but tab and newline, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
)
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")  # soft hyphens and zero-width marks
# Some templates open the tag in the prompt, and the token limit may come before it is closed.
_THINKING = re.compile(r"\A(?:.*?</think>\s*|\s*<think>.*)", re.DOTALL)
# A sentence may also start with the name of a field or an engine, which keeps its spelling.
_ORDINARY_OPENING = re.compile(r"(an?|the|one|member|another|request|page|image|chunks|end) ")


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


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal or break XML spelled as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str, limit: int = 40) -> str:
    """The start of `text` in quotes and on one line, for use inside a sentence."""
    shown = text if len(text) <= limit else text[:limit] + "…"
    return '"' + printable(shown).replace("\n", "\\n") + '"'


def quoted_at_parting(first: str, second: str) -> tuple[str, str]:
    """Both texts from just before their first difference, so that the quotes differ too."""
    start = shared_start(first, second) - 12
    if start <= 0:
        return quoted(first), quoted(second)
    return quoted("…" + first[start:]), quoted("…" + second[start:])


def first_line(text: object, limit: int = 300) -> str:
    """The start of a message or an error, for use inside a sentence."""
    line = str(text).strip().partition("\n")[0]
    return line if len(line) <= limit else line[:limit] + "…"


def sentence(text: str) -> str:
    return text[0].upper() + text[1:] if _ORDINARY_OPENING.match(text) else text
