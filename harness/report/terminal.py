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
from harness.core.text import counted, one_line
from harness.report.outline import Outline
from harness.report.page import PAGE_FILE
from harness.report.wording import duration, shown_path
from harness.runs.record import Run, TargetKey, Verdict, target_of

_STYLES = {
    **dict.fromkeys(("pass", "passed", "fixed", "better", "good", "caught"), "green"),
    **dict.fromkeys(("fail", "failed", "newly failing", "worse", "drift", "bad", "missed"), "red"),
    **dict.fromkeys(("error", "not judged", "known", "still failing"), "yellow"),
}
_MOST_LISTED = 25
_MOST_PROGRESS_LINES = 200  # of one status; after them a long run only reports that it is alive
_QUIET_SECONDS = 20.0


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
            table.add_row(*map(self._text, row))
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
    screen.verdict(outline.verdict)
    rows = [(entry.word, outline.where(entry), entry.sentence) for entry in outline.urgent]
    rows += [(c.kind, c.check or "", c.reason) for c in outline.news() if c.kind == "fixed"]
    _print_rows(screen, rows)
    screen.line()
    screen.line(f"Checks: {outline.counts() or 'none'}, in {duration(run.seconds)}.")
    if command := next(filter(None, map(outline.replay, outline.groups["blocking"])), None):
        screen.line("Replay: ", command)
    screen.report(out_dir)


def print_changes(verdict: Verdict) -> None:
    """Every change that blocks, and the first few of each other kind."""
    screen = Screen()
    screen.verdict(verdict)
    several = len(set(map(target_of, verdict.changes))) > 1
    seen: Counter[str] = Counter()
    width = max((len(change.kind) for change in verdict.changes), default=0)
    if verdict.changes:
        screen.line()
    for change in sorted(verdict.changes, key=lambda change: (not change.blocks, change.kind)):
        seen[change.kind] += not change.blocks
        if seen[change.kind] <= _MOST_LISTED:
            where = f" ({target_of(change)})" if several else ""
            screen.status(change.kind, (change.check or "all cases") + where, change.reason, width)
    for kind, count in seen.items():
        if count > _MOST_LISTED:
            screen.line(f"and {count - _MOST_LISTED:,} more that are {kind}")


def _print_rows(screen: Screen, rows: list[tuple[str, str, str]]) -> None:
    if rows:
        screen.line()
    width = max((len(word) for word, _, _ in rows[:_MOST_LISTED]), default=0)
    for row in rows[:_MOST_LISTED]:
        screen.status(*row, width)
    if len(rows) > _MOST_LISTED:
        screen.line(f"and {len(rows) - _MOST_LISTED:,} more")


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
        self._last_line = time.monotonic()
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
            self._requests += 1
            self._update(f", the last on {exchange.engine} in {duration(exchange.seconds)}")

    def check(self, check: Check) -> None:
        with self._lock:
            self._statuses[check.status] += 1
            if self._statuses[check.status] <= _MOST_PROGRESS_LINES:
                if self._tested != target_of(check):
                    self._tested = target_of(check)
                    self._screen.line((str(self._tested), "dim"))
                self._screen.status(check.status, check.id, check.reason)
                self._last_line = time.monotonic()
            self._update()

    def unit_done(self) -> None:
        with self._lock:
            self._done += 1
            self._update()

    def _update(self, detail: str = "") -> None:
        state = (
            f"{self._done:,}/{self._total:,} done, {counted(self._statuses.total(), 'check')}, "
            f"{self._statuses['fail']:,} failed, {counted(self._requests, 'request')}{detail}"
        )
        if self._live:
            self._bar.update(self._task, completed=self._done, description=one_line(state))
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self._screen.line(("...   " + state, "dim"))
            self._last_line = time.monotonic()
