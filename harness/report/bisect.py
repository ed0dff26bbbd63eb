"""A bisect, as a page and on a terminal."""

from itertools import groupby
from pathlib import Path

from harness.core.files import write_atomically
from harness.core.text import counted
from harness.report.evidence import evidence_context
from harness.report.page import PAGE_FILE, render
from harness.report.terminal import Screen
from harness.results.bisect import Bisection, Revision, Trial

_MOST_SUSPECTS = 20


def write_bisect(bisection: Bisection, out_dir: Path) -> None:
    context = {"bisection": bisection, "timeline": _timeline(bisection), "answer": _answer}
    page = render("bisect.html", evidence_context(bisection.thumbnails) | context)
    write_atomically(out_dir / PAGE_FILE, page)


def print_bisect(bisection: Bisection, out_dir: Path | None = None) -> None:
    screen = Screen()
    screen.line()
    for item in _timeline(bisection):
        if isinstance(item, Trial):
            screen.status(item.side, item.revision.name, item.reason, 4)
        else:
            screen.line((f"     {counted(len(item), 'revision')} not tried", "dim"))
    screen.line()
    screen.line((bisection.headline, "bold"))
    for change in bisection.transitions:
        suspects = change.suspects
        screen.line(f"{change.kind.capitalize()} in{' one of' if suspects[1:] else ''}:")
        for revision in suspects[:_MOST_SUSPECTS]:
            screen.line(
                "  ", "  ".join(filter(None, (revision.name, revision.date, revision.title)))
            )
        if rest := suspects[_MOST_SUSPECTS:]:
            screen.line(f"  and {len(rest):,} more")
    for note in bisection.notes:
        screen.line("Note: ", note)
    screen.report(out_dir)


def _timeline(bisection: Bisection) -> list[Trial | list[Revision]]:
    """The trials, oldest first, with each stretch of untried revisions as one item."""
    items: list[Trial | list[Revision]] = []
    for untried, pairs in groupby(bisection.timeline(), key=lambda pair: pair[1] is None):
        if untried:
            items.append([revision for revision, _ in pairs])
        else:
            items += [trial for _, trial in pairs if trial]
    return items


def _answer(trial: Trial, other: Trial) -> str | None:
    """What this side gave for the request that goes wrong on the bad side."""
    bad = (trial if trial.side == "bad" else other).check
    if trial.check is None or bad is None:
        return None
    if bad.evidence.focus is not None:
        wrong = bad.evidence.exchanges[bad.evidence.focus]
        asked = wrong.label, wrong.request.fingerprint()
        for exchange in trial.check.evidence.exchanges:
            if (exchange.label, exchange.request.fingerprint()) == asked:
                failure = exchange.failure
                return f"[{failure.kind}] {failure.message}" if failure else exchange.text
    return trial.check.evidence.actual
