"""From a matrix of engines, models, scenarios and datasets to numbered units of work."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from harness.cases.datasets import bundled_cases, load_dataset
from harness.checkpoints.twins.generic import twin_names
from harness.checks import DEFAULT, find_scenarios
from harness.checks.scenario import Scenario
from harness.core.cards import DEFAULT_MODEL, TWIN
from harness.core.case import Case
from harness.core.cpus import most_jobs
from harness.core.engine import Setup, StartRefusedError
from harness.core.errors import HarnessError, UsageError
from harness.core.generation import Exchange
from harness.core.record import digest
from harness.core.settings import Matrix, Settings
from harness.engines.registry import (
    DEFAULT_ENGINE,
    find_setup,
)
from harness.jobs.run.references import for_recording, recording_of, reference_for
from harness.jobs.run.runner import Runner
from harness.jobs.run.twins import models_named, twins_by_architecture
from harness.jobs.run.units import NO_REFERENCE, Choices, Target, Unit, matches
from harness.results.run import Base, Run, TargetKey, target_of


@dataclass(frozen=True)
class Plan:
    units: tuple[Unit, ...]
    choices: Choices
    base: Base | None = None
    runner: Callable[[Callable[[Exchange], None]], Runner] = Runner

    @classmethod
    def of(
        cls,
        target: Target,
        scenarios: Sequence[Scenario],
        choices: Choices,
        cases: Sequence[Case] | None = None,
    ) -> "Plan":
        """The scenarios on one target. Without `cases` they read the bundled ones."""
        units = (Unit(target, s, case, choices) for s in scenarios for case in _cases_for(s, cases))
        return cls(tuple(units), choices)

    def mistake(self, run: Run) -> HarnessError | None:
        """Bad usage that shows only once the checks have been made."""
        if run.checks and all(check.code == "rejected" for check in run.checks):
            return StartRefusedError(run.checks[0].reason)
        for pattern in self.choices.checks if run.complete and run.shard_count == 1 else ():
            if pattern == "calls/*" and self.base and run.checks:
                continue  # it is no typo: none of the engine's own tests need reach a change
            if not (run.counts()["error"] or any(matches(c.id, pattern) for c in run.checks)):
                return UsageError(
                    f"No check matches --check {pattern!r}. Ids look like swap/image-first."
                )
        return None

    def targets(self) -> list[Target]:
        return list({id(unit.target): unit.target for unit in self.units}.values())

    def jobs(self) -> int:
        """How many units can run at once by default. Only a twin is sure to fit in memory twice."""
        are_small = all(t.setup.card.twin and not t.setup.is_server for t in self.targets())
        return most_jobs() if are_small and self.base else 1

    def without_twin(self) -> dict[str, tuple[str, ...]]:
        """By engine, the architectures that a run of every twin still leaves untested."""
        setups = {t.setup.engine: t.setup for t in self.targets() if self.choices.every_twin}
        found = {}
        for engine, setup in setups.items():
            with suppress(HarnessError):  # its checks say why it cannot be installed
                offered = twins_by_architecture(setup, twin_names())
                found[engine] = tuple(name for name, twins in offered.items() if not twins)
        return {engine: names for engine, names in found.items() if names}

    def digest(self) -> str:
        """Equal on every machine that is asked for the same work."""
        asked = (self.choices.seed, self.choices.thorough, self.choices.checks)
        engines = [
            (setup.engine, setup.card.name, setup.card.prompt, sorted(setup.options.items()))
            for setup in self._setups()
        ]
        work = [
            (*key[:2], scenario, case, unit.case.fingerprint() if unit.case else None)
            for unit in self.units
            for key, scenario, case in [_key(unit)]
        ]
        return digest([asked, *engines, *work])

    def sources(self, out: Path) -> str:
        """A digest of the cards, and of the local files that engines and models come from.

        The run's own folder, `out`, may lie among those files, and is left out.
        """
        parts, files = list[object](), cache(_files)
        for setup in self._setups():
            card = setup.card
            names = (
                card.weights,
                card.gguf.model,
                card.gguf.mmproj,
                setup.recording or setup.version,
            )
            parts += [card.fingerprint(), *(files(Path(name), out) for name in names if name)]
        return digest(parts)

    def settings_digest(self, out: Path) -> str:
        """Of what decides a check's status. The time limit is left out, so it can be raised."""
        settings = self.choices.settings
        deciding = settings.model_dump_json(
            include={"thresholds", "known", "skips", "strict_skips"}, exclude_defaults=True
        )
        return digest([deciding, *(_files(Path(path), out) for path in settings.reproductions)])

    def _setups(self) -> list[Setup]:
        return [s for target in self.targets() for s in (target.setup, target.reference) if s]


