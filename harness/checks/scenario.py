"""What a scenario is given, and how its claims become checks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from harness.core.cards import Card
from harness.core.case import Case
from harness.core.check import OPTIONAL, Check, Evidence, Parting, Status
from harness.core.engine import StartError
from harness.core.generation import Exchange, NoAnswerError
from harness.core.score import Score
from harness.core.settings import Thresholds
from harness.core.text import first_line
from harness.engines.driver import Driver
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import Answers
from harness.judge.claims.sameness import SameText
from harness.judge.evidence import context_of, labelled, stored_claim
from harness.judge.judge import judge


@dataclass(frozen=True)
class Subject:
    """An engine and model under test."""

    driver: Driver
    reference: Driver | None = None
    no_reference: str = "No reference engine was named; pass --against"  # the reason, if None
    thresholds: Thresholds = field(default_factory=Thresholds)
    seed: int = 0
    thorough: bool = False
    image_scale: float = 1.0  # of the test images
    earlier: Check | None = None  # the baseline's result for this case

    @property
    def card(self) -> Card:
        return self.driver.setup.card

    @property
    def sees(self) -> bool:
        return self.driver.sees

    def offers(self, feature: str) -> bool:
        return feature in self.driver.info.features


@dataclass(frozen=True)
class Finding:
    """A check before it is named."""

    status: Status
    reason: str
    evidence: Evidence = field(default_factory=Evidence)
    score: Score | None = None
    inputs: str | None = None
    code: str = ""
    severity: float | None = None
    listed: str | None = None  # why a skip is expected, whatever harness.toml lists
    parting: Parting | None = None

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def failed(self) -> bool:
        return self.status == "fail"

    def reworded(self, passed: str) -> Self:
        """With this sentence if it passed."""
        return replace(self, reason=passed) if self.passed else self

    def showing(self, facts: dict[str, str] | None = None, **evidence: Any) -> Self:
        """With more evidence."""
        merged = self.evidence.facts | (facts or {})
        return replace(self, evidence=self.evidence.replace(facts=merged, **evidence))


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
    # The models that make no difference to it. Among other scenarios, only the first gets it.
    ignores: Callable[[Card], bool] = lambda _: False
    # Patterns for the checks that are about images. A model that takes none does not get them.
    about_images: tuple[str, ...] = ()

    def checks(self, subject: Subject, case: Case | None = None) -> Iterator[Planned]:
        """The checks for one case or, with none, those that need no case."""
        planned: Iterable[Planned] = ()
        if case and self.plan_case:
            planned = self.plan_case(subject, case)
        elif not case and self.plan:
            planned = self.plan(subject)
        is_blind = (not case or case.request("", 1).images) and not subject.sees
        left_out = self.about_images if is_blind else ()
        return (one for one in planned if not any(fnmatchcase(one[0], p) for p in left_out))


def judged(
    subject: Subject,
    passed: str,
    *claims: Claim,
    context: Sequence[Exchange] = (),
    expected: str | None = None,
) -> Finding:
    """The judge's finding. `context` has whatever else must be sent to see it again, in order.

    With no sentence for a pass, the judge's own is used. `expected` is a page's true text.
    """
    listed = {id(one): one for group in (context, *(c.exchanges for c in claims)) for one in group}
    exchanges = labelled([*listed.values()])
    named = dict(zip(listed, exchanges, strict=True))
    claims = tuple(replace(c, **c.roles(lambda one: named[id(one)])) for c in claims)
    found, claim = judge(claims, context_of(subject.driver.setup.engine, subject.card, expected))
    evidence = Evidence(exchanges=exchanges, expected=expected)
    if claim is None or found.status == "pass":
        return Finding(found.status, found.reason, evidence).reworded(passed or found.reason)
    stored = stored_claim(claim, exchanges)
    if isinstance(claim, SameText) and claim.other.generation:
        expected = claim.other.said
    evidence = evidence.replace(
        claims=(stored,),
        focus=stored.of,
        expected=expected,
        actual=claim.of.said if claim.of.generation else None,
        stage=claim.stage,
        log=next((one.failure.log for one in claim.exchanges if one.failure), ""),
    )
    return Finding(found.status, found.reason, evidence, code=found.code, severity=found.severity)


class SkipError(Exception):
    """Ends a check as `skipped`, with the same arguments."""


def skipped(reason: str, code: str = "inconclusive") -> Finding:
    """No claim could be stated."""
    return Finding("skip", reason, code=code)


def if_offered(find: Callable[[], Finding], subject: Subject) -> Finding:
    """For a check that many engines cannot take. Only a baseline holds one to it."""
    finding = attempt(subject, find)
    is_optional = finding.status == "skip" and finding.code in ("unsupported", "refused")
    return replace(finding, listed=OPTIONAL) if is_optional else finding


def unanswered(subject: Subject, history: Sequence[Exchange]) -> Finding:
    """The finding for a history whose last request got no answer."""
    return judged(subject, "", Answers(history[-1], may_refuse=True), context=history)


def make_check(subject: Subject, scenario: str, planned: Planned) -> Check:
    name, find = planned
    return as_check(subject, f"{scenario}/{name}", attempt(subject, find))


def as_check(subject: Subject, check_id: str, finding: Finding) -> Check:
    exchanges = tuple(exchange.without_trace() for exchange in finding.evidence.exchanges)
    scripted = (one.request for one in exchanges if one.request.script)
    twin = next((subject.card.for_request(request).name for request in scripted), "")
    stored = replace(finding.showing(exchanges=exchanges), reason=finding.reason.rstrip(".") + ".")
    return Check(
        id=check_id,
        scenario=check_id.partition("/")[0],
        engine=subject.driver.setup.engine,
        model=subject.card.name,
        stand_in=twin and f"scripted {twin}",
        **vars(stored),
    )


def attempt(subject: Subject, find: Callable[[], Finding]) -> Finding:
    """Reading the text of a failed exchange ends `find` with that failure."""
    try:
        return find()
    except NoAnswerError as error:
        return unanswered(subject, [error.exchange])
    except SkipError as error:
        return skipped(*error.args)
    except StartError as error:
        return Finding("error", first_line(str(error)), Evidence(log=error.log), code="not-started")
