"""The tokens of a PowerShell script."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from harness.cases.pasted.values import Budget
from harness.core.errors import UsageError

_VARIABLE = r"\$(?:\{[^}\n]{1,100}\}|(?:env:|script:|global:)?\w+)"
# A string or a comment that is never closed runs to the end, so that nothing is scanned twice.
_TOKEN = re.compile(
    rf"""(?P<space>(?:[^\S\n]|`[ \t]*+\n|<\#.*?(?:\#>|\Z)|\#[^\n]*
        |^PS(?:[ ][^>\n]{{0,200}})?>|^>>)++)
    |(?P<text>@(?P<quote>['"])[ \t]*+\n.*?(?:\n(?P=quote)@|\Z)
        |'(?:[^']++|'')*+'?|"(?:[^"`]++|`.|"")*+"?)
    |(?P<variable>{_VARIABLE})|(?P<splat>@\w+)
    |(?P<number>-?\d{{1,19}}(?:\.\d+)?(?![\w.:/]))
    |(?P<member>(?:::|(?<=[\w)\]'"])\.)[A-Za-z]\w*)
    |(?P<type>\[[\w.]{{1,100}}(?:\[\])?\])|(?P<parameter>-[A-Za-z]\w*:?)
    |(?P<change>\+\+|--|[-*/%]=)|(?P<sign>@[({{]|\$\(|\+=|[\n;|(){{}}=,+])
    |(?P<word>(?:\w++:/[^\s;|(){{}},'"]*+|[\w.\\/~][^\s;|(){{}},='"]*+))|(?P<other>.)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_INSIDE = re.compile(
    rf"""`(.)|("")|\$\(({_VARIABLE})\)|({_VARIABLE}|\$\([^)\n]{{0,60}}\)?)""", re.DOTALL
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}


class Token(NamedTuple):
    kind: str  # a sign is its own kind, and the end has none
    text: str
    line: int
    is_spaced: bool = False

    @property
    def name(self) -> str:
        """Without its marks, and in lower case, since PowerShell ignores case."""
        name = self.text.lstrip("$@-.:{").rstrip("}:").lower()
        return name[1:-1] if self.kind == "type" else name.removeprefix("script:")


class Tokens:
    def __init__(self, text: str, budget: Budget) -> None:
        self.budget = budget
        self._rest = _tokens(text)
        self.next, self.after = next(self._rest), next(self._rest)

    def take(self) -> Token:
        self.budget.spend()
        token, self.next, self.after = self.next, self.after, next(self._rest)
        return token

    def skip(self, *kinds: str) -> bool:
        return self.next.kind in kinds and bool(self.take())

    def skip_lines(self) -> None:
        while self.skip("\n"):
            pass

    def expect(self, sign: str, opening: Token) -> None:
        if not self.skip(sign):
            raise UsageError(
                f"Line {self.next.line} is not valid PowerShell: the {opening.text!r} of line "
                f"{opening.line} lacks a {sign!r}. Mend it."
            )


def _tokens(text: str) -> Iterator[Token]:
    line, is_spaced = 1, False
    for found in _TOKEN.finditer(text):
        kind = found[0].replace("$(", "(") if found["sign"] else str(found.lastgroup)
        if kind != "space":
            yield Token(kind, found[0], line, is_spaced)
        line, is_spaced = line + found[0].count("\n"), kind == "space"
    while True:
        yield Token("", "", line)


def pieces(token: Token, budget: Budget) -> Iterator[str | Token]:
    """A string's own text, and the variables between it."""
    is_here = token.text[0] == "@"
    text = token.text.partition("\n")[2][:-3] if is_here else token.text[1:-1]
    if token.text[is_here] == "'":
        yield text if is_here else text.replace("''", "'")
        return
    end, line = 0, token.line + is_here
    for found in _INSIDE.finditer(text):
        budget.spend()
        yield text[end : found.start()]
        line += text.count("\n", end, found.end())
        end = found.end()
        if found[1]:
            yield _ESCAPES.get(found[1], found[1])
        elif found[2]:
            yield '""' if is_here else '"'
        else:
            yield Token("variable", found[3] or found[4], line)
    yield text[end:]
