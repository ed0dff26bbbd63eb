"""Runs units one after another, keeping a model loaded across the cases of a scenario."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from harness.core.check import Check, Evidence
from harness.core.engine import EngineInfo
from harness.core.errors import HarnessError
from harness.core.generation import Exchange
from harness.core.record import Record
from harness.core.settings import ONE_TILE
from harness.core.text import first_line
from harness.engines.base import StartError, StartRefusedError
from harness.engines.driver import Driver
from harness.runs.plan import NO_REFERENCE, Target, Unit
from harness.scenarios.scenario import Finding, Planned, Subject, make_check


class Result(Record):
    """What one unit gave."""

    unit: int
    checks: tuple[Check, ...]
    info: EngineInfo | None = None
    reference_info: EngineInfo | None = None
    engine_seconds: float = 0.0


class Workbench:
    def __init__(self, on_exchange: Callable[[Exchange], None] = lambda _: None) -> None:
        self._on_exchange = on_exchange
        self._target: Target | None = None
        self._scenario = ""
        self._drivers: list[Driver] = []

    def run(self, number: int, unit: Unit) -> Result:
        driver, *references = self._prepare(unit)
        before = sum(one.seconds for one in self._drivers)
        subject = Subject(
            driver,
            references[0] if references else None,
            thresholds=unit.choices.settings.thresholds,
            seed=unit.choices.seed,
            thorough=unit.choices.thorough,
        )
        checks = [_listed(check, unit) for check in _checks(subject, unit)]
        return Result(
            unit=number,
            checks=tuple(checks),
            info=driver.known_info,
            reference_info=references[0].known_info if references else None,
            engine_seconds=sum(one.seconds for one in self._drivers) - before,
        )

    def close(self) -> None:
        for driver in self._drivers:
            driver.close()

    def _prepare(self, unit: Unit) -> list[Driver]:
        if (unit.target, unit.scenario.name) != (self._target, self._scenario):
            self.close()
        if unit.target != self._target:
            setups = (unit.target.setup, unit.target.reference)
            self._drivers = [Driver(s, on_exchange=self._on_exchange) for s in setups if s]
        self._target, self._scenario = unit.target, unit.scenario.name
        return self._drivers


def _checks(subject: Subject, unit: Unit) -> list[Check]:
    name = unit.scenario.name

    def wanted(subject: Subject) -> list[Planned]:
        patterns = unit.choices.checks or ("*",)
        return [
            planned
            for planned in unit.scenario.checks(subject, unit.case)
            if any(matches(f"{name}/{planned[0]}", pattern) for pattern in patterns)
        ]

    if not (planned := wanted(subject)):
        return []
    try:
        _ = subject.driver.info
    except StartRefusedError:
        raise
    except StartError as error:
        failure = Finding("error", first_line(str(error)), Evidence(log=error.log))
        return [make_check(subject, name, (planned[0][0], lambda: failure))]
    if unit.case and not unit.target.reference_required:
        subject = _without_missing_reference(subject)
    return [_guarded(subject, name, one) for one in wanted(subject)]


def matches(check_id: str, pattern: str) -> bool:
    return check_id == pattern or fnmatchcase(check_id, pattern)


def _without_missing_reference(subject: Subject) -> Subject:
    if subject.reference is None:
        return subject
    try:
        _ = subject.reference.info
    except HarnessError as error:
        reason = f"The reference, {subject.reference.setup.engine}, cannot be used: {error}"
        return replace(subject, reference=None, no_reference=first_line(reason))
    return subject


def _guarded(subject: Subject, scenario: str, planned: Planned) -> Check:
    """A mistake of the harness's own costs one check, and never looks like a failed gate."""
    try:
        return make_check(subject, scenario, planned)
    except HarnessError:
        raise
    except Exception as error:
        reason = f"The harness itself failed, with {type(error).__name__}: {first_line(str(error))}"
        finding = Finding("error", reason, Evidence(log=traceback.format_exc()))
        return make_check(subject, scenario, (planned[0], lambda: finding))


def _listed(check: Check, unit: Unit) -> Check:
    settings, reference = unit.choices.settings, unit.target.reference
    against = reference.engine if reference else NO_REFERENCE
    if check.status == "skip":
        if settings.strict_skips and not any(
            entry.covers(check, against) for entry in settings.skips
        ):
            reason = f"{check.reason} harness.toml does not list this skip."
            return check.replace(status="error", reason=reason)
        return check
    for entry in (*settings.known, *[ONE_TILE] * (check.status == "fail")):
        if entry.covers(check, against) and check.status != "error":
            status = "known" if check.status == "fail" else check.status
            return check.replace(status=status, listed=entry.reason)
    return check
