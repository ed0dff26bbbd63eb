"""From `--base` and the other flags to a plan."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec as find_module
from pathlib import Path

from harness.checkpoints.templates import standard_names
from harness.checkpoints.twins.generic import twin_names
from harness.checks import DEFAULT, NAMES, find_scenarios
from harness.checks.tools import WITHOUT_TEMPLATE
from harness.core.cards import OWN, TWIN
from harness.core.engine import Setup
from harness.core.errors import HarnessError, UsageError
from harness.core.record import digest
from harness.core.settings import SETTINGS_FILE, Matrix
from harness.core.text import few, first_line
from harness.engines.environments import checkouts
from harness.engines.environments.environments import named_path
from harness.engines.environments.git import commit_date, git
from harness.engines.registry import AUTHORITY, find_setup, find_spec, own_engine
from harness.engines.spec import Spec, specs
from harness.jobs.pull_request import calls, outputs
from harness.jobs.pull_request.accepted import read_accepted
from harness.jobs.pull_request.aiming import aimed
from harness.jobs.pull_request.base import Before, narrowed, offered_by, surveyed
from harness.jobs.pull_request.calls.choosing import likely_tests
from harness.jobs.pull_request.choosing import Choice, Depth, Engine, choose
from harness.jobs.pull_request.diff import Diff, find_diff
from harness.jobs.pull_request.imports import Imports
from harness.jobs.pull_request.ordering import in_order
from harness.jobs.pull_request.proofs import proofs_of
from harness.jobs.pull_request.recording import Ran
from harness.jobs.pull_request.relevance import matches, other_jobs
from harness.jobs.pull_request.runner import BaseRunner, Gating
from harness.jobs.pull_request.templates import SURVEYED, about_tools, choose_templates, is_parser
from harness.jobs.pull_request.uses import Code
from harness.jobs.run.plan import Plan, cases_of, targets
from harness.jobs.run.twins import twins_by_architecture
from harness.jobs.run.units import Choices, Target, Unit
from harness.results.run import Base, lines_by_file, target_of

# Twins read nothing, and the reference is asked only about outputs that changed.
_CHOSEN_FROM = tuple(name for name in NAMES if name not in ("ocr", "sees", "crosscheck"))
_AIMED = ("tools", "inputs")  # too large to run whole, so the change chooses among their checks


def plan_against(
    revision: str,
    row: Matrix,
    choices: Choices,
    folder: Path,
    out: Path,
    jobs: int,
    warm: bool = False,
) -> Plan:
    """`row` has the flags over the settings, whose paths start from `folder`.

    `warm` first caches what a change to shared code would need of the base.
    """
    setup = _checkout_setup(row, choices)
    spec = find_spec(setup)
    find = partial(
        find_diff, named_path(setup) or Path(), revision, follow_lines=not spec.compiled, out=out
    )
    choices = replace(choices, narrowed=True, keep_going=not row.models)
    maker = _Units(row, choices, folder, find(), spec)
    has_torch = bool(find_module("torch") and find_module("torchvision"))
    standard = tuple(m for m in spec.standard_models if has_torch or not m.startswith(TWIN))
    if maker.diff.aside and not spec.compiled:
        plain = maker.survey(setup.engine, row.models or standard[:1], jobs)
        if used := set(maker.diff.aside) & {file for ran in plain for file in ran.lines}:
            maker = _Units(row, choices, folder, find(used=used), spec)
    diff, places = maker.diff, [proof.place for proof in maker.proofs]
    if choices.checks and all(one.startswith("calls/") for one in choices.checks):
        whole, reasons = list[Unit](), list[str]()
        units = maker.calls(setup.engine, reasons)
    elif row.models:
        names = row.scenarios or (_CHOSEN_FROM if choices.checks else DEFAULT)
        units = maker.units(setup.engine, row.models, names)
        whole, reasons = units, ["The models were named, so coverage chose nothing."]
    else:
        twins = twin_names() if has_torch and (diff.digests or warm) else []
        offered = twins_by_architecture(maker.dated(setup), twins) if diff.digests or warm else {}
        has_server = f"{setup.name}-server" in specs()
        server = f"{setup.name}-server@{setup.version}" if has_server else setup.engine
        engine = Engine(
            Imports(maker.code, offered),
            standard,
            lambda name: [one for one in offered[name] if maker.is_made(setup, one)],
            partial(maker.survey, setup.engine, jobs=jobs),
            (lambda: maker.survey(server, standard[:1], jobs)[0]) if has_server else None,
            frozenset(OWN + name for name in spec.own_twins.large())
            if spec.own_twins
            else frozenset(),
        )
        if warm:
            usual = choose(replace(diff, edits={}, others=("any shared file",)), engine)
            surveyed(maker.chosen(setup, usual)[0], diff, jobs, "scenarios")
        parsers = filter(is_parser, diff.digests) if has_server else ()  # only `tools` runs these
        choice = choose(diff, engine, {*filter(maker.is_declared, diff.digests), *parsers})
        choice.reasons += maker.unmade
        if offered and not has_torch:
            choice.reasons.append("Install the extra 'reference' for twins that have a reference.")
        units, whole = maker.chosen(setup, choice)
        if not (row.scenarios or choices.checks):
            units += (own := maker.tools(server, standard[0], jobs, choice.reasons))
            whole += own if diff.others else []
            units += maker.inputs(setup.engine, server, choice)
        units += [] if row.scenarios else maker.calls(setup.engine, choice.reasons)
        units, reasons = in_order(units, diff, maker.code), choice.reasons
    if declared := [f for f in diff.digests if maker.is_declared(f) and f not in maker.other_jobs]:
        reasons.append(f"Declared not to be about generation: {few(declared)}.")
    scenarios = {(target_of(unit.target.setup), unit.scenario.name) for unit in whole}
    accepted, notes = read_accepted(diff)
    base = Base(
        name=revision,
        commit=diff.commit,
        change=digest(diff.digests),
        prefix=diff.prefix,
        reasons=reasons + notes,
        lines=lines_by_file(places),
        unfollowed=diff.others,
        strict_lines=choices.settings.strict_lines,
        places=[place.replace(accepted=place.title in accepted.unjudged) for place in places],
        files=diff.digests,
        untracked=diff.untracked,
        out_of_scope=maker.other_jobs,
    )
    gating = Gating(diff, scenarios, maker.proofs, accepted)
    return Plan(tuple(units), choices, base, partial(BaseRunner, gating))


def _checkout_setup(row: Matrix, choices: Choices) -> Setup:
    named = row.engines or tuple(filter(None, [own_engine(Path())]))
    if len(named) != 1:
        raise UsageError(
            f"--base compares one engine's checkout, and {len(named)} are named by --engine or "
            f"{SETTINGS_FILE}. Name one, as in --engine NAME@."
        )
    [engine] = named
    is_bare = "@" not in engine and ":" not in engine
    setup = find_setup(f"{engine}@." if is_bare else engine, "tiny-idefics3")
    if not ((path := named_path(setup)) and path.is_dir()):
        raise UsageError(
            f"--base needs a checkout, and {engine!r} names none. "
            "Give its folder after the @, as in --engine NAME@."
        )
    return setup.replace(packages=choices.settings.packages)


def _pattern(file: str) -> str:
    """coverage.py refuses a pattern with a bracket or a plus sign in it."""
    return re.sub(r"[][*+{}]", "?", file)


def _dependencies_date(diff: Diff) -> datetime | None:
    """The base's, unless the change edits them. Then it is its own, so that little else moves."""
    before, now = (checkouts.requirements(path, ()) for path in (diff.base, diff.checkout))
    if before == now:
        return diff.date
    if git(diff.checkout, "status", "--porcelain", "--untracked-files=no"):
        return datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return commit_date(diff.checkout, "HEAD")


