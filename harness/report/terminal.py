"""Runs and their progress on a terminal. Text is never read as markup or as an escape."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from harness.core.check import Check
from harness.core.generation import Exchange
from harness.core.pace import QUIET_SECONDS, time_left
from harness.core.text import counted, few, one_line
from harness.report.outline import Outline
from harness.report.page import PAGE_FILE
from harness.report.wording import duration, shell, shown_path
from harness.results.causes import START_CODES, shared_message
from harness.results.entries import stand_in
from harness.results.run import Change, Run, TargetKey, Verdict, target_of

_STYLES = {
    **dict.fromkeys(("pass", "passed", "fixed", "better", "good", "caught"), "green"),
    **dict.fromkeys(("fail", "failed", "newly failing", "worse", "drift", "bad", "missed"), "red"),
    **dict.fromkeys(("regression", "changed", "untested"), "red"),
    **dict.fromkeys(("error", "not judged", "known", "still failing"), "yellow"),
}
_MOST_LISTED = 25
_MOST_NAMED = 4  # of the other checks with one cause
_FEWEST_FOR_A_MATRIX = 3  # engines or models
_MOST_PROGRESS_LINES = 200  # of one status; after them a long run only reports that it is alive


class Screen:
    """Lines and tables, on stdout or stderr."""

    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Each part is text, or text and its style."""
        texts = [self._text(p) if isinstance(p, str) else self._text(*p) for p in parts]
        self.console.print(Text.assemble(*texts), soft_wrap=True)

    def status(self, word: str, name: str, sentence: str, width: int = 5) -> None:
        self.line(
            (word.ljust(width), _STYLES.get(word, "dim")), " ", (name, "bold"), "  ", sentence
        )

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        headers = [Column(self._text(name), overflow="fold") for name in columns]
        table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*(self._text(cell, _STYLES.get(cell, "")) for cell in row))
        if not self.console.is_terminal:
            self.console.width = 1000  # a log has no right edge, and a row is easier to grep whole
        self.console.print(table)

    def verdict(self, verdict: Verdict) -> None:
        style = f"bold {_STYLES[verdict.outcome]}"
        self.line((verdict.outcome.upper(), style), "  ", verdict.headline)

    def report(self, out_dir: Path | None) -> None:
        if out_dir is not None:
            self.line("Report: ", shown_path(out_dir / PAGE_FILE))

    def _text(self, text: str, style: str = "") -> Text:
        encoding = self.console.encoding
        return Text(one_line(text).encode(encoding, "backslashreplace").decode(encoding), style)


def print_run(run: Run, out_dir: Path | None) -> None:
    outline, screen = Outline(run, out_dir), Screen()
    screen.line()
    if len(outline.targets) >= _FEWEST_FOR_A_MATRIX and not run.base:
        _print_matrix(screen, outline)
    _print_findings(screen, outline, [c for c in outline.news() if c.kind != "better"])
    screen.line()
    for sentence in outline.scope():
        screen.line(sentence)
    screen.line(f"Checks: {outline.counts() or 'none'}, in {duration(run.seconds)}.")
    blocking = (entry for entry in outline.urgent if entry.group == "blocking")
    if command := next(filter(None, map(outline.replay, blocking)), None):
        screen.line("Replay: ", command)
    accept = shell(["harness", "accept", outline.run_file or "RUN"])
    is_checkout = run.base and not run.base.is_release
    if is_checkout and run.complete and any(check.code == "changed" for check in run.checks):
        screen.line("If the change is intended: ", accept)
    elif outline.verdict.outcome == "not judged" and any(e.place for e in outline.urgent):
        screen.line("To merge it unjudged: ", accept)
    screen.report(out_dir)


def print_changes(run: Run) -> None:
    """What keeps the run from passing, by cause, and then the other changes."""
    outline = Outline(run, None)
    same = [c for c in outline.verdict.changes if c.kind in ("still failing", "new")]
    _print_findings(Screen(), outline, outline.news() + same)


