"""How text, figures and commands are spelled, in every kind of output."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from harness.core.text import one_line


def figure(value: object) -> str:
    """A table cell: three significant digits for a fraction, and a dash for nothing."""
    if value is None:
        return "\u2013"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{4 if value >= 1 else 3}g}"
    return str(value)


def rate(value: float | None) -> str:
    return figure(None) if value is None else f"{value:.3f}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def shown_path(path: Path) -> str:
    """Relative to the current folder if it lies inside, so a shared report names no home folder."""
    inside = path.is_absolute() and path.is_relative_to(Path.cwd())
    return str(path.relative_to(Path.cwd()) if inside else path)


def shell(words: Iterable[str]) -> str:
    """One line that a shell splits back into exactly these words."""
    return " ".join(_shell_word(word) for word in words)


def _shell_word(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="surrogatepass")
    plain = set(range(0x20, 0x7F)) - set(b"'\\!")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in data) + "'"
