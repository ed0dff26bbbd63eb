"""Testing the scenarios themselves: they catch each planted fault, and pass a healthy engine."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness.core.check import Check
from harness.core.errors import UsageError
from harness.core.settings import Matrix
from harness.engines.driver import Driver
from harness.runs.plan import Choices, Unit, make_plan
from harness.scenarios import NAMES
from harness.scenarios.scenario import Subject, make_check
from harness.selftest.faults import FAULTS, Fault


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


def catch(fault: Fault, bed: Testbed, *, every_scenario: bool = False) -> Catch:
    """Run the scenarios that are meant for the fault, and the others until one catches it."""
    meant = [fault.scenario, *(["crosscheck"] if fault.stage else [])]
    row = Matrix(engines=("planted",), options={"fault": fault.name})
    failures: list[Check] = []
    errors = []
    with _subject(row, bed) as (subject, units):
        for name in dict.fromkeys([*meant, *NAMES]):
            if failures and name not in meant and not every_scenario:
                break
            for check in _checks(subject, units, name):
                if check.status == "error":
                    errors.append(check)
                if check.status == "fail":
                    failures.append(check)
                    break
    return Catch(fault, tuple(failures), tuple(errors))


def healthy_checks(bed: Testbed, ids: Collection[str] | None = None) -> list[Check]:
    """The checks with these ids, or all of every scenario, on the stack with no fault."""
    with _subject(Matrix(), bed) as (subject, units):
        return [check for name in NAMES for check in _checks(subject, units, name, ids)]


def alarms(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.status in ("fail", "error")]


@contextmanager
def _subject(row: Matrix, bed: Testbed) -> Iterator[tuple[Subject, Sequence[Unit]]]:
    row = row.replace(models=(bed.model,), scenarios=NAMES, against=bed.against)
    plan = make_plan([row], Choices())
    [target] = plan.targets()
    if target.reference is None:
        raise UsageError("A selftest needs a reference. Name an engine with --against.")
    card = target.setup.card
    card = card.replace(seed=card.seed + bed.seed) if card.twin else card
    with (
        Driver(target.setup.replace(card=card)) as driver,
        Driver(target.reference.replace(card=card)) as reference,
    ):
        _ = driver.info  # an engine that cannot start ends the selftest, and is no missed fault
        yield Subject(driver, reference, seed=bed.seed), plan.units


def _checks(
    subject: Subject, units: Sequence[Unit], scenario: str, ids: Collection[str] | None = None
) -> Iterator[Check]:
    """One at a time, so that a caller can stop at the first failure."""
    subject.driver.close()  # as in a run, no scenario inherits another's process
    for unit in units:
        if unit.scenario.name == scenario:
            for planned in unit.scenario.checks(subject, unit.case):
                if ids is None or f"{scenario}/{planned[0]}" in ids:
                    yield make_check(subject, scenario, planned)
