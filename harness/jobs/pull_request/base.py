"""The base's side of each unit of work. It is run once, and kept while its files stay the same."""

import glob
import platform
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.core.check import Check
from harness.core.errors import HarnessError
from harness.core.files import write_atomically
from harness.core.pace import ticking
from harness.core.record import Record, digest
from harness.engines.process import share_cpus
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.outputs import Output
from harness.jobs.pull_request.recording import Ran, Recorder
from harness.jobs.pull_request.shelf import Shelf
from harness.jobs.pull_request.statements import Lines
from harness.jobs.run.baselines import for_the_gate
from harness.jobs.run.units import Unit

# The parts of the harness that decide what a check sends, and what it makes of the answer.
_DECIDING = (
    *("cases", "checkpoints", "checks", "core", "engines", "judge", "jobs/run/runner.py"),
    *("jobs/pull_request/outputs.py", "jobs/pull_request/recording.py"),
)

_CRASHES = ("crashed", "hung", "malformed", "unreachable")


class Before(Record):
    """One check, as it went on the base."""

    check: Check
    outputs: dict[str, Output]
    lines: dict[str, str]  # by file, in hexadecimal
    live: dict[str, str] = {}  # these two are as in `Ran`
    is_alone: bool = True
    precision: str | None = None

    @property
    def crashed(self) -> bool:
        outcomes = {self.check.code, *(one["outcome"] for one in self.outputs.values())}
        return self.check.status == "error" or not outcomes.isdisjoint(_CRASHES)

    def ran(self, file: str) -> Lines:
        return int(self.lines.get(file, "0"), 16)

    def coverage(self) -> Ran:
        lines, live = ({f: int(n, 16) for f, n in one.items()} for one in (self.lines, self.live))
        return Ran(lines, live, self.is_alone)

    def reaches(self, diff: Diff) -> bool:
        """Whether it may run the change. A crash can lose its lines, and a skip can end with it."""
        edits = diff.edits.items()
        return (
            any(self.ran(file) & lines for file, edit in edits for lines in edit.old)
            or (self.crashed and not self.lines)
            or (self.check.code == "unsupported" and any(edit.defines for _, edit in edits))
        )


class _Batch(Record):
    """Checks of one scenario that were made together."""

    checks: tuple[Before, ...]
    offered: tuple[str, ...]  # the ids of all that the scenario has
    paths: tuple[str, ...] = ()  # that they loaded or looked for
    tied: tuple[str, ...] = ()  # the checks whose paths are not known, and so hold for one commit


def on_base(unit: Unit, diff: Diff) -> Unit:
    setup = unit.target.setup
    measured = ("**",) if setup.measured else ()
    setup = setup.replace(engine=f"{setup.name}@{diff.base}", as_of=diff.date, measured=measured)
    return replace(unit, target=replace(unit.target, setup=setup))


def base_results(unit: Unit, diff: Diff, recorder: Recorder) -> dict[str, Before]:
    """By check id. What the base refuses to start is not the change's fault, so it never raises."""
    if not unit.may_have_checks:
        return {}
    unit = on_base(unit, diff)
    unit = replace(unit, choices=replace(unit.choices, keep_going=True))
    shelf = Shelf(diff, unit.target.setup)
    key = _key(unit, shelf)
    batches = [batch for path in shelf.own(key) if (batch := _read(path))]
    if _missing(unit, batches) != []:
        batches = [*_carried(shelf, key), *batches]
    if (missing := _missing(unit, batches)) != []:
        batches.append(made := _made(narrowed(unit, missing) if missing else unit, recorder))
        _write(shelf, key, made)
        batches = batches if missing else [made]
    found = {one.check.id: one for batch in batches for one in batch.checks}
    has_started = any(not is_start(id_) for id_ in found)
    return {
        id_: one
        for id_, one in found.items()
        if (not has_started if is_start(id_) else unit.choices.selects(id_))
    }


def _missing(unit: Unit, batches: list[_Batch]) -> list[str] | None:
    """The checks that have yet to be made, or None if they cannot even be listed.

    A crash may pass, as may a failed download or install, so none is taken from the cache.
    """
    known = {one.check.id for batch in batches for one in batch.checks if not one.crashed}
    offered = dict.fromkeys(id_ for batch in batches for id_ in batch.offered)
    if not (offered or known):
        return None
    return [id_ for id_ in offered if unit.choices.selects(id_) and id_ not in known]


