"""Error rates and repeats of a hypothesis against its reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import jiwer
from rapidfuzz.distance import Levenshtein

from harness.core.answer_text import lower, normalise
from harness.core.score import Edits, Score
from harness.judge.loops.detect import detect_loop

SpanKind = Literal["correct", "wrong", "missing", "extra"]

_ANLS_THRESHOLD = 0.5  # as in ST-VQA and DocVQA
_KINDS: dict[str, SpanKind] = {
    "equal": "correct",
    "substitute": "wrong",
    "delete": "missing",
    "insert": "extra",
}


@dataclass(frozen=True)
class Span:
    """A stretch of an alignment, in normalised text that keeps its letter case."""

    kind: SpanKind
    reference: str
    hypothesis: str


def score(
    hypothesis: str,
    reference: str | Sequence[str] | None,
    *,
    truncated: bool = False,
    keep_case: bool = False,
) -> Score:
    """Of several accepted answers, the best counts.

    With no reference there are no error rates, and every copy after the first is a repeat.
    """
    accepted = [reference] if isinstance(reference, str) else reference or ()
    best = closest(hypothesis, accepted, keep_case=keep_case)
    loop, repeats = detect_loop(hypothesis, best)
    characters = words = anls = exact = None
    if best is not None:
        pair = normalise(best, keep_case=keep_case), normalise(hypothesis, keep_case=keep_case)
        characters = Edits.model_validate(jiwer.process_characters(*pair), from_attributes=True)
        words = Edits.model_validate(jiwer.process_words(*pair), from_attributes=True)
        apart = characters.errors / max(*map(len, pair), 1)
        for other in (normalise(one, keep_case=keep_case) for one in accepted if one != best):
            apart = min(apart, Levenshtein.normalized_distance(other, pair[1]))
        anls, exact = 1 - apart if apart < _ANLS_THRESHOLD else 0.0, float(not apart)
    return Score(
        length=len(hypothesis),
        repeats=repeats,
        loop=loop,
        characters=characters,
        words=words,
        anls=anls,
        exact=exact,
        truncated=truncated,
    )


def closest(hypothesis: str, accepted: Sequence[str], *, keep_case: bool = False) -> str | None:
    """The accepted answer that gives the lowest CER."""
    if len(accepted) < 2:
        return accepted[0] if accepted else None
    got = normalise(hypothesis, keep_case=keep_case)

    def rate(answer: str) -> float:
        wanted = normalise(answer, keep_case=keep_case)
        return Levenshtein.distance(wanted, got) / max(len(wanted), 1)

    return min(accepted, key=rate)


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
    return worst.replace(
        length=sum(one.length for one in scores),
        characters=_total([one.characters for one in scores]),
        words=_total([one.words for one in scores]),
        anls=_mean([one.anls for one in scores]),
        exact=_mean([one.exact for one in scores]),
        truncated=any(one.truncated for one in scores),
    )


def _total(edits: list[Edits | None]) -> Edits | None:
    """The counts of many cases together, whose rate weighs each case by its length."""
    known = [one.model_dump() for one in edits if one]
    return Edits(**{name: sum(one[name] for one in known) for name in known[0]}) if known else None


def _mean(figures: list[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None
