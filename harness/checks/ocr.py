"""Pages against their known text. What the reference engine also gets wrong is the model's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

from harness.checks.common.changed import parting_from
from harness.checks.common.consistency import consistent
from harness.checks.common.requests import past_thinking
from harness.checks.common.soundness import at_own_limit, in_format, other_answers, sound, unbroken
from harness.checks.common.usage import trusted
from harness.checks.decoding.case_requests import transcription
from harness.checks.decoding.tokens import find_tokens
from harness.checks.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    judged,
    skipped,
    unanswered,
)
from harness.checks.stages.logit_stages import Steps, margin_at_parting
from harness.checks.stages.sides import reference_side, score_under
from harness.core.case import Case, TextRule
from harness.core.check import Parting, Status
from harness.core.engine import StartError, split_engine
from harness.core.generation import Exchange, NoAnswerError
from harness.core.record import digest
from harness.core.request import Request, Sampling
from harness.core.score import Score
from harness.core.text import first_line
from harness.engines.registry import AUTHORITY
from harness.judge import scores as scoring
from harness.judge.claims.claim import Claim
from harness.judge.claims.reading import MaxErrorRate, NoLoop, ObeysRule
from harness.judge.claims.soundness import Sound
from harness.judge.precision import tolerance

# Where no limit is set, a page read worse than this is worth the reference's time.
POOR_CER = 0.5


def score_answer(subject: Subject, case: Case, exchange: Exchange) -> Score:
    truncated = exchange.answer.finish_reason == "length"
    return scoring.score(
        subject.card.stripped(exchange.content), case.accepted, truncated=truncated
    )


def inputs_digest(subject: Subject, case: Case, request: Request) -> str:
    edge = subject.driver.edge(request)
    sent = request if subject.driver.info.speaks(request) else request.replace(written=None)
    inputs = (sent.fingerprint(), edge, case.reference, subject.card.strip, *case.alternatives)
    return digest(inputs)


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    page = _Page(subject, case)
    yield case.name, page.read
    yield from other_answers(page.request, f"{case.name}/")
    for rule in case.rules:
        yield f"{case.name}/{rule.id}", partial(page.obeys, rule)


class _Page:
    """One case. Its checks share one answer from each engine, asked for when first needed."""

    def __init__(self, subject: Subject, case: Case) -> None:
        self.subject, self.case = subject, case
        self.request = transcription(subject.card, case)

    @cached_property
    def history(self) -> list[Exchange]:
        """The answer last. If it failed only because of earlier requests, they come before it."""
        shared = self.subject.driver.shared(self.request)
        exchange = past_thinking(shared.ask, self.request, f"page {self.case.name}")
        broke = exchange.failure and exchange.failure.kind in ("crashed", "malformed")
        if broke and len(shared.exchanges) > 1:
            alone = self.subject.driver.first_answer(self.request, exchange.label)
            return [alone] if alone.failure else list(shared.exchanges)
        return [exchange]

    @cached_property
    def second_opinion(self) -> Exchange | str:
        """The reference's answer, or why there is none."""
        reference = self.subject.reference
        if reference is None:
            return "there is no reference engine"
        try:
            exchange = past_thinking(
                reference.ask, self.request, f"{reference.setup.engine}'s answer"
            )
        except StartError as error:
            return f"the reference did not start ({first_line(str(error)).rstrip('.')})"
        if exchange.failure:
            return f"the reference gave no answer ({first_line(exchange.failure.message)})"
        return exchange

    @cached_property
    def expected(self) -> str | None:
        """Of the accepted answers, the one that is scored."""
        text = self.subject.card.stripped(self.history[-1].content)
        return scoring.closest(text, self.case.accepted)

    def read(self) -> Finding:
        subject, ours = self.subject, self.history[-1]
        if ours.failure:
            return unanswered(subject, self.history)
        samples = subject.driver.info.samples(self.request)
        if subject.card.twin:
            if samples and subject.driver.info.speaks(self.request):  # it may have no seed
                subject.driver.ask(self.request.greedy(), f"{ours.label}, at temperature 0")
            history = subject.driver.shared(self.request).exchanges
            passed = "A twin's noise is not scored, but it equals that of a fresh process"
            finding = consistent(subject, history, passed, unjudged=range(len(history) - 1))
            return finding.showing(exchanges=(ours,)) if finding.passed else finding
        score = score_answer(subject, self.case, ours)
        shown = {"expected": self.expected, "actual": subject.card.stripped(ours.content)}
        finding = replace(
            self._judge(score).showing(None, focus=0, **shown),
            score=None if samples else score,
            inputs=inputs_digest(subject, self.case, self.request),
        )
        return replace(
            finding, parting=None if samples or finding.failed else self._parting(finding)
        )

    def _parting(self, finding: Finding) -> Parting | None:
        earlier = self.subject.earlier
        if not earlier or earlier.inputs != finding.inputs or not earlier.evidence.actual:
            return None
        before = earlier.evidence.actual
        return parting_from(self.subject, self.history[-1], before, lambda: self.second_opinion)

    def obeys(self, rule: TextRule) -> Finding:
        if rule.kind == "unsupported":
            return skipped(f"Rules of type {rule.text!r} cannot be checked", "unsupported")
        if self.subject.card.twin:
            return skipped("A twin's text is noise, which no rule describes")
        if self.history[-1].failure:
            return skipped(f"The page got no answer; see ocr/{self.case.name}")
        claim = ObeysRule(self.history[-1], rule.kind, **rule.model_dump(exclude={"id", "kind"}))
        finding = self._ruled(claim)
        if finding.failed:
            finding = self._whose(finding, claim, demanded=True)
        return replace(finding, inputs=rule.fingerprint())

    def _ruled(self, claim: Claim) -> Finding:
        return judged(self.subject, "", claim, expected=self.expected)

    def _judge(self, score: Score) -> Finding:
        ours, limit, cer = self.history[-1], self._limit(), score.cer or 0.0
        over = limit is not None and cer > limit
        figures = _figures(score, is_question=bool(self.case.prompt) and not self.case.scenarios)
        if broken := self._broken():
            return replace(broken, reason=f"{broken.reason} ({figures})")
        unlooped = NoLoop(ours, says=f"$detail ({figures})")
        if (finding := self._ruled(unlooped)).failed:
            return self._whose(finding, unlooped, demanded=over)
        if self.case.reference is not None:
            limited = f"; the limit is {limit:g}" if over else ""
            says = f"The page is read badly ({figures}{limited})"
            accepted = self.case.accepted if self.case.alternatives else ()
            read = MaxErrorRate(ours, POOR_CER if limit is None else limit, accepted, says=says)
            if (finding := self._ruled(read)).failed:
                bar = max(cer - self.subject.thresholds.cer_jump, limit or 0.0)
                return self._whose(finding, replace(read, value=bar), demanded=over)
        elif not (ours.content.strip() or ours.answer.tool_calls) and score.truncated:
            reason = "Thinking took the whole token limit. Give the case a higher max_tokens"
            return replace(finding, status="skip", reason=reason, code="empty")
        return finding.reworded(figures[0].upper() + figures[1:])

    def _broken(self) -> Finding | None:
        ours, case = self.history[-1], self.case
        is_users = case.max_tokens and not case.scenarios
        own_limit = not is_users and at_own_limit(self.subject, ours, case.body)
        claim = sound(ours, own_limit=own_limit, expected=self.expected)
        if (finding := self._ruled(claim)).code == "empty":  # which a tie may decide
            return self._whose(finding, claim, demanded=True)
        if (finding := unbroken(self.subject, claim, "", self.expected)).failed:
            return finding
        findings = map(self._ruled, in_format(ours, own_limit=own_limit))
        return next((one for one in findings if not one.passed), None)

    def _limit(self) -> float | None:
        # The bundled page that is meant to loop is the one that `penalty` uses.
        readable = "ocr" in self.case.scenarios and "penalty" not in self.case.scenarios
        limits = (self.subject.thresholds.max_cer, self.subject.card.max_cer if readable else None)
        return min((limit for limit in limits if limit is not None), default=None)

    def _whose(self, failure: Finding, claim: Claim, *, demanded: bool) -> Finding:
        """Whether a failure is the engine's. It is the model's if the reference breaks `claim`.

        In doubt, what the user `demanded` fails, and anything else is left to the baseline.
        """

        def excused(status: Status, why: str) -> Finding:
            code = failure.code if status == "skip" else ""
            evidence = failure.evidence.replace(claims=())
            return Finding(status, f"{failure.reason}; {why}", evidence, code=code)

        ours, theirs = self.history[-1], self.second_opinion
        if isinstance(theirs, str):
            doubt = theirs
        else:
            failure = failure.showing(exchanges=(ours, theirs))
            counts = ours.answer.prompt_tokens, theirs.answer.prompt_tokens
            also = self._ruled(replace(claim, of=theirs))
            if also.failed and (also.code == failure.code or not isinstance(claim, Sound)):
                return excused("pass", f"{theirs.engine} does so too, so it is the model's doing")
            is_authority = split_engine(theirs.engine)[0] == AUTHORITY
            if (
                all(counts)
                and counts[0] != counts[1]
                and not is_authority
                and trusted(self.subject)
            ):
                doubt = f"{theirs.engine} has another prompt ({counts[1]} tokens, not {counts[0]})"
            elif self.subject.driver.info.samples(self.request):
                doubt = "two engines never sample alike"
            elif self._leaves_a_recording_at_a_tie(ours, theirs):
                doubt = "it leaves the recording at a tie, after which that says nothing"
            elif self._parts_at_a_tie(ours):
                why = f"{theirs.engine} avoids it only by a tie, so it is the model's"
                return excused("pass", why)
            else:
                return replace(
                    failure, reason=f"{failure.reason}, and {theirs.engine} does not do so"
                )
        return failure if demanded else excused("skip", f"{doubt}, so only a baseline can gate it")

    def _leaves_a_recording_at_a_tie(self, ours: Exchange, theirs: Exchange) -> bool:
        reference = self.subject.reference
        if reference is None or not reference.setup.recording:
            return False
        margin = margin_at_parting(reference_side(reference, ""), theirs, ours)
        precisions = self.subject.driver.info.precision, reference.info.precision
        return margin is not None and margin <= tolerance(self.subject.card, *precisions).gap

    def _parts_at_a_tie(self, ours: Exchange) -> bool:
        """Whether the reference, led along our answer, finds each token as good as its best."""
        reference, sampling = self.subject.reference, self.request.sampling
        if reference is None or sampling != Sampling(max_tokens=sampling.max_tokens):
            return False
        judge = reference_side(reference, reference.setup.engine)
        if not judge.can_score:
            return False
        try:
            tokens = find_tokens(reference.setup.card, loaded_here=True)
            scored = score_under(judge, ours, tokens)
        except NoAnswerError:
            return False
        precisions = self.subject.driver.info.precision, reference.info.precision
        limit = tolerance(self.subject.card, *precisions).gap
        return scored is not None and bool(Steps.of(scored, None, tokens).gaps.max() <= limit)


def _figures(score: Score, *, is_question: bool) -> str:
    rates = (
        "no reference text" if score.cer is None else f"CER {score.cer:.3f}, WER {score.wer:.3f}"
    )
    if is_question and score.anls is not None:
        rates += f", ANLS {score.anls:.3f}" + (", an exact match" if score.exact else "")
    ending = ", cut at the token limit" if score.truncated else ""
    return f"{rates}, {score.repeats} repeats, {score.length} characters{ending}"


SCENARIO = Scenario("ocr", plan_case=_plan_case, about_images=("*",))
