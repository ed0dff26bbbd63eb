"""Whether an output really changed, and which side the reference takes."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from harness.checks.crosscheck import MOST_TOKENS, crosscheck
from harness.checks.modes.same_answer import ROUNDING
from harness.checks.scenario import Finding, Subject, attempt, judged
from harness.checks.stages.comparison import ASK_THE_AUTHORITY, STAGES, compare
from harness.checks.stages.logit_stages import margin_at_parting
from harness.checks.stages.sides import Side, reference_side
from harness.core.check import Evidence
from harness.core.engine import Mode, StartError, find_mode
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Failure, NoAnswerError, Probe
from harness.core.request import Request, Sampling
from harness.core.text import first_line
from harness.jobs.pull_request.outputs import first_difference, output_of
from harness.judge.claims.reading import IsNotText
from harness.judge.distances import divergences
from harness.judge.precision import arithmetic, output_noise

Kind = Literal["fixed", "regression", "changed"]

_FACTOR = 2  # by which the distance from the reference must move
_ROUNDING_KL = 1e-9


@dataclass(frozen=True)
class Shift:
    """What new processes of the two sides make of one request, where that differs."""

    now: Exchange
    before: Exchange
    what: str  # the first output that differs

    @property
    def is_same_answer(self) -> bool:
        now, before = (one.generation and one.said for one in (self.now, self.before))
        return now is not None and now == before

    @property
    def is_first_answer(self) -> bool:
        """Whether the base does not offer it at all, as with a new architecture."""
        lack = self.before.failure
        return bool(self.now.generation and lack and lack.kind == "unsupported")

    @property
    def opening(self) -> str:
        label = self.now.label or "a request"
        if self.what == "outcome":
            now, before = (output_of(one)["outcome"] for one in (self.now, self.before))
            return f"For {label}, the outcome went from {before!r} to {now!r}"
        return f"For {label}, the {self.what} changed"


def finer(head: Subject, base_precision: str | None) -> str | None:
    """Of the two sides' precisions, so that a change cannot loosen its own tolerance."""
    return min(head.driver.info.precision, base_precision, key=partial(output_noise, head.card))


def as_both_take(head: Subject, base: Subject, seen: Exchange) -> Exchange:
    """The request without whatever only one side offers, so that the rest is still compared."""
    try:
        sides = head.driver.info, base.driver.info
    except (StartError, UsageError):
        return seen
    request, lacking = seen.request, {n for info in sides for n in info.untaken(seen.request)}
    has = set(sides[0].features) & set(sides[1].features)
    dropped = {name for name in ("stream", "logprobs", "prefill_step") if name not in has}
    dropped |= {"cancel_after"} if "stream" in dropped else set()
    dropped |= set() if all(find_mode(request.mode, info.modes) for info in sides) else {"mode"}
    sampling = Sampling(**{k: v for k, v in vars(request.sampling).items() if k not in lacking})
    kept = {name: value for name, value in vars(request).items() if name not in dropped}
    return seen.replace(
        request=Request(**kept | {"sampling": sampling}),
        observe=[one for one in seen.observe if all(one in info.shows for info in sides)],
        force=seen.force if "force" in has else None,
    )


def confirmed(
    head: Subject, base: Subject, seen: Exchange, precision: str | None, *, differed: bool
) -> Shift | Literal["same", "incomparable"]:
    """Asks new processes. Rounding and a tie leave outputs the same.

    If the request `differed` before and does not now, earlier requests had a hand in that.
    """
    request, noise = seen.request, output_noise(head.card, precision)
    if request.cancel_after or (not seen.failure and _is_coarse(request.mode, head, base)):
        return "incomparable"
    now, before = (_fresh(side, seen) for side in (head, base))
    if not (what := first_difference(output_of(now), output_of(before), noise)):
        return "incomparable" if now.failure or differed else "same"
    if first_difference(output_of(_fresh(base, seen)), output_of(before), noise):
        return "incomparable"  # the engine varies by itself
    if what == "text" and not request.sampling.temperature:
        margin = margin_at_parting(_side(base, "the base"), before, now)
        if margin is not None and margin <= arithmetic(precision).tie:
            return "same"
    return Shift(now, before, what)


def _is_coarse(mode: str | None, *sides: Subject) -> bool:
    with suppress(StartError, UsageError):
        declared = ((find_mode(mode, side.driver.info.modes) or Mode()).noise for side in sides)
        return mode in ROUNDING or all(declared)
    return True


def plain_request(seen: Request) -> Request:
    """What the reference can judge of a request: the greedy answer to the same messages."""
    limit = Sampling(max_tokens=min(seen.sampling.max_tokens, 40))
    kept = {name: getattr(seen, name) for name in ("messages", "longest_edge", "prefill_step")}
    is_of_model = (find_mode(seen.mode, {}) or Mode()).variant
    return Request(**kept, sampling=limit, mode=seen.mode if is_of_model else None)


def is_plain(seen: Request) -> bool:
    shown = seen.replace(stream=False, logprobs=0).sampled(max_tokens=1)
    return shown == plain_request(seen).sampled(max_tokens=1)


def _fresh(subject: Subject, seen: Exchange) -> Exchange:
    probe = Probe(observe=seen.observe, force=seen.force)
    try:
        return subject.driver.control(seen.request, seen.label, probe)
    except (StartError, UsageError) as error:
        kind = "unsupported" if error.exit_status == UsageError.exit_status else "crashed"
        return seen.replace(generation=None, failure=Failure(kind=kind, message=str(error)))


