"""The checks for a request body from a bug report. None of them needs a reference text."""

from collections.abc import Iterator
from functools import partial

from harness.core.check import Claim, Evidence
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.core.text import quoted
from harness.reproduce.replay import SCENARIO_NAME
from harness.scenarios.consistency import consistent, run_history
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, held, unanswered
from harness.scoring.text import score


def pasted_scenario(request: Request) -> Scenario:
    def plan(subject: Subject) -> Iterator[Planned]:
        yield "answers", partial(_answers, subject, request)
        yield "no-loop", partial(_no_loop, subject, request)
        yield "same-again", partial(_same_again, subject, request)

    return Scenario(SCENARIO_NAME, plan)


def _first(subject: Subject, request: Request) -> Exchange:
    return subject.driver.fresh(request, "the request")


def _answers(subject: Subject, request: Request) -> Finding:
    first = _first(subject, request)
    if first.failure:
        return unanswered(subject, [first])
    evidence = Evidence(exchanges=(first,), actual=first.text)
    return Finding("pass", f"The request was answered with {quoted(first.text, 200)}", evidence)


def _no_loop(subject: Subject, request: Request) -> Finding:
    first = _first(subject, request)
    if first.failure:
        return Finding("skip", "The request got no answer")
    scored = score(subject.card.stripped(first.text), None)
    if (loop := scored.loop) is None:
        return held("The answer does not loop", first)
    reason = f"The answer loops, with {loop.copies} copies of {quoted(loop.passage)}"
    evidence = Evidence(
        exchanges=(first,),
        focus=0,
        claims=(Claim(kind="copies", of=0, passage=loop.passage, value=max(loop.copies // 2, 1)),),
        actual=first.text,
    )
    if subject.reference is None:
        return Finding("fail", f"{reason}; --against tells if the model does it", evidence, scored)
    control = subject.reference.fresh(request, "the request, on the reference")
    evidence = evidence.replace(exchanges=(first, control))
    if score(subject.card.stripped(control.text), None).loop:
        shared = f"{reason}, and so does {control.engine}'s: it is the model's behaviour"
        return Finding("pass", shared, evidence, scored)
    return Finding("fail", f"{reason}, and {control.engine}'s does not", evidence, scored)


def _same_again(subject: Subject, request: Request) -> Finding:
    if _first(subject, request).failure:
        return Finding("skip", "The request got no answer")
    # Not every engine honours a seed, and a sample may differ with no fault.
    greedy = request.sampled(temperature=0.0)
    how = "" if greedy == request else ", at temperature 0"
    history = run_history(subject, [greedy] * 2, ["the first time", "the same again"])
    return consistent(subject, history, f"The same request gets the same answer again{how}")