def make_plan(
    rows: Sequence[Matrix], choices: Choices, base: Path = Path(), extra: Sequence[Scenario] = ()
) -> Plan:
    """Paths in `rows` are relative to `base`. Bad names and datasets are refused here."""
    found = [(row, targets(row, base, choices.settings)) for row in rows]
    # A target's units stand together, so that they share its fresh answers.
    by_key = {target_of(target.setup): target for _, listed in found for target in listed}
    units: dict[TargetKey, dict[object, Unit]] = {key: {} for key in by_key}
    every_twin = any(f"{TWIN}*" in row.models for row in rows)
    choices = replace(choices, keep_going=len(by_key) > 1, every_twin=every_twin)
    for row, listed in found:
        recording = recording_of(listed[0]) if listed else None
        usual = ("all",) if choices.checks else recording.cases if recording else DEFAULT
        scenarios = find_scenarios(row.scenarios or usual)
        cases = cases_of(row, base)
        for target in listed:
            if target != by_key[key := target_of(target.setup)]:
                raise UsageError(
                    f"{key} is listed twice, with different references or cards. "
                    "Give each its own card file and name."
                )
            own = [s for s in scenarios if len(scenarios) == 1 or not _repeats(s, target, listed)]
            for unit in for_recording(Plan.of(by_key[key], [*own, *extra], choices, cases).units):
                if units[key].setdefault(_key(unit), unit).case != unit.case:
                    raise UsageError(
                        f"Two datasets have a case named {_key(unit)[-1]!r}. "
                        "List them in one matrix entry, which tells them apart."
                    )
    return Plan(tuple(unit for own in units.values() for unit in own.values()), choices)


def _repeats(scenario: Scenario, target: Target, listed: Sequence[Target]) -> bool:
    """Whether an earlier target has the same engine, and so would get the very same checks."""
    alike = [
        one
        for one in listed
        if one.setup.engine == target.setup.engine and scenario.ignores(one.setup.card)
    ]
    return target in alike[1:]


def select(settings: Settings, flags: Matrix) -> list[Matrix]:
    """The whole matrix of the settings or, when flags choose, its first entry as they change it."""
    given = {name: value for name, value in vars(flags).items() if value != getattr(Matrix(), name)}
    rows = [
        row.replace(encoding=row.encoding or settings.encoding)
        for row in settings.matrix or [Matrix()]
    ]
    if not chooses(flags):
        return [row.replace(**given) for row in rows]
    inherited: dict[str, object] = {}
    if flags.engines:
        inherited |= {"options": {}, "against": None, "against_options": {}}
    if flags.models:
        inherited |= {"mmproj": None, "against_model": None}
    return [rows[0].replace(**inherited | given)]


def chooses(flags: Matrix) -> bool:
    return bool(flags.engines or flags.models or flags.scenarios or flags.datasets)


def setups(row: Matrix, base: Path, settings: Settings) -> Iterator[Setup]:
    """Each engine of a matrix entry with each of its models."""
    mmproj = base / row.mmproj if row.mmproj else None
    for engine in row.engines or [DEFAULT_ENGINE]:
        bare = find_setup(engine, DEFAULT_MODEL).replace(packages=settings.packages)
        names = row.models or [DEFAULT_MODEL]
        for model in (one for name in names for one in models_named(name, bare, base)):
            named = str(base / model) if base != Path() and (base / model).exists() else model
            setup = find_setup(engine, named, mmproj=mmproj, options=row.options)
            yield setup.replace(time_limit=settings.time_limit, packages=settings.packages)


def targets(row: Matrix, base: Path, settings: Settings) -> list[Target]:
    return [
        Target(
            setup,
            reference_for(setup, row.against, row.against_options, row.against_model, base),
            bool(row.against_model) or row.against not in (None, NO_REFERENCE),
        )
        for setup in setups(row, base, settings)
    ]


def cases_of(row: Matrix, base: Path) -> list[Case] | None:
    """The user's cases, or None for the bundled ones."""
    cases, problems = [], []
    for name in row.datasets:
        try:
            loaded = load_dataset(
                base / name, columns=row.columns or None, dpi=row.dpi, encoding=row.encoding
            )
        except UsageError as error:
            problems.append(str(error))
            continue
        prefix = f"{name}/" if len(row.datasets) > 1 else ""
        cases += [case.replace(name=prefix + case.name) for case in loaded]
    if problems:
        raise UsageError("\n".join(problems))
    return cases if row.datasets else None


def _cases_for(scenario: Scenario, cases: Sequence[Case] | None) -> Iterator[Case | None]:
    if scenario.plan_case:
        suited = (
            case
            for case in cases or bundled_cases()
            if not case.scenarios or scenario.name in case.scenarios
        )
        yield from itertools.islice(suited, scenario.max_cases if cases else None)
    if scenario.plan and not (cases and scenario.plan_case):
        yield None


def _key(unit: Unit) -> tuple[TargetKey, str, str]:
    return target_of(unit.target.setup), unit.scenario.name, unit.case.name if unit.case else ""


def _files(path: Path, out: Path) -> list[tuple[str, int, int]]:
    found = [path] if path.is_file() else sorted(path.rglob("*")) if path.is_dir() else []
    if path.resolve() in out.resolve().parents:
        written = path / out.resolve().relative_to(path.resolve())
        found = [file for file in found if not file.is_relative_to(written)]
    return [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for file in found
        if file.is_file() and not _incidental(file.relative_to(path))
    ]


def _incidental(relative: Path) -> bool:
    return any(
        part.startswith(".") or part in ("__pycache__", "reports") for part in relative.parts
    )
