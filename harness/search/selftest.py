"""Testing the scenarios themselves: they catch each planted fault, and pass a healthy engine."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from harness.core.check import Check
from harness.core.settings import Matrix
from harness.faults import FAULTS, Fault
from harness.runs.plan import Choices, Target, make_plan
from harness.runs.workbench import Workbench
from harness.scenarios import NAMES


@dataclass(frozen=True)
class Testbed:
    """The twin that is run, and the reference that judges it."""

    model: str
    against: str
    seed: int  # of the twin's weights, and of the scenarios' images and samples


@dataclass(frozen=True)
class Catch:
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


def scenarios_for(fault: Fault) -> list[str]:
    return list(dict.fromkeys([fault.scenario, *(["crosscheck"] if fault.stage else [])]))


def catch(fault: Fault, bed: Testbed, *, every_scenario: bool = False) -> Catch:
    """Run the scenarios that are meant for the fault, and the others until one catches it."""
    meant = scenarios_for(fault)
    planted = Matrix(engines=("planted",), options={"fault": fault.name})
    failures: list[Check] = []
    errors = []
    with closing(Workbench()) as workbench:
        for name in dict.fromkeys([*meant, *NAMES]):
            if failures and name not in meant and not every_scenario:
                break
            for check in _checks(workbench, planted.replace(scenarios=(name,)), bed):
                if check.status == "error":
                    errors.append(check)
                if check.status == "fail":
                    failures.append(check)
                    break
    return Catch(fault, tuple(failures), tuple(errors))


def healthy_checks(bed: Testbed, scenarios: Sequence[str]) -> list[Check]:
    with closing(Workbench()) as workbench:
        return list(_checks(workbench, Matrix(scenarios=tuple(scenarios)), bed))


def alarms(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.status in ("fail", "error")]


def _checks(workbench: Workbench, row: Matrix, bed: Testbed) -> Iterator[Check]:
    row = row.replace(models=(bed.model,), against=bed.against)
    for number, unit in enumerate(make_plan([row], Choices(seed=bed.seed)).units):
        yield from workbench.run(
            number, replace(unit, target=_seeded(unit.target, bed.seed))
        ).checks


def _seeded(target: Target, seed: int) -> Target:
    card = target.setup.card
    card = card.replace(seed=card.seed + seed) if card.twin else card
    reference = target.reference and target.reference.replace(card=card)
    return replace(target, setup=target.setup.replace(card=card), reference=reference)
