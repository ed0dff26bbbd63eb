"""Running checks so that each one's outputs, and the lines that it ran, are known."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.generation import Exchange
from harness.engines.driver import Driver
from harness.jobs.pull_request.outputs import Output, key_of, output_of
from harness.jobs.pull_request.statements import Lines, as_lines
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit

OPENED: Lines = 1  # line 0, which stands for the file as a whole


@dataclass(frozen=True)
class Ran:
    """By file, the lines that some processes ran."""

    lines: dict[str, Lines] = field(default_factory=dict)
    live: dict[str, Lines] = field(default_factory=dict)  # those that ran outside any import
    is_alone: bool = True  # False if the processes also took the requests of other checks
    arcs: frozenset[tuple[str, int, int]] = frozenset()  # a file, a line and the one that ran next
    # The paths that they loaded or looked for. None if a process was lost with its record.
    paths: frozenset[str] | None = frozenset()

    @classmethod
    def together(cls, parts: list["Ran"]) -> "Ran":
        return cls(_union(one.lines for one in parts), _union(one.live for one in parts))


@dataclass(frozen=True)
class Recorded:
    check: Check
    exchanges: dict[str, Exchange]  # the first of each kind that it used
    outputs: dict[str, Output]  # of the same
    ran: Ran
    overlaps: bool  # whether it had several requests in flight


class Recorder(Runner):
    """`root` is the checkout from which files are named."""

    def __init__(self, root: Path, on_exchange: Callable[[Exchange], None]) -> None:
        super().__init__(self._heard)
        self._root, self._pass_on = root, on_exchange
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._outputs: dict[tuple[int, int], Output] = {}

    def recorded(self, unit: Unit) -> list[Recorded]:
        driver = self.subject(unit).driver
        made = list(self._with_uses(driver, unit))
        self.close()  # a process saves its lines as it ends
        read, recorded = cache(partial(saved_in, self._root)), []
        for check, used, started in made:
            exchanges = {key_of(one): one for one in reversed(used) if not one.overlapped}
            outputs = {key: self._outputs[e.process, e.sequence] for key, e in exchanges.items()}
            own = {(one.process, one.sequence) for one in (*used, *check.evidence.exchanges)}
            folders = {*started, *(driver.line_folders.get(process) for process, _ in own)} - {None}
            taken = (e for e in driver.log if driver.line_folders.get(e.process) in folders)
            saved = [one for folder in folders for one in read(folder)]
            ran = Ran(
                _union(one.lines for one in saved),
                _union(one.live for one in saved),
                all((one.process, one.sequence) in own for one in taken),
                frozenset(arc for one in saved for arc in one.arcs),
                # The first start told every check what the engine offers.
                _paths(map(read, {*folders, *driver.starts[:1]})),
            )
            overlaps = any(one.overlapped for one in used)
            recorded.append(Recorded(check, exchanges, outputs, ran, overlaps))
        return recorded

    def _with_uses(
        self, driver: Driver, unit: Unit
    ) -> Iterator[tuple[Check, list[Exchange], list[Path]]]:
        """Each check, with the exchanges that it used and the folders of its own starts."""
        asked, started = len(driver.consulted), len(driver.starts)
        for check in self.checks(unit):
            yield check, driver.consulted[asked:], driver.starts[started:]
            asked, started = len(driver.consulted), len(driver.starts)

    def _driver(self, setup: Setup) -> Driver:
        lines_in = Path(self._folder.name) if setup.measured else None
        return Driver(setup, on_exchange=self._on_exchange, lines_in=lines_in)

    def _heard(self, exchange: Exchange) -> None:
        self._outputs[exchange.process, exchange.sequence] = output_of(exchange)
        self._pass_on(exchange)


def saved_in(root: Path, folder: Path) -> list[Ran]:
    """What each process left there. Files are named from `root`."""

    def short(path: str) -> str:
        return path.removeprefix(f"{root}/")

    def of(saved: dict[str, Any]) -> Ran:
        live, imported = (
            {short(file): as_lines(numbers) for file, numbers in saved[kind].items()}
            for kind in ("live", "imported")
        )
        arcs = ((short(f), a, b) for f, own in saved.get("arcs", {}).items() for a, b in own)
        paths = frozenset((*live, *imported, *map(short, saved.get("sought", ()))))
        return Ran(_union([live, imported]), live, arcs=frozenset(arcs), paths=paths)

    return [of(json.loads(path.read_bytes())) for path in folder.glob("*.json")]


def _paths(starts: Iterable[list[Ran]]) -> frozenset[str] | None:
    saved = list(starts)
    paths = frozenset(path for start in saved for one in start for path in one.paths or ())
    return paths if saved and all(saved) else None


def _union(parts: Iterable[dict[str, Lines]]) -> dict[str, Lines]:
    union: dict[str, Lines] = defaultdict(int)
    for part in parts:
        for file, lines in part.items():
            union[file] |= lines
    return dict(union)
