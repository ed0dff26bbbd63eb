"""The words of a pasted shell command. Nothing is run: what a shell would fill in is marked."""

import re
from collections.abc import Iterator

EXPANSION = r"\$\((?:[^()]|\([^()]*\))*+\)|`[^`\n]*`|\$\{[^}\n]*\}|\$[A-Za-z_]\w*"
MARKED = re.compile("\ue000([0-9a-f]*)\ue001")
_PIECE = rf"""'[^']*'|"(?:{EXPANSION}|\\.|[^"\\])*+"|{EXPANSION}|\\.|[^\s'"\\|;&<>]"""
_WORD = re.compile(rf"#[^\n]*|((?:{_PIECE})++)", re.DOTALL)
_HEREDOC = re.compile(r"""<<-? *(['"]?)(\w+)\1([^\n]*\n)(.*?)\n\s*\2\b""", re.DOTALL)


class Script:
    def __init__(self, text: str) -> None:
        self._variables: dict[str, str] = {}
        self.words = list(self._words(_HEREDOC.sub(r"\3", text)))
        for quote, _, _, body in _HEREDOC.findall(text):
            self.words.append(body if quote else self.expanded(body, escapable="$`\\\n"))

    def expanded(self, text: str, escapable: str = '$`\\\n"') -> str:
        """As between double quotes."""

        def value(found: re.Match[str]) -> str:
            if found[1]:
                return found[1].strip("\n") if found[1] in escapable else found[0]
            if (name := found[0].strip("${}")) in self._variables:
                return self._variables[name]
            written = re.sub(r"\$\{?(\w+)\}?", lambda v: self._variables.get(v[1], v[0]), found[0])
            return f"\ue000{unmarked(written).encode(errors='replace').hex()}\ue001"

        return re.sub(rf"\\(.)|{EXPANSION}", value, text, flags=re.DOTALL)

    def _words(self, text: str) -> Iterator[str]:
        for written in filter(None, _WORD.findall(text)):
            word = "".join(map(self._piece, re.findall(_PIECE, written, re.DOTALL)))
            if re.match(r"\w+=", written):
                name, _, word = word.partition("=")
                self._variables[name] = word
            yield word

    def _piece(self, piece: str) -> str:
        if piece[0] == "'":
            return piece[1:-1]
        if piece[0] == "\\":
            return piece[1].strip("\n")
        return self.expanded(piece[1:-1] if piece[0] == '"' else piece)


def unmarked(text: str) -> str:
    """With each expansion as it was written."""
    return MARKED.sub(lambda found: bytes.fromhex(found[1]).decode(), text)
