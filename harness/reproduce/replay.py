"""Making a reproduction's check again, on any engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.cases.datasets import bundled_cases
from harness.claims.judge import Json, judge_all
from harness.core.case import Case
from harness.core.check import Evidence
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Failure
from harness.core.request import Request
from harness.reproduce import evidence as plain
from harness.reproduce.record import REPRODUCTION_FILE, Reproduction, read_reproduction
from harness.scenarios import NAMES, find_scenarios
from harness.scenarios.margins import margin_between
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, sentence

SCENARIO_NAME = "replay"
CONTROLS = 2
# What these expect was read off one model's answer.
_MODEL_BOUND = ("text", "prompt_tokens", "contains")


def reproduction_scenario(paths: Sequence[Path]) -> Scenario:
    """Regression cases, from reproductions and from folders that hold them at any depth."""
    found: dict[str, Path] = {}
    for path in paths:
        files = sorted(path.rglob(REPRODUCTION_FILE)) if path.is_dir() else [path]
        if not files:
            raise UsageError(
                f"{path} holds no {REPRODUCTION_FILE}. Save one with 'harness replay --save'."
            )
        for file in (file.resolve() for file in files):
            name = file.parent.name if file.name == REPRODUCTION_FILE else file.stem
            if found.setdefault(name, file) != file:
                raise UsageError(f"{found[name]} and {file} are both named {name!r}. Rename one.")
    return replay_scenario({name: read_reproduction(file) for name, file in found.items()})


def replay_scenario(reproductions: Mapping[str, Reproduction], tries: int = 1) -> Scenario:
    def plan(subject: Subject) -> Iterator[Planned]:
        for name, reproduction in reproductions.items():
            yield name, partial(replay, subject, reproduction, tries)

    return Scenario(SCENARIO_NAME, plan)


def replay(subject: Subject, reproduction: Reproduction, tries: int = 1) -> Finding:
    """A failure if the fault shows in any of the tries."""
    by_claims = plain.shows_in_answers(reproduction.check, reproduction.tested.card)
    for _ in range(tries):
        finding = (_send_again if by_claims else _run_scenario_again)(subject, reproduction)
        if finding.status != "pass":
            break
    return replace(finding, inputs=reproduction.check.fingerprint())


def _send_again(subject: Subject, reproduction: Reproduction) -> Finding:
    check, card = reproduction.check, reproduction.tested.card
    same_model = subject.card.name == card.name
    claims = [c for c in plain.claims(check, card) if same_model or c["kind"] not in _MODEL_BOUND]
    if not any(claim["broken"] for claim in claims):
        return Finding("skip", f"What it expects holds for {card.name} only")
    exchanges, alive = _send(subject, reproduction, same_model)
    outcomes = [plain.outcome(one, i, alive=i in alive) for i, one in enumerate(exchanges)]
    status, reason, claim = judge_all(claims, outcomes)
    focus = claim["of"] if claim else check.evidence.focus
    other = exchanges[claim["other"]] if claim and "other" in claim else None
    wrong = None if focus is None else exchanges[focus]
    evidence = Evidence(
        exchanges=exchanges,
        focus=focus if status != "pass" else None,
        claims=check.evidence.claims,
        expected=other.text if other and other.generation else check.evidence.expected,
        actual=wrong.text if wrong and wrong.generation else None,
        facts={"First seen": f"{check.id} on {check.engine} with {check.model}: {check.reason}"},
        log=wrong.failure.log if wrong and wrong.failure else "",
    )
    if claim is None:
        sent = "1 request" if len(exchanges) == 1 else f"{len(exchanges)} requests"
        return Finding("pass", f"The fault of {check.id} does not show in its {sent}", evidence)
    finding = Finding(status, sentence(reason), evidence)
    return _controlled(subject, finding, claim) if status == "fail" else finding


def _send(
    subject: Subject, reproduction: Reproduction, same_model: bool
) -> tuple[list[Exchange], set[int]]:
    """The new exchanges, and which of them left their process alive."""
    recorded = reproduction.check.evidence.exchanges
    exchanges, alive = list(recorded), set()

    def request(index: int) -> Request:
        asked = recorded[index].request
        # Log-probabilities are in no claim, and another model may size its images another way.
        offered = "logprobs" in subject.driver.info.features
        return asked.replace(
            logprobs=asked.logprobs if offered else 0,
            longest_edge=asked.longest_edge if same_model else None,
        )

    for steps in plain.processes(reproduction.check.evidence):
        of_reference = recorded[steps[0][0]].engine != reproduction.check.engine
        driver = subject.reference if of_reference else subject.driver
        if of_reference and same_model:
            continue  # its answers stand
        if driver is None:
            lack = Failure(kind="unsupported", message=subject.no_reference)
            for index in (index for step in steps for index in step):
                exchanges[index] = recorded[index].replace(generation=None, failure=lack)
            continue
        with driver.history() as history:
            for step in steps:
                requests = [request(index) for index in step]
                labels = [plain.label(recorded[index], index) for index in step]
                if len(step) > 1:
                    answers = history.overlap(requests, labels)
                else:
                    answers = [history.ask(requests[0], labels[0])]
                for index, answer in zip(step, answers, strict=True):
                    exchanges[index] = answer
                alive |= set(step) if history.can_take(requests[0]) else set()
    return exchanges, alive


def _controlled(subject: Subject, failure: Finding, claim: Json) -> Finding:
    """Unequal texts are no fault if they part at a tie, or if the engine varies by itself."""
    evidence = failure.evidence
    if claim["kind"] != "same_text" or evidence.actual is None:
        return failure
    expected = evidence.exchanges[claim["other"]]
    if expected.failure or expected.engine != subject.driver.setup.engine:
        return failure
    if subject.driver.info.restartable:
        controls = [subject.driver.control(expected.request, "a control") for _ in range(CONTROLS)]
        if len({one.text for one in controls}) > 1:
            reason = "The engine varies by itself, so its answers cannot be compared"
            return Finding("error", reason, evidence)
    margin = margin_between(subject, expected, evidence.actual)
    if margin and margin.is_tie:
        return Finding("pass", f"The answers part at {margin}", evidence)
    return failure


def _run_scenario_again(subject: Subject, reproduction: Reproduction) -> Finding:
    """For a check that its answers alone do not decide."""
    check = reproduction.check
    subject = replace(subject, seed=reproduction.seed, thresholds=reproduction.thresholds)
    for scenario in find_scenarios([check.scenario] if check.scenario in NAMES else []):
        for case in (None, *_cases(reproduction)):
            for name, find in scenario.checks(subject, case):
                if f"{scenario.name}/{name}" == check.id:
                    return find()
    return Finding("error", f"{check.id} makes no claim that its requests could show again")


def _cases(reproduction: Reproduction) -> Iterator[Case]:
    """The cases that the check may have come from: a bundled one, or its own first request."""
    check = reproduction.check
    digests = {image.digest for one in check.evidence.exchanges for image in one.request.images}
    yield from (case for case in bundled_cases() if digests & {i.digest for i in case.images})
    name = check.id.partition("/")[2]
    reference = check.evidence.expected if check.score and check.score.characters else None
    for first in check.evidence.exchanges[:1]:
        for guess in (name, name.rpartition("/")[0], name.partition("/")[2]):
            yield Case(
                name=guess, images=first.request.images, body=first.request, reference=reference
            )
