"""Error rates and repeats of a hypothesis against its reference."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import jiwer

from harness.claims.tandem import lower
from harness.core.score import Edits, Score
from harness.scoring.loops import worst_loop

SpanKind = Literal["correct", "wrong", "missing", "extra"]

_KINDS: dict[str, SpanKind] = {
    "equal": "correct",
    "substitute": "wrong",
    "delete": "missing",
    "insert": "extra",
}
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
)
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")  # soft hyphens and zero-width marks


@dataclass(frozen=True)
class Span:
    """A stretch of an alignment, in normalised text that keeps its letter case."""

    kind: SpanKind
    reference: str
    hypothesis: str


def normalise(text: str, *, keep_case: bool = False) -> str:
    """NFKC, plain quotes and dashes, no invisible marks, single spaces, and lower case."""
    plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_PLAIN)
    spaced = " ".join(plain.split())
    return spaced if keep_case else lower(spaced)


def score(
    hypothesis: str, reference: str | None, *, truncated: bool = False, keep_case: bool = False
) -> Score:
    """With no reference there are no error rates, and every copy after the first is a repeat."""
    loop, repeats = worst_loop(hypothesis, reference)
    characters = words = None
    if reference is not None:
        pair = normalise(reference, keep_case=keep_case), normalise(hypothesis, keep_case=keep_case)
        characters = _edits(jiwer.process_characters(*pair))
        words = _edits(jiwer.process_words(*pair))
    return Score(
        length=len(hypothesis),
        repeats=repeats,
        loop=loop,
        characters=characters,
        words=words,
        truncated=truncated,
    )


def align(reference: str, hypothesis: str) -> list[Span]:
    """The character alignment that `score` counts."""
    wanted, got = normalise(reference, keep_case=True), normalise(hypothesis, keep_case=True)
    return [
        Span(
            _KINDS[chunk.type],
            wanted[chunk.ref_start_idx : chunk.ref_end_idx],
            got[chunk.hyp_start_idx : chunk.hyp_end_idx],
        )
        for chunks in jiwer.process_characters(lower(wanted), lower(got)).alignments
        for chunk in chunks
    ]


def combined(scores: list[Score]) -> Score:
    """Many cases as one: their summed counts, and the loop with the most repeats."""
    worst = max(scores, key=lambda one: one.repeats)
    characters = [one.characters for one in scores if one.characters]
    words = [one.words for one in scores if one.words]
    return worst.replace(
        length=sum(one.length for one in scores),
        characters=total(characters) if characters else None,
        words=total(words) if words else None,
        truncated=any(one.truncated for one in scores),
    )


def total(edits: list[Edits]) -> Edits:
    """The counts of many cases together, whose rate weighs each case by its length."""
    return Edits(
        hits=sum(one.hits for one in edits),
        substitutions=sum(one.substitutions for one in edits),
        deletions=sum(one.deletions for one in edits),
        insertions=sum(one.insertions for one in edits),
    )


def _edits(output: jiwer.CharacterOutput | jiwer.WordOutput) -> Edits:
    return Edits(
        hits=output.hits,
        substitutions=output.substitutions,
        deletions=output.deletions,
        insertions=output.insertions,
    )
