"""Making checks at one revision."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from harness.cases.codes import draw_code
from harness.cases.datasets import bundled_cases
from harness.checks.scenario import Scenario, Subject
from harness.core.case import Case
from harness.core.check import Check
from harness.core.engine import EngineInfo, Setup, StartError
from harness.core.errors import UnavailableError
from harness.core.record import digest
from harness.core.request import prompt
from harness.core.settings import Settings, Thresholds
from harness.core.text import first_line
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.reproduce.worse import as_failure
from harness.jobs.run.gate import gate
from harness.jobs.run.plan import Plan
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Choices, Target
from harness.results.bisect import Revision
from harness.results.run import Run

DEFAULT_TRIES = 3


@dataclass(frozen=True)
class Question:
    """What a bisect asks of each revision."""

    scenarios: tuple[Scenario, ...]
    check: str | None = None  # None follows one that differs between the ends
    cases: tuple[Case, ...] = ()  # empty for the bundled ones
    reference: Setup | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    seed: int = 0
    thorough: bool = False
    scan: bool = False
    tries: int = DEFAULT_TRIES  # at each end, and on each side of the boundary
    inputs: str = ""  # a digest of whatever else the scenarios read

    def digest(self, span: RevisionRange) -> str:
        cases = self.cases or (bundled_cases() if any(s.plan_case for s in self.scenarios) else ())
        records = [span.setup, span.good, span.bad, self.reference, self.thresholds, *cases]
        parts = [
            *(record and record.fingerprint() for record in records),
            *(scenario.name for scenario in self.scenarios),
            *(span.over, span.build, self.check, self.seed, self.scan, self.inputs),
        ]
        return digest(parts + ["thorough"] * self.thorough)


@dataclass(frozen=True)
class Attempt:
    """The checks that were made once at one revision."""

    checks: dict[str, Check] = field(default_factory=dict)
    offered: tuple[str, ...] = ()  # the ids of all that could have been made
    info: EngineInfo | None = None
    answers: bool = True  # False if even a plain first request gets no answer
    problem: str = ""  # why nothing could be checked
    log: str = ""

    @property
    def versions(self) -> dict[str, str]:
        return self.info.versions if self.info else {}

    def against(self, good: Iterable[Check], thresholds: Thresholds) -> "Attempt":
        """Fail each check whose score would block the gate if `good` were the baseline."""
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


def examine(
    span: RevisionRange, revision: Revision, question: Question, only: str | None
) -> Attempt:
    """One attempt at the check `only`, or at all of them. Attempts share no process or answer."""
    settings = Settings(thresholds=question.thresholds)
    selected = (glob.escape(only),) if only else ()
    choices = Choices(settings, question.seed, question.thorough, selected)
    try:
        with span.at(revision) as setup, Runner() as runner:
            target = Target(setup, question.reference)
            plan = Plan.of(target, question.scenarios, choices, question.cases)
            checks = {check.id: check for check in runner.started(plan.units)}
            subject = runner.subject(plan.units[-1])
            info = subject.driver.info
            return Attempt(checks, tuple(runner.offered), info, _answers(subject, checks))
    except UnavailableError as error:
        log = error.log if isinstance(error, StartError) else ""
        # Name the commit, since the long path of its clone would hide the cause.
        told = re.sub(rf"@\S*{re.escape(revision.id)}/\S*", f"@{revision.name}", str(error))
        return Attempt(problem=first_line(told).rstrip(".") + ".", log=log)


def _answers(subject: Subject, checks: dict[str, Check]) -> bool:
    failed = [check for check in checks.values() if check.status == "fail"]
    if not any(exchange.failure for check in failed for exchange in check.evidence.exchanges):
        return True
    plain = prompt(draw_code("A", seed=subject.seed), subject.card.prompt, max_tokens=4)
    return subject.driver.first_answer(plain).failure is None
