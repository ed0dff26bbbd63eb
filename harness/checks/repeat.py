"""Many calls without a reload all equal the fresh one, and memory does not keep growing."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import corrupt, describe, image_request, in_depth, text_only
from harness.checks.common.variants import near_settings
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
from harness.judge.claims.contract import LevelMemory

MEGABYTE = 2**20
CONFIRMING_CALLS = 24
INTERRUPTIONS = ("text-only", "cancelled", "refused")


def plan(subject: Subject) -> Iterator[Planned]:
    @cache
    def repeated() -> list[Exchange]:
        calls = 12 if in_depth(subject) else 4
        return run_history(subject, [image_request(subject, "A")] * calls)

    passed = "calls in one process all equal a fresh one"
    yield "same-request", lambda: consistent(subject, repeated(), f"{len(repeated())} {passed}")
    yield "memory", lambda: _memory(subject, repeated())
    names = INTERRUPTIONS if subject.sees else INTERRUPTIONS[:-1]  # what is refused is an image
    together = cache(partial(_interrupt, subject, names, "A"))
    yield "interrupted", lambda: _unchanged(subject, names, together())
    for name in names:
        yield f"after-{name}", partial(_after, subject, name, together)
    yield "after-other-sampling", lambda: near_settings(subject)
    yield "other-sizes", lambda: _other_sizes(subject)


def _interrupt(subject: Subject, names: tuple[str, ...], labels: str) -> list[Exchange]:
    """Image A, and then each interruption before each of these images."""
    interruptions = {
        "text-only": text_only(subject),
        "cancelled": image_request(subject, "C").replace(stream=True, cancel_after=2),
        "refused": corrupt(subject),
    }
    requests, details = [image_request(subject, "A")], [""]
    for name in names:
        for label in labels:
            requests += [interruptions[name], image_request(subject, label)]
            details += [name, f"{describe(requests[-1])}, after a {name} call"]
    return run_history(subject, requests, details)


def _after(subject: Subject, name: str, together: Callable[[], list[Exchange]]) -> Finding:
    end = 2 * INTERRUPTIONS.index(name) + 3
    if not in_depth(subject) and len(together()) >= end:
        history = together()[:end]
        if (finding := _unchanged(subject, (name,), history)).passed:
            return finding
    # A cache can make the repeated image immune, so a new one follows the interruption too.
    return _unchanged(subject, (name,), _interrupt(subject, (name,), "AB"))


def _unchanged(subject: Subject, names: tuple[str, ...], history: list[Exchange]) -> Finding:
    # An interruption need not be answered, but a text-only answer must be the fresh one.
    unjudged = [
        index
        for index in range(1, len(history), 2)
        if history[index].request != text_only(subject)
        or subject.driver.first_answer(history[index].request).failure
    ]
    passed = f"Answers are unchanged after a {' and a '.join(names)} call"
    finding = consistent(subject, history, passed, unjudged=unjudged)
    if not finding.passed:
        return finding
    if history[-1].failure and history[-1].request == corrupt(subject):
        return skipped("The process does not survive a corrupt image; see images/corrupt")
    if history[-1].failure:
        return unanswered(subject, history)
    lack = history[-2].failure
    if len(names) == 1 and lack and lack.kind == "unsupported":
        return skipped(lack.message, lack.kind)
    return finding


def _other_sizes(subject: Subject) -> Finding:
    labels = "ACCEEA" if in_depth(subject) else "ACA"
    history = run_history(subject, [image_request(subject, label) for label in labels])
    return consistent(subject, history, "Calls with several sizes of input equal fresh ones")


def _memory(subject: Subject, history: list[Exchange]) -> Finding:
    if any(exchange.failure for exchange in history):
        return skipped("The calls do not all succeed; see repeat/same-request")
    finding = _level(subject, history, 1)
    if not finding.failed:
        return finding
    # Allocators take some calls to settle, so only growth that goes on counts.
    history = run_history(subject, [history[0].request] * CONFIRMING_CALLS)
    if history[-1].failure:
        return unanswered(subject, history)
    sizes = ", ".join(f"{(exchange.memory or 0) / MEGABYTE:.0f}" for exchange in history)
    return _level(subject, history, len(history) // 2).showing({"Resident MB": sizes})


def _level(subject: Subject, history: list[Exchange], settled: int) -> Finding:
    first, *between, last = history[settled:]
    allowed = int(subject.thresholds.memory_growth_mb * MEGABYTE * (len(between) + 1))
    says = f"$detail after {len(history)} equal calls"
    claim = LevelMemory(last, first, repeats=between, value=allowed, says=says)
    return judged(subject, f"Memory is level over {len(history)} calls", claim, context=history)


SCENARIO = Scenario("repeat", plan)
