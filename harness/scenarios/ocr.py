"""Pages against their known text. What the reference engine also gets wrong is the model's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

from harness.core.case import Case, TextRule
from harness.core.check import Claim, Evidence
from harness.core.generation import Exchange, NoAnswerError
from harness.core.precision import tolerance
from harness.core.record import digest
from harness.core.request import Request, Sampling
from harness.core.score import Score
from harness.core.text import first_line, quoted
from harness.crosscheck.sides import AUTHORITY, reference_side, score_under
from harness.decoding.case_requests import transcription
from harness.decoding.logits import gaps
from harness.decoding.tokens import find_tokens
from harness.engines.base import StartError
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, unanswered
from harness.scoring import text as scoring
from harness.scoring.rules import check_rule

# Where no limit is set, a page read worse than this is worth the reference's time.
POOR_CER = 0.5


def score_answer(subject: Subject, case: Case, exchange: Exchange) -> Score:
    truncated = exchange.answer.finish_reason == "length"
    return scoring.score(subject.card.stripped(exchange.text), case.reference, truncated=truncated)


def inputs_digest(subject: Subject, case: Case, request: Request) -> str:
    edge = subject.driver.edge(request)
    inputs = (request.fingerprint(), edge, case.reference, subject.card.strip)
    return digest(inputs)


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    page = _Page(subject, case)
    yield case.name, page.read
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
        exchange = shared.ask(self.request, f"page {self.case.name}")
        broke = exchange.failure and exchange.failure.kind in ("crashed", "malformed")
        if broke and len(shared.exchanges) > 1:
            alone = self.subject.driver.fresh(self.request, exchange.label)
            return [alone] if alone.failure else list(shared.exchanges)
        return [exchange]

    @cached_property
    def second_opinion(self) -> Exchange | str:
        """The reference's answer, or why there is none."""
        reference = self.subject.reference
        if reference is None:
            return "there is no reference engine"
        try:
            exchange = reference.ask(self.request, f"{reference.setup.engine}'s answer")
        except StartError as error:
            return f"the reference did not start ({first_line(str(error)).rstrip('.')})"
        if exchange.failure:
            return f"the reference gave no answer ({first_line(exchange.failure.message)})"
        return exchange

    def read(self) -> Finding:
        ours = self.history[-1]
        if ours.failure:
            return unanswered(self.subject, self.history)
        score = score_answer(self.subject, self.case, ours)
        evidence = Evidence(exchanges=(ours,), focus=0, actual=ours.text)
        if self.subject.card.twin:
            reason = f"It answers with {score.length} characters; a twin's noise is not scored"
            return Finding("pass", reason, evidence)
        stripped = self.subject.card.stripped(ours.text)
        finding = self._judge(
            score, evidence.replace(expected=self.case.reference, actual=stripped)
        )
        return replace(
            finding,
            score=None if self.request.sampling.temperature else score,
            inputs=inputs_digest(self.subject, self.case, self.request),
        )

    def obeys(self, rule: TextRule) -> Finding:
        if rule.kind == "unsupported":
            return Finding("skip", f"Rules of type {rule.text!r} cannot be checked")
        if self.subject.card.twin:
            return Finding("skip", "A twin's text is noise, which no rule describes")
        ours, card = self.history[-1], self.subject.card
        if ours.failure:
            return Finding("skip", f"The page got no answer; see ocr/{self.case.name}")
        holds, reason = check_rule(rule, card.stripped(ours.text))
        evidence = Evidence(exchanges=(ours,), focus=0, actual=ours.text)
        if holds:
            return Finding("pass", reason, inputs=rule.fingerprint())
        claim = Claim(kind="lacks" if rule.kind == "absent" else "contains", of=0, value=rule.text)
        finding = self._whose(
            reason.rstrip("."),
            lambda theirs: not check_rule(rule, card.stripped(theirs.text))[0],
            evidence.replace(claims=() if rule.kind == "order" else (claim,)),
            demanded=True,
        )
        return replace(finding, inputs=rule.fingerprint())

    def _judge(self, score: Score, evidence: Evidence) -> Finding:
        limit, cer = self._limit(), score.cer or 0.0
        over = limit is not None and cer > limit
        figures = _figures(score)

        def theirs(exchange: Exchange) -> Score:
            return score_answer(self.subject, self.case, exchange)

        if loop := score.loop:
            problem = f"The answer loops, with {loop.copies} copies of {quoted(loop.passage)}"
            most = max(loop.copies - score.repeats, 2)
            claim = Claim(kind="copies", of=0, value=most, passage=loop.passage)
            return self._whose(
                f"{problem} ({figures})",
                lambda exchange: theirs(exchange).loop is not None,
                evidence.replace(claims=(claim,)),
                demanded=over,
            )
        if over or (limit is None and cer > POOR_CER):
            bar = POOR_CER if limit is None else limit
            as_bad = cer - self.subject.thresholds.cer_jump
            return self._whose(
                f"The page is read badly ({figures}{f'; the limit is {bar:g}' if over else ''})",
                lambda exchange: (theirs(exchange).cer or 0.0) > max(as_bad, limit or 0.0),
                evidence.replace(claims=(Claim(kind="cer", of=0, value=bar),)),
                demanded=over,
            )
        return Finding("pass", figures[0].upper() + figures[1:], evidence)

    def _limit(self) -> float | None:
        # The bundled page that is meant to loop is the one that `penalty` uses.
        readable = "ocr" in self.case.scenarios and "penalty" not in self.case.scenarios
        limits = (self.subject.thresholds.max_cer, self.subject.card.max_cer if readable else None)
        return min((limit for limit in limits if limit is not None), default=None)

    def _whose(
        self,
        problem: str,
        shares: Callable[[Exchange], bool],
        evidence: Evidence,
        *,
        demanded: bool,
    ) -> Finding:
        """Whether a problem is the engine's. What the user `demanded` fails unless it is shared."""
        ours, theirs = self.history[-1], self.second_opinion
        if isinstance(theirs, str):
            doubt = theirs
        else:
            evidence = evidence.replace(exchanges=(ours, theirs))
            counts = ours.answer.prompt_tokens, theirs.answer.prompt_tokens
            if shares(theirs):
                reason = f"{problem}; {theirs.engine} does so too, so it is the model's doing"
                return Finding("pass", reason, evidence.replace(claims=()))
            trusted = theirs.engine.partition("@")[0] == AUTHORITY
            if all(counts) and counts[0] != counts[1] and not trusted:
                doubt = f"{theirs.engine} has another prompt ({counts[1]} tokens, not {counts[0]})"
            elif self.request.sampling.temperature:
                doubt = "two engines never sample alike"
            elif self._parts_at_a_tie(ours):
                reason = f"{problem}; {theirs.engine} avoids it only by a tie, so it is the model's"
                return Finding("pass", reason, evidence.replace(claims=()))
            else:
                return Finding("fail", f"{problem}, and {theirs.engine} does not do so", evidence)
        if demanded:
            return Finding("fail", problem, evidence)
        reason = f"{problem}; {doubt}, so only a baseline can gate it"
        return Finding("pass", reason, evidence.replace(claims=()))

    def _parts_at_a_tie(self, ours: Exchange) -> bool:
        """Whether the reference, led along our answer, finds each token as good as its best."""
        reference, sampling = self.subject.reference, self.request.sampling
        if reference is None or sampling != Sampling(max_tokens=sampling.max_tokens):
            return False
        judge = reference_side(reference, reference.setup.engine)
        try:
            tokens = find_tokens(self.subject.card, loaded_here=judge.can_score)
            scored = score_under(judge, ours, tokens) if judge.can_score else None
        except NoAnswerError:
            return False
        precisions = self.subject.driver.info.precision, reference.info.precision
        limit = tolerance(self.subject.card, *precisions).gap
        return scored is not None and bool(gaps(scored.logits, scored.ids).max() <= limit)


def _figures(score: Score) -> str:
    rates = (
        "no reference text" if score.cer is None else f"CER {score.cer:.3f}, WER {score.wer:.3f}"
    )
    ending = ", cut at the token limit" if score.truncated else ""
    return f"{rates}, {score.repeats} repeats, {score.length} characters{ending}"


SCENARIO = Scenario("ocr", plan_case=_plan_case)
