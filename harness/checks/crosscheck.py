"""The engine against a reference on the same weights, naming the first stage that differs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.checks.common.requests import TEXT_ONLY, code_image, fitted
from harness.checks.common.usage import trusted
from harness.checks.decoding.case_requests import case_request
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.checks.stages.comparison import PREFILL_STEP, SAME_ENGINE, Conclusion, compare
from harness.checks.stages.sides import Side, reference_side
from harness.core.cards import Card
from harness.core.case import Case
from harness.core.check import Evidence, Status
from harness.core.engine import StartError
from harness.core.request import Request, Sampling, assistant, user
from harness.core.text import first_line
from harness.engines.driver import Driver

BUNDLED_TOKENS, USER_TOKENS = 96, 256
SHAPE_TOKENS, TWIN_TOKENS = 12, 40  # a twin's answer is longer than its attention windows
MOST_TOKENS = 1024  # each step holds a whole vocabulary of logits, twice

_UNJUDGED: dict[Conclusion, tuple[Status, str]] = {
    "not judged": ("skip", "inconclusive"),
    "the reference is unusable": ("error", "reference"),
}


def shapes(subject: Subject) -> dict[str, Request]:
    """The shapes of request that a page and its prompt do not have."""
    asked, wide, tall = subject.card.prompt, code_image(subject, "C"), code_image(subject, "E")
    filler = f"{TEXT_ONLY} " * (2 * PREFILL_STEP // len(TEXT_ONLY.split()))
    conversations = {
        "two-images": [user(wide, tall, asked)],
        "several-turns": [user(wide, asked), assistant("It shows a code."), user("Spell it out.")],
        "later-image": [user("Can you read?"), assistant("Yes."), user(wide, asked)],
        "text-only": [user(TEXT_ONLY)],
        "long-prompt": [user(wide, filler + asked)],
    }
    sampling = Sampling(max_tokens=TWIN_TOKENS if subject.card.twin else SHAPE_TOKENS)
    return {
        name: fitted(subject, Request(messages=one, sampling=sampling))
        for name, one in conversations.items()
    }


def _plan(subject: Subject) -> Iterator[Planned]:
    for name, request in shapes(subject).items():
        # A fault of chunked prefill would hide what the other shapes are there for.
        yield name, partial(crosscheck, subject, request, chunked=name == "long-prompt")


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    def find() -> Finding:
        short = case.scenarios or subject.card.twin
        request = case_request(subject.card, case, BUNDLED_TOKENS if short else USER_TOKENS)
        limit = min(request.sampling.max_tokens, MOST_TOKENS)
        return crosscheck(subject, request.sampled(max_tokens=limit))

    yield case.name, find


def crosscheck(subject: Subject, request: Request, *, chunked: bool = True) -> Finding:
    driver, reference = subject.driver, subject.reference
    if reference is None:
        return skipped(subject.no_reference, "no-reference")
    ours, theirs = driver.setup.engine, reference.setup.engine
    try:
        scorer = reference_side(reference, SAME_ENGINE if theirs == ours else theirs)
    except StartError as error:
        reason = f"The reference, {theirs}, is unusable: {first_line(str(error))}"
        facts = {"conclusion": "the reference is unusable"}
        return Finding("error", reason, Evidence(facts=facts, log=error.log), code="reference")
    if not scorer.is_recording:  # which keeps only the counts that can be trusted
        scorer = replace(scorer, counts_tokens=partial(trusted, replace(subject, driver=reference)))
    scorer = replace(scorer, is_source=reference.setup.card != subject.card)
    if not (_sizes_images(driver) and _sizes_images(reference)):
        request = request.replace(longest_edge=None)
    # A process of its own, so that state left by another case is not mistaken for a stage.
    with driver.history() as history:
        side = Side(ours, driver.info, history.ask, counts_tokens=partial(trusted, subject))
        found = compare(side, scorer, request, _judged_as(subject, reference), in_chunks=chunked)
    status, code = _UNJUDGED.get(found.conclusion, ("pass", ""))
    if status == "skip" and (scorer.is_recording or scorer.is_source):
        status = "error"  # this comparison is what the run was asked for
    finding = Finding(status, found.reason, found.evidence, code=code)
    if found.claim:
        broken = judged(subject, "", found.claim, context=found.evidence.exchanges)
        finding = replace(finding, status=broken.status, code=broken.code, severity=broken.severity)
        finding = finding.showing(focus=0, claims=broken.evidence.claims)
    return replace(finding, inputs=request.fingerprint())


def _judged_as(subject: Subject, reference: Driver) -> Card:
    """A copy has its source's tokens, and the noise of a twin if that is one."""
    own, source = subject.card, reference.setup.card
    card = source if source.twin or (source.weights and not source.served) else own
    return card.replace(strip=own.strip, tolerances=card.tolerances | own.tolerances)


def _sizes_images(driver: Driver) -> bool:
    """A server that someone else started keeps the image size that it was started with."""
    wire = driver.info.wire
    return not (driver.setup.is_url and wire and "longest_edge" not in wire.names)


_ABOUT_IMAGES = ("two-images", "later-image", "wide", "one-tile")
SCENARIO = Scenario("crosscheck", _plan, _plan_case, max_cases=8, about_images=_ABOUT_IMAGES)
