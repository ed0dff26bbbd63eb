"""From a matrix of engines, models, scenarios and datasets to numbered units of work."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cases.datasets import bundled_cases, load_dataset
from harness.core.cards import DEFAULT_MODEL
from harness.core.case import Case
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.record import digest
from harness.core.settings import Matrix, Settings
from harness.engines.registry import DEFAULT_ENGINE, check_name, find_setup
from harness.scenarios import DEFAULT, find_scenarios
from harness.scenarios.scenario import Scenario

NO_REFERENCE = "none"


@dataclass(frozen=True)
class Target:
    setup: Setup
    reference: Setup | None
    reference_required: bool  # named by the user, so its absence is an error and not a skip


@dataclass(frozen=True)
class Choices:
    """What holds for every unit of a run."""

    settings: Settings = field(default_factory=Settings)
    seed: int = 0
    thorough: bool = False
    checks: tuple[str, ...] = ()  # patterns of the ids to run; empty is all
    narrowed: bool = False  # to some checks, or to a dataset that the settings need not list


@dataclass(frozen=True)
class Unit:
    """Whole histories, which one machine runs from start to end: a scenario, or one case of it."""

    target: Target
    scenario: Scenario
    case: Case | None
    choices: Choices


@dataclass(frozen=True)
class Plan:
    units: tuple[Unit, ...]
    choices: Choices

    def targets(self) -> list[Target]:
        return list({id(unit.target): unit.target for unit in self.units}.values())

    def digest(self) -> str:
        """Equal on every machine that is asked for the same work."""
        asked = (self.choices.seed, self.choices.thorough, self.choices.checks)
        engines = [
            (setup.engine, setup.card.name, setup.card.prompt, sorted(setup.options.items()))
            for setup in self._setups()
        ]
        work = [
            (*_key(unit), unit.case.fingerprint() if unit.case else None) for unit in self.units
        ]
        return digest([asked, *engines, *work])

    def sources(self, out: Path) -> str:
        """Changes when a card does, or a local file that an engine or a model comes from.

        The run's own folder, `out`, may lie among those files.
        """
        parts: list[object] = []
        for setup in self._setups():
            card = setup.card
            names = (card.weights, card.gguf.model, card.gguf.mmproj, setup.version)
            parts += [card.fingerprint(), *(_files(Path(name), out) for name in names if name)]
        return digest(parts)

    def _setups(self) -> list[Setup]:
        return [s for target in self.targets() for s in (target.setup, target.reference) if s]


def make_plan(
    rows: Sequence[Matrix], choices: Choices, base: Path = Path(), extra: Sequence[Scenario] = ()
) -> Plan:
    """Paths in `rows` are relative to `base`. Bad names and datasets are refused here."""
    targets: dict[tuple[str, str], Target] = {}
    units: dict[tuple[str, ...], Unit] = {}
    usual = ("all",) if choices.checks else DEFAULT
    for row in rows:
        scenarios = [*find_scenarios(row.scenarios or usual), *extra]
        row_targets = [
            _target(row, engine, _beside(base, model), base, choices.settings.time_limit)
            for engine in row.engines or [DEFAULT_ENGINE]
            for model in row.models or [DEFAULT_MODEL]
        ]
        cases = _cases(row, base)
        for target in row_targets:
            known = targets.setdefault((target.setup.engine, target.setup.card.name), target)
            if known != target:
                raise UsageError(
                    f"{target.setup.engine} on {target.setup.card.name} is listed twice with "
                    "different options or references. Give each its own card file and name."
                )
            for scenario in scenarios:
                for case in _cases_for(scenario, cases):
                    unit = Unit(known, scenario, case, choices)
                    if units.setdefault(_key(unit), unit).case != case:
                        raise UsageError(
                            f"Two datasets have a case named {_key(unit)[-1]!r}. "
                            "List them in one matrix entry, which tells them apart."
                        )
    # A target's units stand together, so that they share its fresh answers.
    order: dict[tuple[str, ...], int] = {key: index for index, key in enumerate(targets)}
    return Plan(tuple(sorted(units.values(), key=lambda u: order[_key(u)[:2]])), choices)


def select(settings: Settings, flags: Matrix) -> list[Matrix]:
    """The whole matrix of the settings or, when flags choose, its first entry as they change it."""
    given = {name: value for name, value in vars(flags).items() if value != getattr(Matrix(), name)}
    rows = list(settings.matrix) or [Matrix()]
    if not chooses(flags):
        return [row.replace(**given) for row in rows]
    inherited: dict[str, object] = {}
    if flags.engines:
        inherited |= {"options": {}, "against": None, "against_options": {}}
    if flags.models:
        inherited |= {"mmproj": None}
    return [rows[0].replace(**inherited | given)]


def chooses(flags: Matrix) -> bool:
    return bool(flags.engines or flags.models or flags.scenarios or flags.datasets)


def _target(row: Matrix, engine: str, model: str, base: Path, time_limit: float) -> Target:
    mmproj = base / row.mmproj if row.mmproj else None
    setup = find_setup(engine, model, mmproj=mmproj, options=row.options)
    setup = setup.replace(time_limit=time_limit)
    against = row.against or _usual_reference(setup)
    if against == NO_REFERENCE:
        return Target(setup, None, False)
    reference = setup.replace(engine=against, options=row.against_options, role="reference")
    check_name(reference)
    return Target(setup, reference, row.against is not None)


def _usual_reference(setup: Setup) -> str:
    if setup.name == DEFAULT_ENGINE:
        return "llama-cpp"
    # A server's model may be far larger than this machine should download unasked.
    has_weights = setup.card.twin or (setup.card.weights and not setup.card.served)
    return DEFAULT_ENGINE if has_weights else NO_REFERENCE


def _beside(base: Path, model: str) -> str:
    return str(base / model) if (base / model).exists() and base != Path() else model


def _cases(row: Matrix, base: Path) -> list[Case] | None:
    """The user's cases, or None for the bundled ones."""
    cases, problems = [], []
    for name in row.datasets:
        try:
            loaded = load_dataset(base / name, columns=row.columns or None, dpi=row.dpi)
        except UsageError as error:
            problems.append(str(error))
            continue
        prefix = f"{name}/" if len(row.datasets) > 1 else ""
        cases += [case.replace(name=prefix + case.name) for case in loaded]
    if problems:
        raise UsageError("\n".join(problems))
    return cases if row.datasets else None


def _cases_for(scenario: Scenario, cases: list[Case] | None) -> Iterator[Case | None]:
    if scenario.plan:
        yield None
    if scenario.plan_case:
        suited = (
            case
            for case in cases or bundled_cases()
            if not case.scenarios or scenario.name in case.scenarios
        )
        yield from itertools.islice(suited, scenario.max_cases if cases else None)


def _key(unit: Unit) -> tuple[str, ...]:
    setup = unit.target.setup
    return setup.engine, setup.card.name, unit.scenario.name, unit.case.name if unit.case else ""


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
