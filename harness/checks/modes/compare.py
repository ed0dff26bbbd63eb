"""Holding the answers of a mode to those of the plain way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from harness.checks.common.comparing import judged_same, with_logprobs
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import (
    answer_length,
    code_image,
    describe,
    fitted,
    image_request,
    in_depth,
    text_only,
)
from harness.checks.scenario import Finding, SkipError, Subject, attempt, judged, skipped
from harness.core.engine import Mode, StartError, find_mode
from harness.core.generation import Exchange
from harness.core.request import Request, Sampling, assistant, system, user
from harness.core.text import first_line
from harness.judge.claims.probabilities import SameDistribution
from harness.judge.claims.sameness import SameText
from harness.judge.precision import HEADROOM, tolerance

Checks = dict[str, Callable[[Subject], Finding]]


def usual_requests(subject: Subject) -> list[Request]:
    """An image, no image, a conversation, and two images of different shapes."""
    first, wide, tall = (code_image(subject, label) for label in "BCE")
    turns = [
        system("You read cards."),
        user(first, "What is this?"),
        assistant("A card."),
        user("Read it."),
    ]
    conversations = [turns, [user(wide, tall, subject.card.prompt)]] if in_depth(subject) else []
    sampling = Sampling(max_tokens=answer_length(subject))
    longer = [fitted(subject, Request(messages=one, sampling=sampling)) for one in conversations]
    return [image_request(subject, "A"), text_only(subject), *longer]


@dataclass(frozen=True)
class ModeCheck:
    """A check that a mode changes no answer."""

    mode: str | None
    what: str  # the subject of a sentence
    control: str | None = None  # the mode that it is held to, if not the plain way
    noise: str | None = None  # the precision whose rounding it may add
    logprobs: bool = False  # whether probabilities are compared too
    requests: Callable[[Subject], Sequence[Request]] = usual_requests
    changes: dict[str, Any] = field(default_factory=dict)  # to each request in the mode
    within: bool = False  # whether the control's answer need only be a part of the mode's

    def __call__(self, subject: Subject) -> Finding:
        need_mode(subject, self.mode)
        findings = []
        for request in self.requests(subject):
            asked = with_logprobs(subject, request) if self.logprobs else request
            findings.append(attempt(subject, partial(self._one, subject, asked)))
            if findings[-1].status in ("fail", "error"):
                return findings[-1]
        passed = [finding for finding in findings if finding.passed]
        count = f"{len(passed)} of {len(findings)}" if passed != findings else str(len(passed))
        said = f"{self.what} changes no answer, in {count} requests"
        return passed[0].reworded(said) if passed else findings[0]

    def _one(self, subject: Subject, request: Request) -> Finding:
        driver, what = subject.driver, describe(request)
        plain = answered(driver.first_answer(request, f"the plain way ({what})"))
        asked = request.replace(mode=self.mode, **self.changes)
        label = f"{_named(subject, self.mode, self.what)} ({what})"
        history = driver.shared(asked)
        got = supported(history.ask(asked, label))
        counts_drafts = driver.info.modes.get(self.mode or "", Mode()).counts_drafts
        if counts_drafts and got.generation and not got.answer.drafted_tokens:
            return skipped("The engine takes the draft model and does not use it", "unsupported")
        wanted = plain
        if self.control and not (got.failure and len(history.exchanges) == 1):
            control = f"{_named(subject, self.control, 'its control')} ({what})"
            wanted = driver.first_answer(request.replace(mode=self.control), control)
        finding = self.equal(subject, got, wanted, history.exchanges[:-1])
        if not finding.failed or len(history.exchanges) == 1 or not driver.info.restartable:
            return finding
        if not (alone := self.equal(subject, driver.control(asked, label), wanted)).passed:
            return alone
        # State that the plain way keeps too is the matter of other scenarios.
        plainly = [one.request.replace(mode=None) for one in history.exchanges]
        is_its_own = consistent(subject, run_history(subject, plainly), "").passed
        return finding if is_its_own else alone

    def equal(
        self, subject: Subject, got: Exchange, wanted: Exchange, before: Sequence[Exchange] = ()
    ) -> Finding:
        info = subject.driver.info
        noises = list(filter(None, (self.noise, info.modes.get(self.mode or "", Mode()).noise)))
        says = f"{self.what} changes the answer: $of said $got where $other said $wanted"
        moved = f"{self.what} changes the probabilities of $of: $detail"
        limit = tolerance(subject.card, info.precision, *noises).kl
        close = SameDistribution(got, wanted, limit, says=moved)
        if noises and not (got.failure or wanted.failure):
            # Rounding soon turns a text, so only probabilities tell it from a fault.
            finding = judged(subject, "", close, context=before)
            if finding.failed and (factor := _magnification(subject, wanted.request)) > 1:
                finding = judged(subject, "", replace(close, value=limit * factor), context=before)
            if finding.code != "inconclusive" or got.said != wanted.said:
                return finding
        claim = SameText(got, wanted, says=says, trimmed=True, within=self.within)
        finding = judged_same(subject, claim, before)
        if finding.passed and self.logprobs:
            scored = judged(subject, "", close, context=before)
            return scored if scored.failed else finding
        return finding


def _named(subject: Subject, mode: str | None, otherwise: str) -> str:
    return f"the mode {mode}" if mode in subject.driver.info.modes else otherwise


def _magnification(subject: Subject, request: Request) -> float:
    """How many times the usual KL it costs to round this model to bfloat16, on the reference."""
    if subject.reference is None:
        return 1.0
    try:
        fine, coarse = (
            subject.reference.first_answer(request.replace(mode=m)) for m in (None, "bfloat16")
        )
    except StartError:
        return 1.0
    measured = judged(subject, "", SameDistribution(coarse, fine, value=0)).severity
    return (measured or 0.0) * HEADROOM.kl / tolerance(subject.card, "bfloat16").kl


def need_mode(subject: Subject, mode: str | None) -> None:
    if mode is not None and not find_mode(mode, subject.driver.info.modes):
        raise SkipError(f"The engine has no mode {mode!r}", "unsupported")


def answered(control: Exchange) -> Exchange:
    """A control with no answer says nothing about a mode, and other checks report it."""
    if failure := supported(control).failure:
        raise SkipError(f"There is no answer to compare with: {first_line(failure.message)}")
    return control


def supported(exchange: Exchange) -> Exchange:
    if exchange.failure and exchange.failure.kind == "unsupported":
        raise SkipError(first_line(exchange.failure.message), "unsupported")
    return exchange
