"""Untrusted text, made safe to show."""

from collections.abc import Iterable

from harness.core.answer_text import first_line, printable, quoted

__all__ = ["counted", "few", "first_line", "one_line", "printable", "quoted"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str) -> str:
    escapes = {"\n": "\\n", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"}
    return printable(text).translate(str.maketrans(escapes))


def few(names: Iterable[str], most: int = 6) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)
