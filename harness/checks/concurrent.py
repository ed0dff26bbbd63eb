"""A request among unlike neighbours is answered as it is alone."""

from collections.abc import Iterator

from harness.checks.common.consistency import together
from harness.checks.common.requests import image_request, in_depth, text_only
from harness.checks.scenario import Finding, Planned, Scenario, Subject, skipped
from harness.core.request import Request


def plan(subject: Subject) -> Iterator[Planned]:
    yield "unlike-neighbours", lambda: _at_once(subject, _unlike(subject))
    yield "streams", lambda: _at_once(subject, _streams(subject))


def _unlike(subject: Subject) -> list[Request]:
    first, second, third = (image_request(subject, label) for label in "ABC")
    longer = first.sampled(max_tokens=first.sampling.max_tokens * 2)
    hot = (
        second.sampled(temperature=2.0, top_k=1)
        if "top_k" in subject.driver.info.sampling
        else second
    )
    penalty = subject.driver.info.penalty_up_to(3.0)
    return [longer, third.sampled(repetition_penalty=penalty), text_only(subject), hot]


def _streams(subject: Subject) -> list[Request]:
    first, second, third = (image_request(subject, label).replace(stream=True) for label in "ABC")
    return [first, third.replace(cancel_after=2), second]


def _at_once(subject: Subject, requests: list[Request]) -> Finding:
    if not subject.offers("overlap"):
        return skipped("The engine takes one request at a time", "unsupported")
    # Who runs beside whom depends on timing, so fast engines get several orders.
    turns = range(3 if in_depth(subject) else 1)
    orders = [requests[turn:] + requests[:turn] for turn in turns]
    return _batch_control(subject, together(subject, orders))


def _batch_control(subject: Subject, finding: Finding) -> Finding:
    """Without log-probabilities, a tie shows as the same change among the request's own copies."""
    evidence = finding.evidence
    if not finding.failed or subject.offers("logprobs") or evidence.actual is None:
        return finding
    request = evidence.exchanges[evidence.focus or 0].request
    with subject.driver.history() as history:
        copies = history.overlap([request] * 3, ["a copy among its own copies"] * 3)
    if any(copy.generation and copy.said == evidence.actual for copy in copies):
        reason = (
            "The answer changes in the same way among its own copies, so batching and not a "
            "neighbour moves it, and the engine shows no margin to tell whether that is a tie"
        )
        return Finding("skip", reason, evidence, code="inconclusive")
    return finding


SCENARIO = Scenario("concurrent", plan)