def _carried(shelf: Shelf, key: str) -> Iterator[_Batch]:
    """What other commits' results say of this one. They are stored for it too."""
    for path, changed in shelf.others(key):
        batch = _read(path)
        if batch and batch.paths and changed.isdisjoint(batch.paths):
            kept = [one for one in batch.checks if one.check.id not in batch.tied]
            _write(shelf, key, batch := batch.replace(checks=kept, tied=()), path.name)
            yield batch


def _read(path: Path) -> _Batch | None:
    with suppress(OSError, ValueError):  # a full disk or a restored cache can cut a file short
        return _Batch.model_validate_json(path.read_bytes())
    return None


def _write(shelf: Shelf, key: str, batch: _Batch, name: str = "") -> None:
    name = name or f"{key}-{digest([one.check.id for one in batch.checks])}.json"
    write_atomically(shelf.folder / name, batch.model_dump_json(exclude_defaults=True))


def offered_by(unit: Unit, diff: Diff) -> list[str]:
    """The ids of the checks that the base offers for a unit. It may take a start to list them."""
    shelf = Shelf(diff, (unit := on_base(unit, diff)).target.setup)
    path = shelf.folder / f"offered-{_key(unit, shelf)}.json"
    if batch := _read(path):
        return [*batch.offered]
    with Recorder(diff.base, lambda _: None) as recorder, suppress(HarnessError):
        planned = unit.scenario.checks(recorder.subject(unit))
        ids = [f"{unit.scenario.name}/{name}" for name, _ in planned]
        write_atomically(path, _Batch(checks=(), offered=ids).model_dump_json())
        return ids
    return []


def narrowed(unit: Unit, ids: list[str]) -> Unit:
    return replace(unit, choices=replace(unit.choices, checks=tuple(map(glob.escape, ids))))


def is_start(check_id: str) -> bool:
    """Whether it stands for a scenario that could not list its checks without the engine."""
    return check_id.partition("/")[2] == "start"


def _made(unit: Unit, recorder: Recorder) -> _Batch:
    recorder.offered.clear()
    recorded, info = recorder.recorded(unit), recorder.subject(unit).driver.known_info
    checks = [
        Before(
            check=for_the_gate(one.check),
            outputs=one.outputs,
            lines={file: f"{lines:x}" for file, lines in one.ran.lines.items()},
            live={file: f"{lines:x}" for file, lines in one.ran.live.items()},
            is_alone=one.ran.is_alone,
            precision=info and info.precision,
        )
        for one in recorded
    ]
    return _Batch(
        checks=checks,
        offered=sorted(recorder.offered),
        paths=sorted({path for one in recorded for path in one.ran.paths or ()}),
        tied=[one.check.id for one in recorded if one.ran.paths is None],
    )


def surveyed(units: Sequence[Unit], diff: Diff, jobs: int, what: str) -> list[list[Before]]:
    """The base's results for each unit. `what` names the units in the lines of progress."""

    def one(unit: Unit) -> list[Before]:
        with Recorder(diff.base, lambda _: None) as recorder:
            return list(base_results(unit, diff, recorder).values())

    with ThreadPoolExecutor(jobs, initializer=share_cpus, initargs=(jobs,)) as pool:
        return list(ticking(pool.map(one, units), len(units), f"{what} surveyed on the base"))


def _key(unit: Unit, shelf: Shelf) -> str:
    choices, target = unit.choices, unit.target
    settings = choices.settings.model_dump_json(
        include={"thresholds", "known", "skips", "strict_skips"}
    )
    asked = (unit.scenario.name, unit.case and unit.case.fingerprint())
    setups = (shelf.engine, target.reference and target.reference.fingerprint())
    machine = (platform.system(), platform.machine(), platform.python_version_tuple()[:2])
    return digest((asked, setups, choices.seed, choices.thorough, settings, machine, _own_code()))


@cache
def _own_code() -> str:
    parts = [Path(__file__).parents[2] / name for name in _DECIDING]
    files = [file for part in parts for file in (part, *sorted(part.rglob("*")))]
    return digest([file.read_bytes() for file in files if file.suffix in (".py", ".toml", ".json")])
