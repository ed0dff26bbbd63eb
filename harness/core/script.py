"""What a scripted twin says, token by token, whatever it is asked."""

import re
from typing import Literal

from pydantic import Field, field_validator

from harness.core.record import Record

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
PROMPT_ENDINGS = (b":", b" ")  # a piece that is also a prompt's last token would skip the start
DICTATION_FILE = "dictation.json"  # in the folder of a dictated twin
CUE = re.compile("[\ue000-\uf8ff]+")  # what a prompt dictates to it, in private characters


class Script(Record):
    pieces: tuple[str, ...] = Field(min_length=1, max_length=100)  # "<0xE2>" stands for that byte
    end: int = Field(default=0, ge=0, le=1)  # which of the twin's two end tokens follows them
    tokenizer: Literal["byte-level", "sentencepiece"] = "byte-level"

    @field_validator("pieces")
    @classmethod
    def _distinct(cls, pieces: tuple[str, ...]) -> tuple[str, ...]:
        """The twin's next token depends on its last one alone."""
        tokens = [*map(spelled, pieces), *PROMPT_ENDINGS, b""]
        if len(set(tokens)) < len(tokens):
            raise ValueError("a piece may stand only once, and not be empty, ':' or ' '")
        return pieces

    def text(self, tokens: int | None = None) -> str:
        """After so many tokens. U+FFFD stands for bytes that are no character."""
        return b"".join(map(spelled, self.pieces[:tokens])).decode(errors="replace")


class Dictation(Record):
    """A twin that has this chat template, and says what each request's prompt dictates."""

    template: str  # one of the standard set, or twin:SOURCE


def spelled(piece: str) -> bytes:
    parts = enumerate(_BYTE.split(piece))
    return b"".join(bytes.fromhex(part) if place % 2 else part.encode() for place, part in parts)
