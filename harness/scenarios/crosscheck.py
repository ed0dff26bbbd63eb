"""The engine against a reference on the same weights, naming the first stage that differs."""

from collections.abc import Iterator

from harness.core.case import Case
from harness.core.check import Evidence, Status
from harness.core.text import first_line
from harness.crosscheck.comparison import Conclusion, compare
from harness.crosscheck.sides import Side, reference_side
from harness.decoding.case_requests import case_request
from harness.engines.base import StartError
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject

BUNDLED_TOKENS, USER_TOKENS = 96, 256
MOST_TOKENS = 1024  # each step holds a whole vocabulary of logits, twice

_STATUSES: dict[Conclusion, Status] = {"differs": "fail", "the reference is unusable": "error"}


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    yield case.name, lambda: _crosscheck(subject, case)


def _crosscheck(subject: Subject, case: Case) -> Finding:
    driver, reference = subject.driver, subject.reference
    if reference is None:
        return Finding("skip", subject.no_reference)
    short = case.scenarios or subject.card.twin
    request = case_request(subject.card, case, BUNDLED_TOKENS if short else USER_TOKENS)
    request = request.sampled(max_tokens=min(request.sampling.max_tokens, MOST_TOKENS))
    ours, theirs = driver.setup.engine, reference.setup.engine
    try:
        judge = reference_side(reference, "the reference" if theirs == ours else theirs)
    except StartError as error:
        reason = f"The reference, {theirs}, is unusable: {first_line(str(error))}"
        facts = {"conclusion": "the reference is unusable"}
        return Finding("error", reason, Evidence(facts=facts, log=error.log))
    # A process of its own, so that state left by another case is not mistaken for a stage.
    with driver.history() as history:
        found = compare(Side(ours, driver.info, history.ask), judge, request, subject.card)
    status = _STATUSES.get(found.conclusion, "pass")
    return Finding(status, found.reason, found.evidence, inputs=request.fingerprint())


SCENARIO = Scenario("crosscheck", plan_case=_plan_case, max_cases=8)