class _Units:
    def __init__(self, row: Matrix, choices: Choices, folder: Path, diff: Diff, spec: Spec) -> None:
        self._choices, self._folder, self.diff = choices, folder, diff
        against = row.against or (AUTHORITY if find_module("torch") else None)
        self._row = row.replace(against=against)
        self.code, self._declared = Code(diff.checkout), spec.not_generation
        self._spec, self._own, self.unmade = spec, dict[str, Path | None](), list[str]()
        self.other_jobs = other_jobs(diff.digests, spec, self.code)
        self.proofs = proofs_of(diff, self.is_declared, followed=not spec.compiled)
        # Only the files that matter are followed here. With none, the base still records its lines.
        files = {*diff.edits, *(file for proof in self.proofs for file in proof.files())}
        self._measured = () if spec.compiled else (*map(_pattern, sorted(files)), "no-such-file")
        self._as_of = _dependencies_date(diff)

    def is_declared(self, file: str) -> bool:
        """Whether the engine or the settings say that it is not about generating text."""
        declared = self._declared + self._choices.settings.not_generation
        return file in self.other_jobs or matches(declared, file)

    def dated(self, setup: Setup) -> Setup:
        return setup.replace(as_of=self._as_of, measured=self._measured)

    def is_made(self, setup: Setup, model: str) -> bool:
        return not model.startswith(OWN) or bool(self._own_twin(setup.name, model))

    def _own_twin(self, engine: str, model: str) -> Path | None:
        """Both sides load one, which the base makes unless the architecture is new or mended."""
        if model not in self._own and (maker := self._spec.own_twins):
            self._own[model] = why = None
            for root in (self.diff.base, self.diff.checkout):
                try:
                    setup = self.dated(find_setup(f"{engine}@{root}", model))
                    self._own[model] = maker.make(
                        setup.replace(packages=self._choices.settings.packages)
                    )
                    break
                except HarnessError as error:
                    why = first_line(error)
            else:
                self.unmade.append(str(why))
        return self._own.get(model)

    def units(self, engine: str, models: Sequence[str], names: Sequence[str] = ()) -> list[Unit]:
        found, cases = self._targets(engine, models), cases_of(self._row, self._folder)
        return [
            unit
            for scenarios in ([outputs.SCENARIO], find_scenarios(names))
            for target in found
            for unit in Plan.of(target, scenarios, self._choices, cases).units
        ]

    def chosen(self, setup: Setup, choice: Choice) -> tuple[list[Unit], list[Unit]]:
        """The units, and those among them whose checks run whatever coverage says."""
        engines = {
            setup.engine: choice.depths,
            f"{setup.name}-server@{setup.version}": choice.served,
        }
        units, whole = list[Unit](), list[Unit]()
        for engine, depths in engines.items():
            for model, depth in depths.items():
                own = self._at_depth(engine, model, depth, choice.patterns(model, depth))
                units += own
                whole += own if depth == Depth.ALL or (depth and self.diff.others) else []
        # Something must run, or a broken import would go unseen.
        return units, [units[0], *whole]

    def _at_depth(
        self, engine: str, model: str, depth: Depth, checks: tuple[str, ...]
    ) -> list[Unit]:
        unasked = [name for name in _CHOSEN_FROM if name not in _AIMED or self._choices.checks]
        names = self._row.scenarios or unasked
        first, *rest = self.units(engine, [model], names if depth else ())
        if checks and not (self._row.scenarios or self._choices.checks):
            own = (replace(one, choices=replace(self._choices, checks=checks)) for one in rest)
            rest = [unit for unit in own if unit.may_have_checks]
        return [first, *rest]

    def tools(self, engine: str, model: str, jobs: int, reasons: list[str]) -> list[Unit]:
        """A unit for each template that the change calls for, and one for the other checks."""
        if not (files := about_tools(self.diff)):
            return []
        _, unit = self.units(engine, [model], ["tools"])

        def of(*patterns: str) -> Unit:
            return replace(unit, choices=replace(unit.choices, checks=patterns))

        def survey() -> dict[str, list[Before]]:
            units = [of(*(f"tools/{name}/{case}" for case in SURVEYED)) for name in names]
            return dict(zip(names, surveyed(units, self.diff, jobs, "templates"), strict=True))

        chosen = choose_templates(self.diff, names := standard_names(), survey)
        reasons.append(f"Tool calls are checked with {few(chosen)}, for {few(files)}.")
        return [of(*WITHOUT_TEMPLATE), *(of(f"tools/{name}/*") for name in chosen)]

    def inputs(self, engine: str, server: str, choice: Choice) -> list[Unit]:
        """On each engine's first model that gets checks, and on those that run a change alone."""
        units = []
        for name, depths in ((engine, choice.depths), (server, choice.served)):
            checked = [model for model, depth in depths.items() if depth]
            first = [model for model in checked if model not in self._spec.standard_models[1:]]
            for model in first if self.diff.edits else ():
                _, unit = self.units(name, [model], ["inputs"])
                if ids := aimed(offered_by(unit, self.diff), self.diff, self.code):
                    units.append(narrowed(unit, ids))
        return units

    def calls(self, engine: str, reasons: list[str]) -> list[Unit]:
        """A unit for each file of the engine's own tests that may reach the change."""
        own, files = self._spec.own_tests, [f for f in self.diff.edits if not self.is_declared(f)]
        if not (found := own and likely_tests(self.diff, self.code, own.pattern, files)):
            return []
        units = []
        [like] = self.units(engine, self._spec.standard_models[:1])
        setup = like.target.setup
        target = Target(setup.replace(card=setup.card.replace(name=calls.MODEL)))
        for file, tests in found.items():
            named = (f"calls/{file}::{test}" for test in tests)
            if ids := [*filter(self._choices.selects, named)]:
                units.append(narrowed(replace(like, target=target, scenario=calls.SCENARIO), ids))
        reasons += ["The calls that its own tests make are compared."] * bool(units)
        return units

    def survey(self, engine: str, models: Sequence[str], jobs: int) -> list[Ran]:
        whole = replace(self._choices, checks=())
        units = [replace(unit, choices=whole) for unit in self.units(engine, models)]
        found = surveyed(units, self.diff, jobs, "models")
        return [Ran.together([one.coverage() for one in checks]) for checks in found]

    def _targets(self, engine: str, models: Sequence[str]) -> list[Target]:
        row = self._row.replace(engines=[engine], models=[*dict.fromkeys(models)])
        found = targets(row, self._folder, self._choices.settings) if models else []
        return [
            replace(target, setup=self._shared(target.setup), reference_required=False)
            for target in found
        ]

    def _shared(self, setup: Setup) -> Setup:
        """As both sides are set up."""
        if setup.card.own_type and (folder := self._own_twin(setup.name, setup.card.name)):
            setup = setup.replace(card=setup.card.replace(weights=str(folder)))
        return self.dated(setup)
