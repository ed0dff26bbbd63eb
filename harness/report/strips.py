"""An output as a strip: where its text is correct, wrong, missing or looping."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from harness.core.answer_text import normalise
from harness.judge.scores import align
from harness.results.sweep import Output

Stretch = tuple[str, int]  # a kind of text, and its length

_CELLS = 100
_SHORTEST_MATCH = 5  # characters; an alignment finds shorter ones in any two texts
_SHORTEST_LONE_MATCH = 15  # where most of the reference is lost, whole words match by chance
_LONGEST = 1.5  # of the reference's length, so that one long loop does not squash every strip


def strips(reference: str | None, outputs: Sequence[Output]) -> list[list[Stretch]]:
    """For each output, its stretches in hundredths of a width that all of them share."""
    measured = [stretches(reference, output) for output in outputs]
    width = max((sum(length for _, length in one) for one in measured), default=0)
    if reference:
        width = min(width, int(len(reference) * _LONGEST))
    return [_cells(_fitted(one, width), width) for one in measured]


def stretches(reference: str | None, output: Output) -> list[Stretch]:
    """In characters. The first copy of a loop is judged as text, and the others are "looping"."""
    if output.score is None:
        return []
    text, loop = output.text, output.score.loop
    cut, end = (loop.onset + loop.period, loop.end) if loop else (len(text), len(text))
    looping = [("looping", end - cut)] if loop else []
    if reference is None:
        return [("unscored", cut), *looping, ("unscored", len(text) - end)]
    spans = align(reference, text[:cut] + text[end:])
    alike = 2 * sum(len(s.reference) for s in spans if s.kind == "correct") > len(reference)
    shortest = min(_SHORTEST_MATCH if alike else _SHORTEST_LONE_MATCH, len(reference))
    found: list[Stretch] = []
    before = len(normalise(text[:cut]))
    for correct, run in groupby(
        spans, lambda s: s.kind == "correct" and len(s.reference) >= shortest
    ):
        wanted, got = map(
            sum, zip(*((len(s.reference), len(s.hypothesis)) for s in run), strict=True)
        )
        found.append(("correct" if correct else "wrong", got))
        before -= got
        if before <= 0:
            found += looping
            looping = []
        found.append(("missing", wanted - got))
    return [(kind, length) for kind, length in found + looping if length > 0]


def _fitted(measured: list[Stretch], width: int) -> list[Stretch]:
    """The loop gives way first, but stays visible."""
    over = max(sum(length for _, length in measured) - width, 0)
    return [
        (kind, max(length - over, min(length, width // 10)) if kind == "looping" else length)
        for kind, length in measured
    ]


def _cells(measured: list[Stretch], width: int) -> list[Stretch]:
    """Each cell takes the kind of most of its characters."""
    kinds = [kind for kind, length in measured for _ in range(length)]
    step = max(width, len(kinds), 1) / _CELLS
    starts = (cell * step for cell in range(round(len(kinds) / step)))
    cells = [kinds[int(start) : max(int(start + step), int(start) + 1)] for start in starts]
    main = (Counter(cell).most_common(1)[0][0] for cell in cells)
    return [(kind, len(list(run))) for kind, run in groupby(main)]
