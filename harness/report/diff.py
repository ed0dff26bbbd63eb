"""Texts cut down for reading: loops folded, differences marked, long stretches left out."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from rapidfuzz.distance import Levenshtein

from harness.core.answer_text import normalise
from harness.judge.loops.detect import find_loop

Kind = Literal["same", "changed", "loop", "omitted"]

# A word or a sign with the space after it. Scripts without spaces go a character at a time.
_WORD = re.compile(r"(?:[^\W\u0e00-\u0eff\u2e80-\u9fff]{1,40}|\S)\s*|\s+")
_LONGEST_STRETCH = 1500
_LONGEST_TEXT = 20_000


@dataclass(frozen=True)
class Piece:
    """A stretch of text. For "loop" and "omitted", `text` is a note on what was left out."""

    kind: Kind
    text: str


def folded(text: str) -> list[Piece]:
    return _joined(_words(text))


def diff(expected: str, actual: str, *, exact: bool) -> tuple[list[Piece], list[Piece]]:
    """Both texts with their differing words marked. Unless `exact`, they compare as scores do."""
    sides = _words(expected), _words(actual)
    keys = [[word.text if exact else normalise(word.text) for word in side] for side in sides]
    steps = list(Levenshtein.opcodes(keys[0], keys[1]))
    equal = sum(step.src_end - step.src_start for step in steps if step.tag == "equal")
    unlike = equal * 3 < max(map(len, keys))
    for index, step in enumerate(steps):
        # In texts that have little in common, a word or two between differences match by chance.
        chance = unlike and index > 0 and step.src_end - step.src_start <= 2
        if step.tag != "equal" or chance:
            _mark(sides[0], step.src_start, step.src_end)
            _mark(sides[1], step.dest_start, step.dest_end)
    return _joined(sides[0]), _joined(sides[1])


def _words(text: str) -> list[Piece]:
    def split(part: str) -> list[Piece]:
        return [Piece("same", word) for word in _WORD.findall(part)]

    if not ((loop := find_loop(text)) and loop.periodic):
        return split(text)
    note = f"{loop.copies - 1:,} more copies of the last {loop.period:,} characters"
    return [*split(text[: loop.onset + loop.period]), Piece("loop", note), *split(text[loop.end :])]


def _mark(words: list[Piece], start: int, end: int) -> None:
    words[start:end] = [
        Piece("changed", word.text) if word.kind == "same" else word for word in words[start:end]
    ]


def _joined(words: list[Piece]) -> list[Piece]:
    pieces, room, beyond = [], _LONGEST_TEXT, 0
    for kind, stretch in groupby(words, key=lambda word: word.kind):
        text = "".join(word.text for word in stretch)
        if room <= 0 and kind != "loop":
            beyond += len(text)
        elif len(text) > _LONGEST_STRETCH:
            kept = _LONGEST_STRETCH // 3
            pieces += [Piece(kind, text[:kept]), _omitted(len(text) - 2 * kept)]
            pieces.append(Piece(kind, text[-kept:]))
        else:
            pieces.append(Piece(kind, text))
        room -= min(len(text), _LONGEST_STRETCH)
    return [*pieces, _omitted(beyond)] if beyond else pieces


def _omitted(characters: int) -> Piece:
    return Piece("omitted", f"{characters:,} characters not shown")
