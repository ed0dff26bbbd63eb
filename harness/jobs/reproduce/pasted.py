"""The checks for a request body from a bug report. None of them needs a reference text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.soundness import at_own_limit, in_format, other_answers, sound, unbroken
from harness.checks.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    judged,
    skipped,
    unanswered,
)
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.core.text import quoted
from harness.core.tools import SchemaFormat
from harness.jobs.reproduce.replay import SCENARIO_NAME
from harness.judge.claims.reading import NoLoop
from harness.judge.scores import score


def pasted_scenario(request: Request) -> Scenario:
    def plan(subject: Subject) -> Iterator[Planned]:
        yield "answers", partial(_answers, subject, request)
        yield "no-loop", partial(_no_loop, subject, request)
        yield "sound", partial(_sound, subject, request)
        if isinstance(request.response_format, SchemaFormat) or request.response_format == "json":
            yield "fits-schema", partial(_fits_schema, subject, request)
        yield "same-again", partial(_same_again, subject, request)
        yield from other_answers(request)

    return Scenario(SCENARIO_NAME, plan)


def _first(subject: Subject, request: Request) -> Exchange:
    return subject.driver.first_answer(request, "the request")


def _answers(subject: Subject, request: Request) -> Finding:
    first = _first(subject, request)
    finding = unanswered(subject, [first])
    if first.failure:
        return finding
    passed = f"The request was answered with {quoted(first.said, 200)}"
    return finding.reworded(passed).showing(actual=first.said)


def _no_loop(subject: Subject, request: Request) -> Finding:
    first = _first(subject, request)
    if first.failure:
        return skipped("The request got no answer")
    finding = judged(subject, "The answer does not loop", NoLoop(first))
    if finding.passed:
        return finding
    finding = replace(finding, score=score(subject.card.stripped(first.content), None))
    if subject.reference is None:
        return replace(finding, reason=f"{finding.reason}; --against tells if the model does it")
    control = subject.reference.first_answer(request, "the request, on the reference")
    if control.failure:
        return replace(finding, reason=f"{finding.reason}; the reference gave no answer")
    finding = finding.showing(exchanges=(first, control))
    if score(subject.card.stripped(control.content), None).loop:
        shared = f"{finding.reason}, and so does {control.engine}'s: it is the model's behaviour"
        return Finding("pass", shared, finding.evidence.replace(claims=()), finding.score)
    return replace(finding, reason=f"{finding.reason}, and {control.engine}'s does not")


def _sound(subject: Subject, request: Request) -> Finding:
    if (first := _first(subject, request)).failure:
        return skipped("The request got no answer")
    claim = sound(first, own_limit=at_own_limit(subject, first, request))
    return unbroken(subject, claim, "The answer is not broken")


def _fits_schema(subject: Subject, request: Request) -> Finding:
    if (first := _first(subject, request)).failure:
        return skipped("The request got no answer")
    claims = in_format(first, own_limit=at_own_limit(subject, first, request))
    return judged(subject, "The answer is JSON that fits the request's schema", *claims)


def _same_again(subject: Subject, request: Request) -> Finding:
    if _first(subject, request).failure:
        return skipped("The request got no answer")
    # Not every engine honours a seed, and a sample may differ with no fault.
    samples = subject.driver.info.samples(request)
    greedy, how = (request.greedy(), ", at temperature 0") if samples else (request, "")
    history = run_history(subject, [greedy] * 2, ["the first time", "the same again"])
    return consistent(subject, history, f"The same request gets the same answer again{how}")
