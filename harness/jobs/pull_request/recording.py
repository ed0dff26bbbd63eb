"""Running checks so that each one's outputs, and the lines that it ran, are known."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.generation import Exchange
from harness.engines.driver import Driver
from harness.jobs.pull_request.outputs import Output, key_of, output_of
from harness.jobs.pull_request.statements import Lines, as_lines
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit


@dataclass(frozen=True)
class Recorded:
    check: Check
    exchanges: dict[str, Exchange]  # the first of each kind that it used
    outputs: dict[str, Output]  # of the same
    lines: dict[str, Lines]  # by file
    overlaps: bool  # whether it had several requests in flight


class Recorder(Runner):
    """`root` is the checkout from which files are named."""

    def __init__(self, root: Path, on_exchange: Callable[[Exchange], None]) -> None:
        super().__init__(self._heard)
        self._root, self._pass_on = root, on_exchange
        self._folder = tempfile.TemporaryDirectory()
        self._outputs: dict[tuple[int, int], Output] = {}

    def recorded(self, unit: Unit) -> list[Recorded]:
        driver, made = self.subject(unit).driver, []
        for check, used, folders in self._with_uses(driver, unit):
            exchanges = {key_of(one): one for one in reversed(used) if not one.overlapped}
            outputs = {key: self._outputs[e.process, e.sequence] for key, e in exchanges.items()}
            made.append((check, exchanges, outputs, folders, any(one.overlapped for one in used)))
        self.close()  # a process saves its lines as it ends
        read = cache(self._read)
        return [
            Recorded(check, exchanges, outputs, _union(map(read, folders)), overlaps)
            for check, exchanges, outputs, folders, overlaps in made
        ]

    def _with_uses(
        self, driver: Driver, unit: Unit
    ) -> Iterator[tuple[Check, list[Exchange], set[Path]]]:
        asked, started = len(driver.consulted), len(driver.starts)
        for check in self.checks(unit):
            used = driver.consulted[asked:]
            processes = {one.process for one in (*used, *check.evidence.exchanges)}
            folders = {path for number, path in driver.line_folders.items() if number in processes}
            yield check, used, folders | set(driver.starts[started:])
            asked, started = len(driver.consulted), len(driver.starts)

    def _driver(self, setup: Setup) -> Driver:
        lines_in = Path(self._folder.name) if setup.measured else None
        return Driver(setup, on_exchange=self._on_exchange, lines_in=lines_in)

    def _heard(self, exchange: Exchange) -> None:
        self._outputs[exchange.process, exchange.sequence] = output_of(exchange)
        self._pass_on(exchange)

    def _read(self, folder: Path) -> dict[str, Lines]:
        return _union(
            {
                Path(file).relative_to(self._root).as_posix(): as_lines(numbers)
                for file, numbers in json.loads(saved.read_bytes()).items()
            }
            for saved in folder.glob("*.json")
        )


def _union(parts: Iterable[dict[str, Lines]]) -> dict[str, Lines]:
    union: dict[str, Lines] = defaultdict(int)
    for part in parts:
        for file, lines in part.items():
            union[file] |= lines
    return dict(union)