def rule(
    head: Subject, base: Subject, shift: Shift, *, by_answers: bool = False
) -> tuple[Kind, Finding] | None:
    """With `by_answers`, the same answer is left alone unless the reference has a word on it."""
    if (failure := shift.now.failure) and not shift.before.failure:
        said = f"{shift.opening}: {first_line(failure.message)}"
        evidence = Evidence(exchanges=(shift.now,), focus=0, log=failure.log)
        return "regression", Finding("fail", said, evidence, code="regression")
    seen = shift.now.request
    request = plain_request(seen).replace(prefill_step=None)
    if not (head.card.twin or shift.is_same_answer):  # a page may part late
        request = request.sampled(max_tokens=min(seen.sampling.max_tokens, MOST_TOKENS))
    chunked = bool(seen.prefill_step)
    now, before = (
        attempt(side, partial(crosscheck, side, request, chunked=chunked)) for side in (head, base)
    )
    name = head.reference.setup.engine if head.reference else "the reference"
    kls = _distances(head, base, request.replace(prefill_step=seen.prefill_step))
    kind = _side_taken(now, shift.before, before, *kls)
    moved = f" (mean KL was {kls[1]:.2g} and is {kls[0]:.2g})" * math.isfinite(sum(kls))
    if kind == "fixed":
        rest = f" Still, {now.reason}" if now.failed else ""
        return kind, Finding(
            "pass", f"{shift.opening}, and the result is closer to {name}{moved}.{rest}"
        )
    if by_answers and shift.is_same_answer and not (kind == "regression" and now.failed):
        return None
    if kind == "regression" and now.failed and not (before.failed and before.evidence.stage):
        return kind, replace(now, reason=f"{shift.opening}, and now {now.reason}", code=kind)
    if kind == "regression":
        said = f"{shift.opening}, and the result is further from {name}{moved}"
    elif now.failed:
        said = f"{shift.opening}, and both sides differ from {name}{moved}"
    elif now.passed:
        said = f"{shift.opening}, and {name} does not show which side is right{moved}"
    else:
        said = f"{shift.opening}, and nothing can judge that. {now.reason.rstrip('.')}"
    finding = _located(head, base, shift, request, chunked)
    reason = ". ".join(filter(None, (said, finding.reason)))
    return kind, replace(finding, status="fail", reason=reason, code=kind)


def _side_taken(now: Finding, old: Exchange, before: Finding, kl: float, old_kl: float) -> Kind:
    """A distance that could not be measured is not a number, and so decides nothing."""
    if now.status not in ("pass", "fail"):
        return "changed"
    if old.failure and not (old.request.mode or before.passed or before.evidence.stage):
        return "fixed" if now.passed else "regression"  # in place of no answer, it has to be right
    stages, old_stages = _stages(now), _stages(before)
    # A fault hides those after it, so only one that comes before the base's is surely new.
    first, old_first = (min(map(STAGES.index, one), default=0) for one in (stages, old_stages))
    is_worse = stages > old_stages or (now.failed and (not stages or first < old_first))
    if is_worse or kl > _FACTOR * old_kl + _ROUNDING_KL:
        return "regression"
    is_closer = old_kl > _FACTOR * kl + _ROUNDING_KL
    if now.passed:
        return "fixed" if old_stages or is_closer else "changed"
    # It is still wrong, and a smaller error of the same kind may be a new one.
    is_cure = (stages < old_stages and not kl > old_kl) or (first > old_first and is_closer)
    return "fixed" if is_cure else "changed"


def _stages(finding: Finding) -> set[str]:
    return set(filter(None, (finding.evidence.stage, *(finding.evidence.later_stages or ()))))


def _distances(head: Subject, base: Subject, request: Request) -> tuple[float, float]:
    """Each side's mean KL from the reference, along the reference's own answer."""
    try:
        judge = head.reference and reference_side(head.reference, "the reference")
        sides = [_side(subject, "") for subject in (head, base)]
        if judge and all(side.can_score for side in (judge, *sides)):
            theirs = judge.answer(request.replace(prefill_step=None), "", ("logits",))
            probe = Probe(observe=("logits",), force=theirs.answer.token_ids)
            logits = (side.ask(request, "", probe).answer.trace.logits for side in sides)
            kl, old = (float(divergences(theirs.answer.trace.logits, one).mean()) for one in logits)
            return kl, old
    except (NoAnswerError, StartError):
        pass
    return math.nan, math.nan


def _located(
    head: Subject, base: Subject, shift: Shift, request: Request, chunked: bool
) -> Finding:
    """The stage and the module where the two sides part, or else just their answers."""
    now, before = shift.now, shift.before
    if now.failure or before.failure:
        log = now.failure.log if now.failure else ""
        return Finding("fail", "", Evidence(exchanges=(now,), focus=0, log=log))
    try:
        sides = (
            _side(head, "the checkout" if head.driver.setup.as_of else "the new release"),
            _side(base, "the base"),
        )
        found = compare(*sides, request, head.card, in_chunks=chunked)
        if found.claim and found.evidence.stage != "sampler":
            claims = judged(head, "", found.claim, context=found.evidence.exchanges).evidence.claims
            evidence = found.evidence.replace(focus=0, claims=claims)
            reason = found.reason.replace(f"; {ASK_THE_AUTHORITY}", "")
            return Finding("fail", reason[0].upper() + reason[1:], evidence)
    except NoAnswerError:
        pass
    evidence = Evidence(exchanges=(now,), focus=0)
    if now.said != before.said:
        evidence = judged(head, "", IsNotText(now, value=now.text)).evidence
    return Finding("fail", "", evidence.replace(expected=before.said, actual=now.said))


def _side(subject: Subject, name: str) -> Side:
    return Side(name, subject.driver.info, subject.driver.control)
