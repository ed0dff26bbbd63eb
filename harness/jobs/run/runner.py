"""The one place where checks are made: for run, replay, bisect, hunt, selftest and pytest."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Self

from harness.checks.scenario import Finding, Planned, Subject, as_check, make_check
from harness.core.cards import TWIN
from harness.core.check import Check, Evidence, Status
from harness.core.engine import LoadCrashedError, Setup, StartError, UnsupportedModelError
from harness.core.errors import HarnessError, UsageError
from harness.core.generation import Exchange
from harness.core.secrets import hidden
from harness.core.text import first_line
from harness.engines.driver import Driver
from harness.engines.recorded import NOT_RECORDED
from harness.engines.registry import reference_defect
from harness.jobs.run.units import NO_REFERENCE, Target, Unit
from harness.results.run import Result, target_of

_NOT_LOADED: tuple[Status, str] = ("fail", "crashed")


class Runner:
    """Runs units one after another, and keeps a model loaded across the cases of a scenario."""

    def __init__(self, on_exchange: Callable[[Exchange], None] = lambda _: None) -> None:
        self._on_exchange = on_exchange
        self._target: Target | None = None
        self._scenario = ""
        self._drivers: list[Driver] = []
        self.offered: set[str] = set()  # the ids of all checks so far, selected or not

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for driver in self._drivers:
            driver.close()

    def subject(self, unit: Unit) -> Subject:
        """The unit's engine and reference. No scenario inherits the process of another."""
        if (unit.target, unit.scenario.name) != (self._target, self._scenario):
            self.close()
        if unit.target != self._target:
            setups = (unit.target.setup, unit.target.reference)
            self._drivers = [self._driver(setup) for setup in setups if setup]
        self._target, self._scenario = unit.target, unit.scenario.name
        choices = unit.choices
        return Subject(
            self._drivers[0],
            self._drivers[1] if unit.target.reference else None,
            thresholds=choices.settings.thresholds,
            seed=choices.seed,
            thorough=choices.thorough,
            earlier=unit.earlier,
        )

    def run(self, number: int, unit: Unit) -> Result:
        subject = self.subject(unit)
        drivers = [subject.driver, *filter(None, [subject.reference])]
        before = sum(driver.seconds for driver in drivers)
        return Result(
            unit=number,
            checks=tuple(self.checks(unit)),
            info=subject.driver.known_info,
            reference_info=subject.reference.known_info if subject.reference else None,
            engine_seconds=sum(driver.seconds for driver in drivers) - before,
        )

    def checks(self, unit: Unit) -> Iterator[Check]:
        """Each check is made when it is asked for, so a caller can stop at the first failure."""
        options = target_of(unit.target.setup).options
        subject = self.subject(unit)
        asked = subject.reference.consulted if subject.reference else []
        seen = len(asked)
        for check in self._made(subject, unit):
            if check.status == "skip" and any(e.failure == NOT_RECORDED for e in asked[seen:]):
                reason = f"{check.reason} To judge it, record the scenario {check.scenario}."
                check = check.replace(status="error", code="reference", reason=reason)
            seen = len(asked)
            yield _as_listed(check.replace(options=options), unit)

    def started(self, units: Iterable[Unit]) -> Iterator[Check]:
        """The checks of units with one target. An engine that does not start raises."""
        for unit in units:
            _ = self.subject(unit).driver.info
            yield from self.checks(unit)

    def _driver(self, setup: Setup) -> Driver:
        return Driver(setup, on_exchange=self._on_exchange)

    def _made(self, subject: Subject, unit: Unit) -> Iterator[Check]:
        scenario, names = unit.scenario.name, ["start"]
        if not unit.may_have_checks:
            return
        try:
            if not (names := [name for name, _ in self._selected(subject, unit)]):
                return
            _ = subject.driver.info
        except (StartError, UsageError) as error:
            status, code = _start_result(error)
            if code == "rejected" and not unit.choices.keep_going:
                raise
            log = error.log if isinstance(error, StartError) else ""
            for name in names:
                # A twin has proved that it loads, so an engine that crashes on it is at fault.
                is_fault = isinstance(error, LoadCrashedError) and TWIN in str(subject.card.twin)
                own = _NOT_LOADED if is_fault and (scenario, name) == ("load", "answers") else None
                yield _unmade(
                    subject, scenario, name, *(own or (status, code)), first_line(error), log
                )
                log = ""
            return
        if unit.scenario.plan_case and not unit.target.reference_required:
            subject = _without_missing_reference(subject)
        for planned in self._selected(subject, unit):
            try:
                yield make_check(subject, scenario, planned)
            except HarnessError:
                raise
            except Exception as error:
                # A bug of our own costs one check, and never looks like a failed gate.
                why = f"The harness itself failed, with {type(error).__name__}: {first_line(error)}"
                log = hidden(traceback.format_exc())
                yield _unmade(subject, scenario, planned[0], "error", "harness", hidden(why), log)

    def _selected(self, subject: Subject, unit: Unit) -> list[Planned]:
        scenario = unit.scenario
        planned = {f"{scenario.name}/{one[0]}": one for one in scenario.checks(subject, unit.case)}
        self.offered.update(planned)
        return [one for check_id, one in planned.items() if unit.choices.selects(check_id)]


def _start_result(error: HarnessError) -> tuple[Status, str]:
    if isinstance(error, UnsupportedModelError):
        return "skip", "unsupported"
    return "error", "rejected" if error.exit_status == UsageError.exit_status else "not-started"


def _unmade(
    subject: Subject, scenario: str, name: str, status: Status, code: str, reason: str, log: str
) -> Check:
    finding = Finding(status, reason, Evidence(log=log), code=code)
    return as_check(subject, f"{scenario}/{name}", finding)


def _without_missing_reference(subject: Subject) -> Subject:
    if subject.reference is None:
        return subject
    try:
        _ = subject.reference.info
    except HarnessError as error:
        reason = f"The reference, {subject.reference.setup.engine}, cannot be used: {error}"
        return replace(subject, reference=None, no_reference=first_line(reason))
    return subject


def _as_listed(check: Check, unit: Unit) -> Check:
    """Apply the [[known]] and [[skips]] entries of harness.toml, and the reference's defects."""
    settings, reference = unit.choices.settings, unit.target.reference
    against = reference.engine if reference else NO_REFERENCE
    if check.status == "skip":
        if entry := next((one for one in settings.skips if one.covers(check, against)), None):
            return check.replace(listed=entry.reason)
        # A score is gated whatever its status.
        if settings.strict_skips and not (check.score or check.listed):
            reason = f"{check.reason} harness.toml does not list this skip."
            return check.replace(status="error", reason=reason)
        return check
    for entry in settings.known:
        if entry.covers(check, against) and check.status != "error":
            status = "known" if check.status == "fail" else check.status
            return check.replace(status=status, listed=entry.reason)
    if defect := reference_defect(against, check):
        return check.replace(status="known", listed=defect)
    return check
