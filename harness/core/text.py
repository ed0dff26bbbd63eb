"""Untrusted text, made safe to show in a sentence. `reproduce.py` embeds this."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

# Control characters but tab and newline, bidirectional overrides, surrogates and non-characters.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A sentence may also start with the name of a field or an engine, which keeps its spelling.
_ORDINARY_OPENING = re.compile(r"(an?|the|one|member|another|request|page|image|chunks|end) ")


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the beginning that they have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str) -> str:
    escapes = {"\n": "\\n", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"}
    return printable(text).translate(str.maketrans(escapes))


def few(names: Iterable[str], most: int = 6) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)


def spans(lines: Sequence[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive lines."""
    runs = groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(members) for _, members in runs)]


def line_list(file: str, lines: Sequence[int]) -> str:
    return f"{file}:" + ",".join(f"{a}" if a == b else f"{a}-{b}" for a, b in spans(lines))