def _print_findings(screen: Screen, outline: Outline, news: list[Change]) -> None:
    screen.verdict(outline.verdict)
    causes, shown = outline.causes[:_MOST_LISTED], news[:_MOST_LISTED]
    words = [*(cause.lead.word for cause in causes), *(change.kind for change in shown)]
    width = max(map(len, words), default=0)
    if words:
        screen.line()
    for cause in causes:
        screen.status(cause.lead.word, outline.where(cause.lead), cause.lead.sentence, width)
        most = _MOST_LISTED if cause.lead.place else _MOST_NAMED
        named = few(dict.fromkeys(entry.name for entry in cause.others), most)
        for detail in filter(None, (cause.hint, named and f"{cause.also}: {named}")):
            screen.line(" " * (width + 1), (detail, "dim"))
    for change in shown:
        where = f" ({target_of(change)})" if outline.several else ""
        screen.status(change.kind, (change.check or "all cases") + where, change.reason, width)
    if rest := len(outline.causes) + len(news) - len(words):
        screen.line(f"and {rest:,} more")


def _print_matrix(screen: Screen, outline: Outline) -> None:
    one_engine = len({(key.engine, key.options) for key in outline.targets}) == 1
    rows = [
        [key.model if one_engine else str(key), *(entry.word if entry else "" for entry in cells)]
        for key, cells in outline.matrix().items()
    ]
    screen.table([outline.targets[0].engine if one_engine else "", *outline.scenarios], rows)
    for sentence in outline.without_twin():
        screen.line(sentence)
    screen.line()


class Progress:
    """Shows on stderr how far a run is: live on a terminal, in plain lines anywhere else.

    Any thread may report to it.
    """

    def __init__(self, total_units: int) -> None:
        self._screen = Screen(stderr=True)
        console = self._screen.console
        self._live = console.is_interactive and not os.environ.get("CI")
        self._bar = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.BarColumn(bar_width=20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("starting", total=total_units)
        self._total, self._done, self._requests = total_units, 0, 0
        self._statuses: Counter[str] = Counter()
        self._tested: TargetKey | None = None
        self._said: dict[str, str] = {}  # each error that was printed, and its first check
        self._began = self._last_line = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def exchange(self, exchange: Exchange) -> None:
        with self._lock:
            if not self._requests:  # what was installed before it says nothing of the pace
                self._began = time.monotonic() - exchange.seconds
            self._requests += 1
            self._update(f", the last on {exchange.engine} in {duration(exchange.seconds)}")

    def check(self, check: Check) -> None:
        with self._lock:
            self._statuses[check.status] += 1
            message = shared_message(check)
            first = self._said.get(message or "")
            if message:
                self._said.setdefault(message, check.id)
            is_noise = first and check.code in START_CODES and not check.evidence.exchanges
            if self._statuses[check.status] <= _MOST_PROGRESS_LINES and not is_noise:
                if self._tested != target_of(check):
                    self._tested = target_of(check)
                    self._screen.line((str(self._tested), "dim"))
                reason = f"The same as {first}." if first else check.reason
                reason = f"{reason} {stand_in(check)}".rstrip()
                self._screen.status(check.status, check.id, reason)
            self._update()

    def unit_done(self) -> None:
        with self._lock:
            self._done += 1
            self._update()

    def _update(self, detail: str = "") -> None:
        left = time_left(self._began, self._done, self._total)
        state = (
            f"{self._done:,}/{self._total:,} done{left}, "
            f"{counted(self._statuses.total(), 'check')}, {self._statuses['fail']:,} failed, "
            f"{counted(self._requests, 'request')}{detail}"
        )
        if self._live:
            self._bar.update(self._task, completed=self._done, description=one_line(state))
        elif time.monotonic() - self._last_line > QUIET_SECONDS:
            self._screen.line(("...   " + state, "dim"))
            self._last_line = time.monotonic()
