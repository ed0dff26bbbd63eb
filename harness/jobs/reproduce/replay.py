"""Making a reproduction's check again, on any engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.cases.datasets import bundled_cases
from harness.checks import NAMES, find_scenarios
from harness.checks.common.comparing import same
from harness.checks.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    judge_evidence,
    skipped,
)
from harness.core.case import Case
from harness.core.check import Claim, Evidence
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Probe
from harness.core.request import Request
from harness.core.text import counted
from harness.judge.expectation import label
from harness.results.evidence import processes, shows_in_requests
from harness.results.reproduction import REPRODUCTION_FILE, Reproduction, read_reproduction

SCENARIO_NAME = "replay"
_MODEL_BOUND = ("text", "prompt_tokens", "contains", "differs", "avoids", "observed", "close")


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
    can_show = all(c.details.get("field") in (None, *shows) for c in check.evidence.claims)
    by_claims = can_show and shows_in_requests(check, reproduction.tested.card)
    for _ in range(tries):
        finding = (_send_again if by_claims else _run_scenario_again)(subject, reproduction)
        if not finding.passed:
            break
    return replace(finding, inputs=check.fingerprint())


def _send_again(subject: Subject, reproduction: Reproduction) -> Finding:
    check, card = reproduction.check, reproduction.tested.card
    same_model = subject.card.name == card.name
    claims = [c for c in check.evidence.claims if same_model or not _is_model_bound(c)]
    if not claims:
        return skipped(f"What it expects holds for {card.name} only")
    exchanges = _send(subject, reproduction, same_model)
    evidence = Evidence(exchanges=exchanges, claims=claims, expected=check.evidence.expected)
    finding = judge_evidence(subject, evidence)
    for claim in finding.evidence.claims:
        actual, expected = exchanges[claim.of], exchanges[claim.other or 0]
        if claim.kind == "same_text" and expected.engine == actual.engine and actual.generation:
            # Unequal texts are no fault if they part at a tie, or if the engine varies by itself.
            before = [one for one in exchanges if one.process == actual.process]
            context = [one for one in before if one is not expected]
            finding = same(subject, actual, expected, claim.says, context=context, **claim.details)
    passed = f"The fault of {check.id} does not show in its {counted(len(exchanges), 'request')}"
    seen = f"{check.id} on {check.engine} with {check.model}: {check.reason}"
    return finding.reworded(passed).showing({"First seen": seen})


def _is_model_bound(claim: Claim) -> bool:
    """Whether what it expects was read off one model's answer."""
    return claim.kind in _MODEL_BOUND or "until" in claim.details


def _send(subject: Subject, reproduction: Reproduction, same_model: bool) -> list[Exchange]:
    recorded = reproduction.check.evidence.exchanges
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
                labels = [label(recorded[index], index) for index in step]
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
