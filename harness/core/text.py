"""Untrusted text, made safe to show."""

from harness.claims.text import first_line, printable, quoted

__all__ = ["counted", "first_line", "one_line", "printable", "quoted"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str) -> str:
    escapes = {"\n": "\\n", "\t": "\\t", "\u2028": "\\u2028", "\u2029": "\\u2029"}
    return printable(text).translate(str.maketrans(escapes))
