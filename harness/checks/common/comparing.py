"""Gathering what the judge needs to tell a real difference from a tie or from variation."""

from collections.abc import Sequence
from dataclasses import replace

from harness.checks.common.requests import in_depth
from harness.checks.common.variation import again, is_erratic, known_to_vary, steps_to, varies_on
from harness.checks.scenario import Finding, Subject, judged
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.judge.claims.sameness import CANDIDATES, DifferentText, SameText, lead_at_parting
from harness.judge.precision import arithmetic

_REPEATS_TO_TELL_APART = 5
_LONGER_TOKENS = 96


def with_logprobs(subject: Subject, request: Request) -> Request:
    """The request, asking for log-probabilities where the engine has them."""
    return request.replace(logprobs=CANDIDATES) if subject.offers("logprobs") else request


def longer(subject: Subject, exchange: Exchange) -> Exchange:
    """The same request in a new process, with more room for a difference to show."""
    limit = max(_LONGER_TOKENS, exchange.request.sampling.max_tokens)
    request = with_logprobs(subject, exchange.request.sampled(max_tokens=limit))
    return subject.driver.first_answer(request, exchange.label)


def same(
    subject: Subject,
    actual: Exchange,
    expected: Exchange,
    says: str = "",
    context: Sequence[Exchange] = (),
) -> Finding:
    """That `actual`, unless it is refused, is the answer `expected`."""
    return judged_same(subject, SameText(actual, expected, says=says, may_refuse=True), context)


def judged_same(subject: Subject, claim: SameText, context: Sequence[Exchange] = ()) -> Finding:
    """Allowing for ties and for an engine that varies. `context` was sent before the answer."""
    actual, expected, context = claim.of, claim.other, (claim.other, *context)
    finding = judged(subject, "", claim, context=context)
    if finding.passed or expected.failure or actual.failure:
        return finding
    if subject.offers("logprobs") and not subject.driver.info.samples(expected.request):
        asked = with_logprobs(subject, expected.request.replace(stream=False))
        margin = subject.driver.first_answer(asked, "measuring the margin")
        if (lead := lead_at_parting(margin, actual.said)) is not None:
            tie = claim.tie or arithmetic(subject.driver.info.precision).tie
            finding = judged(subject, "", replace(claim, margin=margin, tie=tie), context=context)
            if finding.passed:
                return finding
            where = f"no tie: the expected token leads by {lead:.2g} nats"
            finding = finding.showing({"Where they part": where})
    return _against_variation(subject, claim) or finding


def _against_variation(subject: Subject, claim: SameText) -> Finding | None:
    """The finding for unequal answers of an engine that varies, or None if it is steady."""
    actual, expected = claim.of, claim.other
    # Batching alone may move an answer, so the controls of an overlapped one are batched too.
    together = len(steps_to(subject, actual)[-1])
    if not varies_on(subject, expected.request, together):
        if is_erratic(subject):
            return None
        count = 4 if in_depth(subject) else 2
        answers = [again(subject, expected)[-1] for _ in range(count)]
        if len(steps_to(subject, expected)) == 1:
            answers.append(expected)
        if len({one.said for one in answers if one.generation}) <= 1:
            return None
    sent = again(subject, expected, together)
    anchor, controls, repeats = sent[-1], [], []
    while True:
        sent += again(subject, actual)
        repeats.append(sent[-1])
        sent += again(subject, expected, together)
        controls.append(sent[-1])
        measured = replace(claim, of=repeats[0], other=anchor, controls=controls, repeats=repeats)
        finding = judged(subject, "", measured, context=sent)
        if finding.code != "inconclusive":
            return finding.showing(exchanges=(expected, actual)) if finding.passed else finding


def different(
    subject: Subject,
    one: Exchange,
    other: Exchange,
    says: str = "",
    *,
    may_agree: bool = False,
    tries: Sequence[Exchange] = (),
) -> Finding:
    """That the model saw another input in `one` than in `other`."""
    # A warm cache moves log-probabilities a little even when the input is the same.
    slack = 0.0 if subject.driver.info.restartable else arithmetic(None).tie
    claim = DifferentText(one, other, says=says, may_agree=may_agree, tries=tries, slack=slack)
    finding = judged(subject, "", claim)
    sampled = one.request.sampling.temperature or other.request.sampling.temperature
    if finding.status == "error" or sampled or not known_to_vary(subject):
        return finding
    if one.failure or other.failure:
        return finding
    repeats, controls = (
        [subject.driver.control(e.request, e.label) for _ in range(_REPEATS_TO_TELL_APART)]
        for e in (one, other)
    )
    measured = judged(subject, "", replace(claim, repeats=repeats, controls=controls))
    return measured.showing(exchanges=(other, one)) if measured.passed else measured
