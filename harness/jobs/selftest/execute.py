"""Tests the scenarios: they must catch each planted fault, and pass a healthy engine."""

import glob
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from harness.checks import NAMES, find_scenarios
from harness.checks.tools import WITHOUT_TEMPLATE
from harness.core.check import Check
from harness.core.errors import UsageError
from harness.engines.registry import DEFAULT_ENGINE, find_setup
from harness.jobs.run.plan import Plan
from harness.jobs.run.references import reference_for
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Choices, Target, Unit
from harness.jobs.selftest.faults import FAULTS, Fault

# Of the standard templates, one that the stack reads. The others would only take time.
_OF_TOOLS = (*WITHOUT_TEMPLATE, "tools/qwen3/*")


@dataclass(frozen=True)
class Conditions:
    """The twin that is run, and the reference that judges it."""

    model: str
    against: str
    seed: int  # of the twin's weights, and of the scenarios' images and samples
    over_http: bool = False

    def units(
        self, scenario: str, fault: Fault | None = None, ids: Collection[str] = ()
    ) -> list[Unit]:
        engine, options = ("planted", {"fault": fault.name}) if fault else (DEFAULT_ENGINE, {})
        setup = find_setup("mlx-server" if self.over_http else engine, self.model, options=options)
        if setup.card.twin:
            setup = setup.replace(card=setup.card.replace(seed=setup.card.seed + self.seed))
        if (reference := reference_for(setup, self.against)) is None:
            raise UsageError("A selftest needs a reference. Name an engine with --against.")
        choices = Choices(seed=self.seed, checks=tuple(map(glob.escape, ids)))
        units = Plan.of(Target(setup, reference), find_scenarios([scenario]), choices).units
        fewer = replace(choices, checks=choices.checks or _OF_TOOLS)
        return [
            replace(one, choices=fewer) if one.scenario.name == "tools" else one for one in units
        ]


@dataclass(frozen=True)
class FaultResult:
    fault: Fault
    failures: tuple[Check, ...]  # the first of each scenario that had one
    errors: tuple[Check, ...]

    @property
    def stage(self) -> str | None:
        return next(filter(None, (check.evidence.stage for check in self.failures)), None)

    @property
    def miss(self) -> str | None:
        """What went wrong, unless the fault was caught as it should be."""
        if not self.failures:
            return "No check failed." + "".join(f" {c.id}: {c.reason}" for c in self.errors[:1])
        if self.fault.stage and self.stage != self.fault.stage:
            return f"The stage is {self.fault.stage}, and {self.stage or 'none'} was named."
        return None


def quick_faults(seed: int) -> list[Fault]:
    """One fault of each kind."""
    pick = random.Random(seed).choice
    kinds = dict.fromkeys(fault.kind for fault in FAULTS.values())
    return [pick([fault for fault in FAULTS.values() if fault.kind == kind]) for kind in kinds]


def catch(fault: Fault, conditions: Conditions, *, every_scenario: bool = False) -> FaultResult:
    """Run the scenarios that are meant for the fault, and the others until one catches it."""
    meant = [fault.scenario, *(["crosscheck"] if fault.stage else [])]
    failures: list[Check] = []
    errors = []
    with Runner() as runner:
        for name in dict.fromkeys([*meant, *NAMES]):
            if failures and name not in meant and not every_scenario:
                break
            for check in runner.started(conditions.units(name, fault)):
                if check.status == "error":
                    errors.append(check)
                if check.status == "fail":
                    failures.append(check)
                    break
    if conditions.over_http:  # a server does not show the values that tell stages apart
        fault = replace(fault, stage=None)
    return FaultResult(fault, tuple(failures), tuple(errors))


def healthy_checks(conditions: Conditions, ids: Collection[str] | None = None) -> list[Check]:
    """The checks with these ids, or all of every scenario, on the stack with no fault."""
    with Runner() as runner:
        return [] if ids == set() else list(runner.started(conditions.units("all", ids=ids or ())))


def alarms(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.status in ("fail", "error")]
