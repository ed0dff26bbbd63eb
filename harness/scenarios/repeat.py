"""Many calls without a reload all equal the fresh one, and memory does not keep growing."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import combinations
from statistics import median

from harness.core.check import Claim, Evidence
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.scenarios.consistency import consistent, run_history
from harness.scenarios.inputs import corrupt, image_request, text_only
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, held, unanswered

MEGABYTE = 2**20
CONFIRMING_CALLS = 24


def plan(subject: Subject) -> Iterator[Planned]:
    request = image_request(subject, "A")
    calls = 12 if subject.in_depth else 4
    history = cache(lambda: run_history(subject, [request] * calls))
    passed = f"{calls} calls in one process all equal a fresh one"
    yield "same-request", lambda: consistent(subject, history(), passed)
    yield "memory", lambda: _memory(subject, history())

    interruptions = {
        "text-only": text_only(subject),
        "cancelled": image_request(subject, "C").replace(stream=True, cancel_after=2),
        "refused": corrupt(subject),
    }
    if not subject.in_depth:
        yield "interrupted", lambda: _interrupted(subject, interruptions)
        return
    for name, interruption in interruptions.items():
        yield f"after-{name}", partial(_interrupted, subject, {name: interruption})
    yield "after-other-sampling", lambda: _after_other_sampling(subject)
    yield "other-sizes", lambda: _other_sizes(subject)


def _interrupted(subject: Subject, interruptions: dict[str, Request]) -> Finding:
    request = image_request(subject, "A")
    between = list(interruptions.values())
    requests = [request, *between, request]
    details = ["", *interruptions, f"image A, after a {' and a '.join(interruptions)} call"]
    if subject.in_depth:
        # A cache can make the repeated image immune, so a new one follows the interruption too.
        requests += [*between, image_request(subject, "B")]
        details += [*interruptions, details[-1].replace("image A", "image B")]
    history = run_history(subject, requests, details)
    # An interruption need not be answered, but a text-only answer must be the fresh one.
    unjudged = [
        index
        for index, exchange in enumerate(history)
        if details[index] == "refused"
        or (details[index] == "text-only" and subject.driver.fresh(exchange.request).failure)
    ]
    finding = consistent(
        subject,
        history,
        f"Answers are unchanged after a {' and a '.join(interruptions)} call",
        unjudged=unjudged,
    )
    if finding.status != "pass":
        return finding
    lack = history[1].failure
    if len(between) == 1 and lack and lack.kind == "unsupported":
        return Finding("skip", lack.message)
    if len(history) < len(requests):
        return _ended_early(subject, history)
    return finding


def _ended_early(subject: Subject, history: list[Exchange]) -> Finding:
    if history[-1].request.images != corrupt(subject).images:
        return unanswered(subject, history)
    return Finding("skip", "The process does not survive a corrupt image; see images/corrupt")


def _after_other_sampling(subject: Subject) -> Finding:
    request = image_request(subject, "A")
    hot = request.sampled(temperature=1.5, seed=7, max_tokens=5)
    penalised = request.sampled(repetition_penalty=3.0)
    turns = [(hot, "sampled"), (request, "image A, greedy again")]
    turns += [(penalised, "with a penalty"), (penalised, "with the penalty again")]
    turns += [(request, "image A, with no penalty again")]
    history = run_history(
        subject, [request for request, _ in turns], [detail for _, detail in turns]
    )
    return consistent(subject, history, "Sampling values end with their request", unjudged=(0,))


def _other_sizes(subject: Subject) -> Finding:
    history = run_history(subject, [image_request(subject, label) for label in "ACCEEA"])
    return consistent(subject, history, "Repeated calls with three image sizes equal fresh ones")


def _memory(subject: Subject, history: list[Exchange]) -> Finding:
    if any(exchange.failure for exchange in history):
        return Finding("skip", "The calls do not all succeed; see repeat/same-request")
    if history[0].memory is None:
        return Finding("skip", "The engine's process is not ours to measure")
    limit = subject.thresholds.memory_growth_mb
    growth = _growth(history[1:])
    if growth > limit:
        # Allocators take some calls to settle, so only growth that goes on counts.
        history = run_history(subject, [history[0].request] * CONFIRMING_CALLS)
        if history[-1].failure:
            return unanswered(subject, history)
        growth = _growth(history[len(history) // 2 :])
    if growth <= limit:
        return held(f"Memory is level over {len(history)} calls")
    middle, last = len(history) // 2, len(history) - 1
    allowed = int(limit * MEGABYTE * (last - middle))
    return Finding(
        "fail",
        f"Memory keeps growing, by {growth:.0f} MB a call after {len(history)} equal calls",
        Evidence(
            exchanges=tuple(history),
            focus=last,
            claims=(Claim(kind="memory", of=last, other=middle, value=allowed),),
            facts={"Resident MB": ", ".join(f"{(e.memory or 0) / MEGABYTE:.0f}" for e in history)},
        ),
    )


def _growth(history: list[Exchange]) -> float:
    """Megabytes a call: the median slope over all pairs, which one jump cannot move."""
    sizes = [(exchange.memory or 0) / MEGABYTE for exchange in history]
    pairs = combinations(range(len(sizes)), 2)
    return median([(sizes[j] - sizes[i]) / (j - i) for i, j in pairs] or [0.0])


SCENARIO = Scenario("repeat", plan)
