"""`--engine NAME@NEW --base OLD`: two releases, gated as two commits are."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec as find_module
from pathlib import Path

from harness.checks import DEFAULT
from harness.core.cards import Card
from harness.core.engine import Setup, split_engine
from harness.core.errors import UsageError
from harness.core.record import digest
from harness.core.settings import Matrix
from harness.engines.driver import Driver
from harness.engines.environments.environments import RELEASE, named_path
from harness.engines.registry import AUTHORITY
from harness.jobs.pull_request import outputs
from harness.jobs.pull_request.accepted import Accepted
from harness.jobs.pull_request.base import on_base
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.runner import BaseRunner, Gating
from harness.jobs.run.plan import Plan, make_plan
from harness.jobs.run.units import Choices
from harness.results.run import Base, target_of

# The reference is asked only about outputs that changed.
_USUAL = tuple(name for name in DEFAULT if name != "crosscheck")


def is_upgrade(row: Matrix) -> bool:
    """Whether the engine is a release, a binary or an environment, and so has no commits."""
    setups = [Setup(engine=engine, card=Card()) for engine in row.engines]
    paths = map(named_path, setups)
    return len(setups) == 1 and bool(setups[0].version) and not any(p and p.is_dir() for p in paths)


def plan_upgrade(old: str, row: Matrix, choices: Choices, folder: Path, out: Path) -> Plan:
    [engine] = row.engines
    name = split_engine(engine)[0]
    version = old.removeprefix(f"{name}@")
    if not RELEASE.fullmatch(version):
        if not (path := Path(version).expanduser().absolute()).exists():
            raise UsageError(
                f"--base {old!r} is no release and no path. A revision needs a checkout, and "
                f"{engine!r} names none. Give the older release, or the checkout's folder after "
                "the @, as in --engine NAME@."
            )
        version = str(path)
    row = row.replace(
        against=row.against or (AUTHORITY if find_module("torch") else None),
        scenarios=row.scenarios or (() if choices.checks else _USUAL),
    )
    plan = make_plan([row], replace(choices, narrowed=True), folder, [outputs.SCENARIO])
    units = [
        replace(one, target=replace(one.target, reference_required=False)) for one in plan.units
    ]
    diff = Diff(Path(), "", Path(version), commit="", date=None, edits={}, others=(), digests={})
    on_old = replace(plan, units=tuple(on_base(unit, diff) for unit in units))
    for target in on_old.targets():
        # Whatever the new release did would look like a fix of one that does not start.
        with Driver(target.setup) as driver:
            _ = driver.info
    # The old side's results are cached under this, so it covers the user's own files too.
    diff = replace(diff, commit=digest((name, version, on_old.sources(out))))
    base = Base(
        name=f"{name}@{version}",
        commit=diff.commit,
        change=engine,
        reasons=[f"An upgrade from {name}@{version} to {engine}."],
        is_release=True,
    )
    whole = {(target_of(unit.target.setup), unit.scenario.name) for unit in units}
    gating = Gating(diff, whole, [], Accepted(), by_answers=True)
    return Plan(tuple(units), plan.choices, base, partial(BaseRunner, gating))
