"""Making a reproduction's check again, on any engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

from harness.cases.datasets import bundled_cases
from harness.checks import NAMES, find_scenarios
from harness.checks.common.comparing import judged_same
from harness.checks.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    judged,
    skipped,
)
from harness.core.case import Case
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Probe
from harness.core.request import Request
from harness.core.text import counted
from harness.judge.claims.claim import Claim
from harness.judge.claims.probabilities import Observed
from harness.judge.claims.sameness import SameText
from harness.judge.evidence import claims_of, labelled
from harness.results.evidence import processes, shows_in_requests
from harness.results.reproduction import REPRODUCTION_FILE, Reproduction, read_reproduction

SCENARIO_NAME = "replay"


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


def replay(subject: Subject, reproduction: Reproduction, tries: int) -> Finding:
    """A failure if the fault shows in any of the tries."""
    check, shows = reproduction.check, subject.driver.info.shows
    # Another engine may not show the values that a cross-check looked at, but can be checked anew.
    can_show = all(c.field in shows for c in claims_of(check.evidence) if isinstance(c, Observed))
    by_claims = can_show and shows_in_requests(check, reproduction.tested.card)
    for _ in range(tries):
        finding = (_send_again if by_claims else _run_scenario_again)(subject, reproduction)
        if not finding.passed:
            break
    return replace(finding, inputs=check.fingerprint())


def _send_again(subject: Subject, reproduction: Reproduction) -> Finding:
    check, card = reproduction.check, reproduction.tested.card
    same_model = subject.card.name == card.name
    holds_here = [same_model or not _is_model_bound(c) for c in claims_of(check.evidence)]
    if not any(holds_here):
        return skipped(f"What it expects holds for {card.name} only")
    exchanges = _send(subject, reproduction, same_model)
    claims = compress(claims_of(check.evidence.replace(exchanges=exchanges)), holds_here)
    finding = judged(subject, "", *claims, context=exchanges, expected=check.evidence.expected)
    for claim in claims_of(finding.evidence):
        actual = claim.of
        if (
            isinstance(claim, SameText)
            and claim.other.engine == actual.engine
            and actual.generation
        ):
            # Unequal texts are no fault if they part at a tie, or if the engine varies by itself.
            before = [e for e in exchanges if e.process == actual.process and e is not claim.other]
            bare = replace(claim, margin=None, controls=(), repeats=())
            finding = judged_same(subject, bare, before)
    passed = f"The fault of {check.id} does not show in its {counted(len(exchanges), 'request')}"
    seen = f"{check.id} on {check.engine} with {check.model_run}: {check.reason}"
    return finding.reworded(passed).showing({"First seen": seen})


def _is_model_bound(claim: Claim) -> bool:
    """Whether what it expects was read off one model's answer."""
    return claim.model_bound or (isinstance(claim, SameText) and claim.until is not None)


def _send(subject: Subject, reproduction: Reproduction, same_model: bool) -> list[Exchange]:
    recorded = labelled(reproduction.check.evidence.exchanges)
    exchanges = list(recorded)

    def request(index: int) -> Request:
        asked = recorded[index].request
        # Another model may size its images another way.
        return asked.replace(
            logprobs=asked.logprobs if subject.offers("logprobs") else 0,
            longest_edge=asked.longest_edge if same_model else None,
        )

    for steps in processes(reproduction.check.evidence):
        of_reference = recorded[steps[0][0]].engine != reproduction.check.engine
        driver = subject.reference if of_reference else subject.driver
        if driver is None or (of_reference and same_model):
            continue  # no claim is on the reference's answers
        with driver.history() as history:
            for step in steps:
                labels = [recorded[index].label for index in step]
                observe = [name for name in recorded[step[0]].observe if name in driver.info.shows]
                force = recorded[step[0]].force if "force" in driver.info.features else None
                answers = history.send([*map(request, step)], labels, Probe(tuple(observe), force))
                for index, answer in zip(step, answers, strict=True):
                    exchanges[index] = answer
    return exchanges


def _run_scenario_again(subject: Subject, reproduction: Reproduction) -> Finding:
    """For a check that its answers alone do not decide."""
    check = reproduction.check
    subject = replace(subject, seed=reproduction.seed, thresholds=reproduction.thresholds)
    for scenario in find_scenarios([check.scenario] if check.scenario in NAMES else []):
        for case in (None, *_cases(reproduction)):
            for name, find in scenario.checks(subject, case):
                if f"{scenario.name}/{name}" == check.id:
                    return find()
    reason = f"{check.id} makes no claim that its requests could show again"
    return Finding("error", reason, code="inconclusive")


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
