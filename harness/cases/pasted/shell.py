"""The words of a pasted shell command. Nothing is run: what a shell would fill in is marked."""

import re
from collections.abc import Iterator

from harness.cases.pasted.routes import route_in
from harness.cases.pasted.values import Budget
from harness.core.errors import UsageError

EXPANSION = r"\$\((?:[^()]++|\([^()]*+\))*+\)|`[^`\n]*+`|\$\{[^}\n]{0,200}+\}|\$[A-Za-z_]\w*+"
MARKED = re.compile("\ue000((?:[0-9a-f]{2})*+)\ue001")
_QUOTED = rf"""'[^']*+'|\$'(?:[^'\\]++|\\.)*+'?|"(?:{EXPANSION}|\\.|[^"\\$`]++|[$`])*+\""""
_PIECE = rf"""{_QUOTED}|{EXPANSION}|\\.|[^\s'"\\|;&<>$`]++|[$`]"""
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})""")
_WORD = re.compile(rf"#[^\n]*|((?:{_PIECE})++)", re.DOTALL)
# One that is never closed runs to the end, so that nothing is scanned twice.
_HEREDOC = re.compile(
    r"""(?<!<)<<-? *+(['"]?)(\w++)\1([^\n]*+)(.*?)(?:\n[ \t]*+\2\b|(\Z))""", re.DOTALL
)
# Where a body may have gone, if not to a route that is replayed.
_OTHER_ROUTE = re.compile(
    r"\S*?/(api|v1)/(?!tags|models|version)\S*+"
    r"|(\w++://)?[^/]*+/(generate\w*+|embeddings?|invocations|infill|predict|tokenize|rerank)/?"
)
_COMMAND = re.compile(r"^[ \t]*+(?:[$%>#] )?(?:(?:export )?\w++=\S|cat |echo |.*?\bcurl\b)", re.M)


def shell_call(
    text: str, body: re.Pattern[str], budget: Budget
) -> tuple[str, str | None, str | None]:
    """A curl command's URL, and its body's text or else the name of the file that it sends."""
    start = _COMMAND.search(text)
    words = _Script(text[start.start() :].lstrip("$%># \t") if start else "", budget).words
    texts = [word for word in words if body.search(word) and "{" in word]
    if len({word[word.find("{") :].strip() for word in texts}) > 1:
        raise UsageError("It makes several requests. Keep one.")
    urls = [word for word in words if re.fullmatch(r"[^\s{]++", word) and "/" in word]
    url = next(filter(route_in, urls), None) or next(filter(_OTHER_ROUTE.fullmatch, urls), "")
    files = (found[1] for w in words if (found := re.fullmatch(r"(?:-d|--[\w-]+=)?@(.{2,})", w)))
    return url, next(iter(texts), None), next(files, None)


class _Script:
    def __init__(self, text: str, budget: Budget) -> None:
        self._variables: dict[str, str] = {}
        self._budget = budget
        self.words = list(self._words(_HEREDOC.sub(lambda f: f[0] if f[5] == "" else f[3], text)))
        for found in _HEREDOC.finditer(text):
            if found[5] is None:
                self.words.append(found[4] if found[1] else self._expanded(found[4], "$`\\\n"))

    def _expanded(self, text: str, escapable: str = '$`\\\n"') -> str:
        """As between double quotes."""

        def paid(made: str) -> str:
            self._budget.spend(size=2 * len(made))
            return made

        def value(found: re.Match[str]) -> str:
            if found[1]:
                return found[1].strip("\n") if found[1] in escapable else found[0]
            if (name := found[0].strip("${}")) in self._variables:
                return paid(self._variables[name])
            written = re.sub(
                r"\$\{?(\w+)\}?", lambda v: paid(self._variables.get(v[1], v[0]))[:4096], found[0]
            )
            return f"\ue000{unmarked(written)[:4096].encode(errors='replace').hex()}\ue001"

        return re.sub(rf"\\(.)|{EXPANSION}", value, text, flags=re.DOTALL)

    def _words(self, text: str) -> Iterator[str]:
        for written in filter(None, _WORD.findall(text)):
            self._budget.spend()
            word = "".join(map(self._piece, re.findall(_PIECE, written, re.DOTALL)))
            self._budget.spend(size=len(word))
            if re.match(r"\w++=", written):
                name, _, word = word.partition("=")
                self._variables[name] = word
            yield word

    def _piece(self, piece: str) -> str:
        if piece[0] == "'":
            return piece[1:-1]
        if piece[:2] == "$'":  # as a browser's "Copy as cURL" writes
            return re.sub(_ESCAPE, _unescaped, piece[2:-1])
        if piece[0] == "\\":
            return piece[1].strip("\n")
        return self._expanded(piece[1:-1] if piece[0] == '"' else piece)


def _unescaped(found: re.Match[str]) -> str:
    return found[0].encode().decode("unicode_escape")


def unmarked(text: str) -> str:
    """With each expansion as it was written."""
    return MARKED.sub(lambda found: bytes.fromhex(found[1]).decode(errors="replace"), text)


def not_run(written: str, what: str) -> str:
    return f"The shell would fill in {what} from {unmarked(written)!r:.100}, and nothing is run."
