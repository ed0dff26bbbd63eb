"""Making checks at one revision."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from harness.bisect.line import Line
from harness.bisect.record import Revision
from harness.cases.codes import draw_code
from harness.core.case import Case
from harness.core.check import Check
from harness.core.engine import EngineInfo, Setup
from harness.core.errors import UnavailableError
from harness.core.record import digest
from harness.core.request import prompt
from harness.core.settings import Thresholds
from harness.core.text import first_line
from harness.engines.base import StartError
from harness.engines.driver import Driver
from harness.reproduce.worse import as_failure
from harness.runs.gate import gate
from harness.runs.record import Run
from harness.scenarios.scenario import Planned, Scenario, Subject, make_check

DEFAULT_TRIES = 3


@dataclass(frozen=True)
class Question:
    """What a bisect asks of each revision."""

    scenarios: tuple[Scenario, ...]
    check: str | None = None  # None follows one that differs between the ends
    cases: tuple[Case, ...] = ()
    reference: Setup | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    seed: int = 0
    scan: bool = False
    tries: int = DEFAULT_TRIES  # at each end, and on each side of the boundary
    inputs: str = ""  # a digest of whatever else the scenarios read

    def digest(self, line: Line) -> str:
        records = [line.setup, line.good, line.bad, self.reference, self.thresholds, *self.cases]
        parts = [
            *(record and record.fingerprint() for record in records),
            *(scenario.name for scenario in self.scenarios),
            *(line.over, line.build, self.check, self.seed, self.scan, self.inputs),
        ]
        return digest(parts)


@dataclass(frozen=True)
class Examined:
    checks: dict[str, Check] = field(default_factory=dict)
    offered: tuple[str, ...] = ()  # the ids of all that could have been made
    info: EngineInfo | None = None
    answers: bool = True  # False if even a plain first request gets no answer
    problem: str = ""  # why nothing could be checked
    log: str = ""

    @property
    def versions(self) -> dict[str, str]:
        return self.info.versions if self.info else {}

    def against(self, good: Iterable[Check], thresholds: Thresholds) -> "Examined":
        """With each check failed whose score the gate would block, were `good` the baseline."""
        checks = dict(self.checks)
        run = Run(checks=tuple(checks.values()), thresholds=thresholds)
        verdict = gate(run, Run(checks=tuple(good)), across_engines=True).verdict
        for change in verdict.changes if verdict else ():
            if change.kind == "worse" and change.check:
                reason = change.reason.replace("in the baseline", "at the good end")
                checks[change.check] = as_failure(
                    checks[change.check], change.replace(reason=reason), thresholds
                )
        return replace(self, checks=checks)


def examine(line: Line, revision: Revision, question: Question, only: str | None) -> Examined:
    """One attempt at the check `only`, or at all of them. Attempts share no process or answer."""
    try:
        with ExitStack() as stack:
            driver = stack.enter_context(Driver(stack.enter_context(line.at(revision))))
            info = driver.info
            reference = (
                stack.enter_context(Driver(question.reference)) if question.reference else None
            )
            subject = Subject(
                driver,
                reference,
                thresholds=question.thresholds,
                seed=question.seed,
            )
            plan = {f"{name}/{one[0]}": (name, one) for name, one in _plan(subject, question)}
            checks = {
                id_: make_check(subject, *planned)
                for id_, planned in plan.items()
                if only in (None, id_)
            }
            return Examined(checks, tuple(plan), info, _answers(subject, checks))
    except UnavailableError as error:
        log = error.log if isinstance(error, StartError) else ""
        # The path of a commit's clone would crowd out the cause.
        told = re.sub(rf"@\S*{re.escape(revision.id)}/\S*", f"@{revision.name}", str(error))
        return Examined(problem=first_line(told).rstrip(".") + ".", log=log)


def _plan(subject: Subject, question: Question) -> Iterator[tuple[str, Planned]]:
    for scenario in question.scenarios:
        cases = [c for c in question.cases if not c.scenarios or scenario.name in c.scenarios]
        for case in (None, *cases[: scenario.max_cases]):
            yield from ((scenario.name, planned) for planned in scenario.checks(subject, case))


def _answers(subject: Subject, checks: dict[str, Check]) -> bool:
    failed = [check for check in checks.values() if check.status == "fail"]
    if not any(exchange.failure for check in failed for exchange in check.evidence.exchanges):
        return True
    plain = prompt(draw_code("A", seed=subject.seed), subject.card.prompt, max_tokens=4)
    return subject.driver.fresh(plain).failure is None
