"""Untrusted text in Markdown, where it must stay text."""

import re

from harness.core.text import one_line, printable

# What opens markup, HTML, mathematics, an emoji or a bare link on a code host.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#!]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_MENTION = re.compile(r"(?<!\w)@")


def text(words: str) -> str:
    """For a sentence or a table cell."""
    escaped = _SPECIAL.sub(lambda found: "\\" + found[0], one_line(words).strip())
    # No backslash stops a mention from notifying someone. An invisible joiner does.
    return _MENTION.sub("@\u2060", escaped)


def code(words: str) -> str:
    longest = _most_backticks(words)
    fence, space = "`" * (longest + 1), " " if longest else ""
    return f"{fence}{space}{one_line(words)}{space}{fence}"


def block(lines: str, language: str = "text") -> str:
    fence = "`" * max(_most_backticks(lines) + 1, 3)
    return f"{fence}{language}\n{printable(lines)}\n{fence}"


def _most_backticks(words: str) -> int:
    return max(map(len, re.findall("`+", words)), default=0)
