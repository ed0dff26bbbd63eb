"""The base's side of each unit of work. It is run once for a commit, and then cached."""

import glob
import platform
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.core.check import Check
from harness.core.files import cached, write_atomically
from harness.core.pace import ticking
from harness.core.record import Record, digest
from harness.engines.process import share_cpus
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.outputs import Output
from harness.jobs.pull_request.recording import Ran, Recorder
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


class _Stored(Record):
    checks: tuple[Before, ...]


def on_base(unit: Unit, diff: Diff) -> Unit:
    setup = unit.target.setup
    measured = ("**",) if setup.measured else ()
    setup = setup.replace(engine=f"{setup.name}@{diff.base}", as_of=diff.date, measured=measured)
    return replace(unit, target=replace(unit.target, setup=setup))


def base_results(unit: Unit, diff: Diff, recorder: Recorder) -> dict[str, Before]:
    """By check id. What the base refuses to start is not the change's fault, so it never raises."""
    unit = on_base(unit, diff)
    unit = replace(unit, choices=replace(unit.choices, keep_going=True))
    every_check = replace(unit, choices=replace(unit.choices, checks=()))
    folder = cached("bases", diff.commit, lambda _: None, expires=True)
    paths = [folder / f"{_key(one)}.json" for one in (unit, every_check)]
    stored = _stored(paths)
    checks = {one.check.id: one for one in stored or () if _is_selected(one, unit)}
    # A crash may pass, as may a failed download or install, so none is taken from the cache.
    doubted = [id_ for id_, one in checks.items() if one.crashed]
    if stored is None or any(map(is_start, doubted)):
        checks = _made(unit, recorder)
    elif doubted:
        checks |= _made(narrowed(unit, doubted), recorder)
    if stored is None or doubted:
        text = _Stored(checks=[*checks.values()]).model_dump_json(exclude_defaults=True)
        write_atomically(paths[0], text)
    return checks


def narrowed(unit: Unit, ids: list[str]) -> Unit:
    return replace(unit, choices=replace(unit.choices, checks=tuple(map(glob.escape, ids))))


def is_start(check_id: str) -> bool:
    """Whether it stands for a scenario that could not list its checks without the engine."""
    return check_id.partition("/")[2] == "start"


def _is_selected(before: Before, unit: Unit) -> bool:
    return unit.choices.selects(before.check.id) or is_start(before.check.id)


def _made(unit: Unit, recorder: Recorder) -> dict[str, Before]:
    recorded, info = recorder.recorded(unit), recorder.subject(unit).driver.known_info
    return {
        one.check.id: Before(
            check=for_the_gate(one.check),
            outputs=one.outputs,
            lines={file: f"{lines:x}" for file, lines in one.ran.lines.items()},
            live={file: f"{lines:x}" for file, lines in one.ran.live.items()},
            is_alone=one.ran.is_alone,
            precision=info and info.precision,
        )
        for one in recorded
    }


def surveyed(units: Sequence[Unit], diff: Diff, jobs: int, what: str) -> list[list[Before]]:
    """The base's results for each unit. `what` names the units in the lines of progress."""

    def one(unit: Unit) -> list[Before]:
        with Recorder(diff.base, lambda _: None) as recorder:
            return list(base_results(unit, diff, recorder).values())

    with ThreadPoolExecutor(jobs, initializer=share_cpus, initargs=(jobs,)) as pool:
        return list(ticking(pool.map(one, units), len(units), f"{what} surveyed on the base"))


def _stored(paths: list[Path]) -> tuple[Before, ...] | None:
    """From the first file that is whole. A full disk or a restored cache can cut one short."""
    for path in paths:
        with suppress(OSError, ValueError):
            return _Stored.model_validate_json(path.read_bytes()).checks
    return None


def _key(unit: Unit) -> str:
    choices, target = unit.choices, unit.target
    settings = choices.settings.model_dump_json(
        include={"thresholds", "known", "skips", "strict_skips"}
    )
    asked = (unit.scenario.name, unit.case and unit.case.fingerprint(), choices.checks)
    setups = (target.setup.fingerprint(), target.reference and target.reference.fingerprint())
    machine = (platform.system(), platform.machine(), platform.python_version_tuple()[:2])
    return digest((asked, setups, choices.seed, choices.thorough, settings, machine, _own_code()))


@cache
def _own_code() -> str:
    parts = [Path(__file__).parents[2] / name for name in _DECIDING]
    files = [file for part in parts for file in (part, *sorted(part.rglob("*")))]
    return digest([file.read_bytes() for file in files if file.suffix in (".py", ".toml", ".json")])
