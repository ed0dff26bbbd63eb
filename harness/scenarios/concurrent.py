"""A request among unlike neighbours is answered as it is alone."""

from collections.abc import Iterator

from harness.core.request import Request
from harness.scenarios.consistency import consistent
from harness.scenarios.inputs import describe, image_request, text_only
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject


def plan(subject: Subject) -> Iterator[Planned]:
    first, second, third = (image_request(subject, label) for label in "ABC")
    length = first.sampling.max_tokens
    unlike = [
        first.sampled(max_tokens=length * 2),
        third.sampled(repetition_penalty=3.0),
        text_only(subject),
        second,
    ]
    yield "unlike-neighbours", lambda: _together(subject, unlike)
    streams = [request.replace(stream=True) for request in (first, second)]
    abandoned = third.replace(stream=True, cancel_after=2)
    yield "streams", lambda: _together(subject, [streams[0], abandoned, streams[1]])


def _together(subject: Subject, requests: list[Request]) -> Finding:
    if "overlap" not in subject.driver.info.features:
        return Finding("skip", "The engine takes one request at a time")
    # Who runs beside whom depends on timing, so cheap subjects get several orders.
    for turn in range(3 if subject.in_depth else 1):
        order = requests[turn:] + requests[:turn]
        labels = [
            f"request {number} of {len(order)} at once ({describe(request)})"
            for number, request in enumerate(order, 1)
        ]
        with subject.driver.history() as history:
            exchanges = history.overlap(order, labels)
        passed = f"{len(order)} overlapping requests are each answered as they are alone"
        finding = consistent(subject, exchanges, passed)
        if finding.status != "pass":
            return _batch_control(subject, finding)
    return finding


def _batch_control(subject: Subject, finding: Finding) -> Finding:
    """Without log-probabilities, a tie shows as the same change among the request's own copies."""
    evidence = finding.evidence
    blind = "logprobs" not in subject.driver.info.features
    if finding.status != "fail" or not blind or evidence.actual is None:
        return finding
    request = evidence.exchanges[0].request
    with subject.driver.history() as history:
        copies = history.overlap([request] * 3, ["a copy among its own copies"] * 3)
    if any(copy.generation and copy.text == evidence.actual for copy in copies):
        reason = (
            "The answer changes in the same way among its own copies, so batching and not a "
            "neighbour moves it, and the engine shows no margin to tell whether that is a tie"
        )
        return Finding("error", reason, evidence)
    return finding


SCENARIO = Scenario("concurrent", plan)
