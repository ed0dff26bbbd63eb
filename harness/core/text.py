"""Untrusted text, made safe to show."""

import re

# Control characters but tab and newline, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal or break XML spelled as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str, limit: int = 40) -> str:
    """The start of `text` in quotes and on one line, for use inside a sentence."""
    shown = text if len(text) <= limit else text[:limit] + "…"
    return '"' + printable(shown).replace("\n", "\\n") + '"'


def first_line(text: object, limit: int = 300) -> str:
    """The start of a message or an error, for use inside a sentence."""
    line = str(text).strip().partition("\n")[0]
    return line if len(line) <= limit else line[:limit] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str) -> str:
    escapes = {"\n": "\\n", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"}
    return printable(text).translate(str.maketrans(escapes))
