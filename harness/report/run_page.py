"""The HTML report of a run."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from heapq import nlargest

from harness.core.score import Score
from harness.core.text import line_list
from harness.judge.scores import combined
from harness.report.evidence import evidence_context
from harness.report.outline import GROUPS, Outline
from harness.report.page import render
from harness.results.entries import Entry
from harness.results.run import target_of

# Every check gets a row and a link. These bound the rest, so that a page of 10,000 cases opens.
_MOST_ON_TOP = 8
_MOST_FAILURES_WITH_EVIDENCE = 200
_MOST_OTHERS_WITH_EVIDENCE = 100
_MOST_SCORES = 25

_CER_EDGES = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Scores:
    """The scored checks of one scenario on one engine and model."""

    title: str
    count: int
    whole: Score
    loops: int
    truncated: int
    worst: list[tuple[Entry, Score]]
    histogram: list[tuple[str, int]]  # empty when `worst` shows every case


def run_html(outline: Outline) -> str:
    scores = _scores(outline)
    others = outline.groups["pass"] + outline.groups["skip"]
    others.sort(key=lambda entry: not entry.changes)  # so that a changed answer gets its diff
    detailed = [
        *(outline.urgent + outline.groups["known"])[:_MOST_FAILURES_WITH_EVIDENCE],
        *others[:_MOST_OTHERS_WITH_EVIDENCE],
        *(entry for one in scores for entry, _ in one.worst),
    ]
    return render(
        "run.html",
        {
            **evidence_context(outline.run.thumbnails),
            "outline": outline,
            "run": outline.run,
            "verdict": outline.verdict,
            "titles": GROUPS,
            "top": outline.causes[:_MOST_ON_TOP],
            "detailed": {entry.anchor for entry in detailed},
            "target_of": target_of,
            "line_list": line_list,
            "scores": scores,
        },
    )


def _scores(outline: Outline) -> list[Scores]:
    scored: defaultdict[str, list[tuple[Entry, Score]]] = defaultdict(list)
    for entry in outline.entries:
        if entry.check and entry.check.score:
            where = f": {entry.target}" if outline.several else ""
            scored[entry.scenario + where].append((entry, entry.check.score))
    return [_summarise(title, cases) for title, cases in scored.items()]


def _summarise(title: str, cases: list[tuple[Entry, Score]]) -> Scores:
    scores = [score for _, score in cases]
    characters = [score.characters for score in scores if score.characters]
    bins = Counter(bisect_left(_CER_EDGES, edits.rate) for edits in characters)
    labels = ["0", *(f"\u2264 {edge:g}" for edge in _CER_EDGES[1:]), f"> {_CER_EDGES[-1]:g}"]
    many = len(characters) > _MOST_SCORES
    return Scores(
        title=title,
        count=len(cases),
        whole=combined(scores),
        loops=sum(score.repeats > 0 for score in scores),
        truncated=sum(score.truncated for score in scores),
        worst=nlargest(_MOST_SCORES, cases, key=lambda case: (case[1].cer or 0, case[1].repeats)),
        histogram=[(label, bins[n]) for n, label in enumerate(labels)] if many else [],
    )
