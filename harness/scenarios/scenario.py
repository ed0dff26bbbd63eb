"""What a scenario is given, and how its findings become checks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.core.cards import Card
from harness.core.case import Case
from harness.core.check import Check, Claim, ClaimKind, Evidence, Status
from harness.core.generation import Exchange, NoAnswerError
from harness.core.score import Score
from harness.core.settings import Thresholds
from harness.core.text import first_line
from harness.engines.base import StartError
from harness.engines.driver import Driver


@dataclass(frozen=True)
class Subject:
    """An engine and model under test."""

    driver: Driver
    reference: Driver | None = None
    no_reference: str = "No reference engine was named; pass --against"  # the reason, if None
    thresholds: Thresholds = field(default_factory=Thresholds)
    seed: int = 0
    thorough: bool = False

    @property
    def card(self) -> Card:
        return self.driver.setup.card

    @property
    def in_depth(self) -> bool:
        """Whether a scenario should send many requests: on a twin, or when the user asks."""
        return self.thorough or self.card.twin is not None


@dataclass(frozen=True)
class Finding:
    """A check before it is named."""

    status: Status
    reason: str
    evidence: Evidence = field(default_factory=Evidence)
    score: Score | None = None
    inputs: str | None = None


# A check's name within its scenario, and the function that makes it. It is called at once, or not
# at all when the check was not asked for, so no check may rely on an earlier one having run.
Planned = tuple[str, Callable[[], Finding]]


@dataclass(frozen=True)
class Scenario:
    """`plan` lists a subject's checks without sending a request.

    A scenario that reads a dataset has `plan_case` too, which is called for each case.
    """

    name: str
    plan: Callable[[Subject], Iterator[Planned]] | None = None
    plan_case: Callable[[Subject, Case], Iterator[Planned]] | None = None
    max_cases: int | None = None  # of a user's dataset, for scenarios that are costly for each

    def checks(self, subject: Subject, case: Case | None = None) -> Iterator[Planned]:
        """The checks for one case or, with none, those that need no case."""
        if case and self.plan_case:
            yield from self.plan_case(subject, case)
        elif not case and self.plan:
            yield from self.plan(subject)


def make_check(subject: Subject, scenario: str, planned: Planned) -> Check:
    name, find = planned
    finding = attempt(subject, find)
    exchanges = tuple(exchange.without_trace() for exchange in finding.evidence.exchanges)
    return Check(
        id=f"{scenario}/{name}",
        scenario=scenario,
        status=finding.status,
        reason=finding.reason.rstrip(".") + ".",
        engine=subject.driver.setup.engine,
        model=subject.card.name,
        score=finding.score,
        inputs=finding.inputs,
        evidence=finding.evidence.replace(exchanges=exchanges),
    )


def attempt(subject: Subject, find: Callable[[], Finding]) -> Finding:
    """Reading the text of a failed exchange ends `find` with that failure."""
    try:
        return find()
    except NoAnswerError as error:
        return unanswered(subject, [error.exchange])
    except StartError as error:
        return Finding("error", first_line(str(error)), Evidence(log=error.log))


def unanswered(subject: Subject, history: Sequence[Exchange]) -> Finding:
    """The finding for a history whose last request got no answer."""
    last = history[-1]
    assert last.failure
    kind, message = last.failure.kind, first_line(last.failure.message)
    who = sentence(last.label or "the request")
    focus = len(history) - 1
    evidence = Evidence(
        exchanges=tuple(history),
        focus=focus,
        claims=(Claim(kind="answers", of=focus),),
        log=last.failure.log,
    )
    if kind == "unsupported":
        return Finding("skip", message, Evidence(exchanges=(last,)))
    if last.engine != subject.driver.setup.engine:
        return Finding(
            "error", f"The reference, {last.engine}, gave no answer: {message}", evidence
        )
    if kind == "unreachable":
        return Finding("error", f"{who} did not reach the engine: {message}", evidence)
    if kind == "refused":
        return Finding("skip", f"{who} was refused: {message}", evidence)
    verb = {"crashed": "crashed", "hung": "hung", "malformed": "got a malformed answer"}[kind]
    return Finding("fail", f"{who} {verb}: {message}", evidence)


def held(reason: str, *exchanges: Exchange) -> Finding:
    return Finding("pass", reason, Evidence(exchanges=exchanges))


def broken(
    reason: str,
    kind: ClaimKind,
    exchange: Exchange,
    other: Exchange | None = None,
    value: str | int | None = None,
) -> Finding:
    """A failure that shows in one exchange, or in its relation to one other."""
    exchanges = (exchange,) if other is None else (other, exchange)
    focus = len(exchanges) - 1
    expected = other.text if other and kind == "same_text" else None
    return Finding(
        "fail",
        reason,
        Evidence(
            exchanges=exchanges,
            focus=focus,
            claims=(Claim(kind=kind, of=focus, other=0 if other else None, value=value),),
            expected=str(value) if kind == "text" else expected,
            actual=exchange.generation.text if exchange.generation else None,
            log=exchange.failure.log if exchange.failure else "",
        ),
    )


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
