"""Two engines on one request, stage by stage."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, get_args

import numpy as np

from harness.checks.decoding.effect import with_logits
from harness.checks.decoding.tokens import find_tokens
from harness.checks.stages.causes import Causes
from harness.checks.stages.input_stages import Inputs, StageResult, compare_inputs
from harness.checks.stages.logit_stages import Steps, compare_logits, margin_at_parting, parting
from harness.checks.stages.output_stages import (
    compare_detokenising,
    compare_sampler,
    compare_stopping,
)
from harness.checks.stages.recorded import compare_steps, is_followed, with_steps
from harness.checks.stages.sides import Difference, Side, same_text, score_under
from harness.core.cards import Card
from harness.core.check import Evidence, Table
from harness.core.engine import split_engine
from harness.core.generation import Exchange, NoAnswerError, Observable
from harness.core.request import Request, Sampling
from harness.core.text import first_line, quoted
from harness.engines.registry import AUTHORITY
from harness.judge.claims.claim import Claim
from harness.judge.claims.reading import IsNotText
from harness.judge.loops.detect import find_loop
from harness.judge.precision import (
    COARSEST,
    FLOOR,
    SAME_INPUT_KL,
    UNHEALTHY_FEATURES,
    Noise,
    is_calibrated,
    is_quantised,
    tolerance,
)

Conclusion = Literal[
    "agree",
    "tie",
    "within the precision's noise",
    "differs",
    "not judged",
    "the model does this on both",
    "the reference is unusable",
]
STAGES = (
    *("prompt", "token ids", "image tokens", "pixels", "vision features"),
    *("first logits", "decoding", "sampler", "stopping", "detokenising"),
)
ASK_THE_AUTHORITY = f"--against {AUTHORITY} tells which is right"
SAME_ENGINE = "the reference"  # its name, where the subject has the same one
# Shorter than any prompt with an image, so that a comparison in chunks crosses a chunk's end.
PREFILL_STEP = 32


@dataclass(frozen=True)
class Comparison:
    conclusion: Conclusion
    reason: str
    evidence: Evidence
    claim: Claim | None = None  # what a difference breaks


class UnusableError(Exception):
    """The reference gives nothing to compare with."""


def compare(
    subject: Side, reference: Side, request: Request, card: Card, *, in_chunks: bool = True
) -> Comparison:
    """The subject decodes greedily by its usual path, and the reference scores those tokens.

    A request that the subject does not answer raises `NoAnswerError`.
    """
    greedy = Request(
        messages=request.messages,
        sampling=Sampling(max_tokens=request.sampling.max_tokens),
        longest_edge=request.longest_edge,
        mode=request.mode,
        prefill_step=PREFILL_STEP
        if in_chunks and "prefill_step" in subject.info.features
        else None,
    )
    ours = subject.answer(greedy, f"{subject.name}'s answer", get_args(Observable))
    if ours.failure:
        raise NoAnswerError(ours)
    log = ""
    try:
        return _within_precision(subject, reference, card, ours)
    except UnusableError as error:
        why = str(error)
    except NoAnswerError as error:
        failure = error.exchange.failure
        if failure is None or error.exchange.process == ours.process:
            raise
        if failure.kind == "unsupported" and not request.images:  # some models need an image
            raise
        why, log = first_line(failure.message), failure.log
    conclusion: Conclusion = "the reference is unusable"
    evidence = Evidence(exchanges=(ours,), facts={"conclusion": conclusion}, log=log)
    named = "" if reference.name == SAME_ENGINE else f", {reference.name},"
    return Comparison(conclusion, f"The reference{named} is unusable: {why}", evidence)


def _within_precision(subject: Side, reference: Side, card: Card, ours: Exchange) -> Comparison:
    """An unknown precision is held to 16 bits. What only quantising explains is left unjudged."""
    known = [side.info.precision for side in (subject, reference)]
    limit = tolerance(card, *known)
    if reference.is_source and is_quantised(subject.info.precision):
        # A converter may quantise the tower and the projector too, so the logits have to decide.
        limit = limit.replace(features=UNHEALTHY_FEATURES)
    found = _Walk(subject, reference, card, ours, limit).conclude()
    if found.conclusion != "differs" or all(map(is_calibrated, known)) or card.twin:
        return found
    if _Walk(subject, reference, card, ours, tolerance(card, COARSEST)).conclude().claim:
        return found
    reason = (
        f"{found.reason}. Quantised weights would explain that, and an engine's precision is not "
        "known; state it with the option precision, as in --engine-option precision=q4_k_m"
    )
    evidence = found.evidence.replace(facts=found.evidence.facts | {"conclusion": "not judged"})
    return Comparison("not judged", reason, evidence.replace(stage=None))


class _Walk:
    def __init__(
        self, subject: Side, reference: Side, card: Card, ours: Exchange, limit: Noise
    ) -> None:
        self.subject, self.reference, self.card, self.ours = subject, reference, card, ours
        self.names = (subject.name, reference.name)
        has_no_weights = reference.is_recording and not subject.info.restartable
        self.tokens = None if has_no_weights else find_tokens(card, loaded_here=reference.can_score)
        self.limit = limit
        self.plain = ours.request.replace(prefill_step=None)
        self.swapped = not reference.can_score
        self.theirs, self.steps = self._score()
        self.results: dict[str, StageResult] = {}
        self.excuse = ""  # why texts that part are no fault, where there are no logits

    def conclude(self) -> Comparison:
        def counts_tokens() -> bool:
            return self.subject.counts_tokens() and self.reference.counts_tokens()

        limit = self.limit.features
        inputs = Inputs(
            self.ours, self.theirs, self.names, self.tokens, limit, cache(counts_tokens)
        )
        self.results = compare_inputs(inputs)
        kl = self.steps.kl if self.steps else None
        if self.card.twin and kl is not None and kl.max() < SAME_INPUT_KL:
            # A twin responds to every token, so these differ only in how the engine shows them.
            self.results |= {s: (False, None) for s in STAGES[:3] if self.results[s][1]}
        if not self._differences():
            self._logits()
        explained = self._differences()[:1]
        has_logits = self.steps is not None and self.steps.kl is not None
        if self.steps and has_logits and explained:
            causes = Causes(self.subject, self.reference, inputs, self.steps, self.limit, self.card)
            explained = list(causes.independent(explained[0]))
        for compare_next in (self._sampler, self._stopping, self._detokenising):
            # With the engine's own ids and logits, these are judged whatever came before them.
            if with_logits(self.ours) or not self._differences():
                compare_next()
        explained += [one for one in self._differences() if one.stage in STAGES[-3:]]
        explained = list({one.stage: one for one in explained}.values())
        return self._differs(explained) if explained else self._agrees()

    def _score(self) -> tuple[Exchange, Steps | None]:
        observe, own = get_args(Observable), None
        if self.swapped:
            theirs = self._their_answer(observe)
            can = self.subject.can_score and not same_text(self.ours.text, theirs.text)
            scored = score_under(self.subject, theirs, self.tokens) if can else None
        else:
            scored = score_under(self.reference, self.ours, self.tokens, observe)
            theirs = scored.exchange if scored else self._their_answer(observe)
            own = self.ours.answer.trace.logits if self.ours.answer.token_ids else None
        if scored is None:
            return theirs, None
        if not self.swapped and not np.isfinite(scored.logits.max(axis=1)).all():
            raise UnusableError("its logits are not numbers")
        if own is not None and abs(own.shape[1] / scored.logits.shape[1] - 1) > 0.2:
            sizes = f"{scored.logits.shape[1]} tokens and {self.names[0]}'s {own.shape[1]}"
            raise UnusableError(f"it runs another model, for its vocabulary has {sizes}")
        return theirs, Steps.of(scored, own, self.tokens)

    def _their_answer(self, observe: tuple[Observable, ...] = ()) -> Exchange:
        exchange = self.reference.answer(self.plain, f"{self.names[1]}'s own answer", observe)
        if exchange.failure:
            raise NoAnswerError(exchange)
        return exchange

    def _differences(self) -> list[Difference]:
        found = (self.results.get(stage, (False, None))[1] for stage in STAGES)
        return [difference for difference in found if difference]

    def _logits(self) -> None:
        if self.steps:
            scorer = self.names[0 if self.swapped else 1]
            ours = None if self.swapped else self.ours
            difference = compare_logits(self.steps, ours, self.limit, scorer, self.tokens)
        else:
            difference = self._by_text()
        if self.reference.is_recording and not difference:
            difference = self._by_recording()
        shown = self.steps is not None and self.steps.kl is not None
        self.results |= {"first logits": (shown, None), "decoding": (True, None)}
        if difference:
            self.results[difference.stage] = (True, difference)

    def _by_text(self) -> Difference | None:
        """With no logits on either side: by log-probabilities, or else by a repeated control."""
        ours, theirs = self.ours, self.theirs
        if same_text(ours.text, theirs.text):
            return None
        detail = parting(ours, theirs, self.names)
        margin = margin_at_parting(self.reference, theirs, ours)
        if margin is None:
            margin = margin_at_parting(self.subject, ours, theirs)
        if margin is not None:
            self.excuse = f"{detail}, which lie {margin:.2g} apart in log-probability"
            return Difference("decoding", self.excuse) if margin > self.limit.gap else None
        if self.reference.is_recording and not with_steps(self.reference, theirs).answer.steps:
            raise UnusableError(f"{detail}, and it holds no log-probabilities to show a tie")
        if not same_text(self._their_answer().text, theirs.text):
            raise UnusableError("it shows no logits, and answers one greedy request in two ways")
        return Difference("decoding", f"{detail}, and neither shows whether that is a tie")

    def _by_recording(self) -> Difference | None:
        ours, theirs, recording = self.ours, self.theirs, self.reference
        difference = compare_steps(self.subject, ours, recording, theirs, self.limit.gap)
        if self.excuse and not (difference or is_followed(recording, theirs, ours)):
            raise UnusableError(
                f"{parting(ours, theirs, self.names)}, and it does not hold that token, so it "
                "cannot tell whether the precision explains that"
            )
        return difference

    def _sampler(self) -> None:
        strong = min(side.info.penalty_up_to(3.0) for side in (self.subject, self.reference))
        penalties = (strong, 1.3) if self.card.twin else (strong,)
        self.results["sampler"] = compare_sampler(
            self.subject, self.reference, self.ours, self.tokens, penalties, self.limit.gap
        )

    def _stopping(self) -> None:
        self.results["stopping"] = compare_stopping(self.subject, self.ours, self.tokens)

    def _detokenising(self) -> None:
        result: StageResult = (same_text(self.ours.text, self.theirs.text), None)
        if self.steps and not self.swapped and self.ours.answer.token_ids:
            result = compare_detokenising(self.ours, self.steps.scored, self.names, self.tokens)
        self.results["detokenising"] = result

    def _agrees(self) -> Comparison:
        steps, both = self.steps, " and ".join(self.names)
        summary = steps.summary() if steps else self.excuse or "the texts are the same"
        gap = float(steps.gaps.max()) if steps else 0.0
        kl = float(steps.kl.mean()) if steps and steps.kl is not None else 0.0
        loop = None if self.card.twin else find_loop(self.card.stripped(self.ours.text))
        conclusion: Conclusion
        if loop:
            conclusion = "the model does this on both"
            opening = f"The model loops on {quoted(loop.passage)} on both {both}"
        elif kl > FLOOR.kl or gap > FLOOR.gap:
            conclusion = "within the precision's noise"
            opening = f"{both} differ within the precision's noise"
        elif gap > 0 or self.excuse:
            conclusion, opening = "tie", f"{both} part only at a tie"
        else:
            conclusion, opening = "agree", f"{both} agree"
        reason = f"{opening}: {summary}{self._unseen(STAGES)}"
        return Comparison(conclusion, reason, self._evidence(conclusion))

    def _differs(self, differences: list[Difference]) -> Comparison:
        (first, *others), (ours, theirs) = differences, self.names
        clauses = [first.detail]
        clauses += [
            f"the image tokens differ too, as {later.detail}"
            for later in self._differences()[1:]
            if later.stage == "image tokens"
        ]
        clauses += [f"the {one.stage} stage differs by itself: {one.detail}" for one in others]
        self.results |= {one.stage: (True, one) for one in differences}
        if first.is_own or _is_authority(self.reference):
            opening = f"{ours} differs from {theirs}"
        elif _is_authority(self.subject) and theirs != SAME_ENGINE:
            opening = f"The reference, {theirs}, differs from {ours}"
        else:
            opening = f"{ours} and {theirs} first differ"
            clauses += [] if _is_authority(self.subject) else [ASK_THE_AUTHORITY]
        claim = first.claim or IsNotText(self.ours, value=self.ours.text)
        shown, expected = [claim.of, *claim.exchanges[:-1]], first.expected
        if not first.is_own:
            forced = self.steps is not None and not self.swapped
            shown.append(self._their_answer() if forced else self.theirs)
            expected = expected or shown[-1].text
        actual = first.actual or shown[0].text
        evidence = self._evidence("differs")
        sources = {f"source of the {one.stage}": one.source for one in differences if one.source}
        evidence = evidence.replace(
            facts=evidence.facts | sources,
            later_stages=[one.stage for one in others],
            exchanges=shown,
            stage=first.stage,
            expected=None if expected == actual else expected,
            actual=actual,
        )
        unseen = self._unseen(STAGES[: STAGES.index(first.stage)])
        reason = f"{opening} at the {first.stage} stage: {'; '.join(clauses)}{unseen}"
        return Comparison("differs", reason, evidence, replace(claim, stage=first.stage))

    def _unseen(self, stages: tuple[str, ...]) -> str:
        hidden = [stage for stage in stages if not self.results.get(stage, (False,))[0]]
        return f" (not seen: {', '.join(hidden)})" if hidden else ""

    def _evidence(self, conclusion: Conclusion) -> Evidence:
        rows = []
        for stage in STAGES:
            seen, difference = self.results.get(stage, (None, None))
            state = {True: "same", False: "not seen", None: "not reached"}[seen]
            rows.append((stage, "differs", difference.detail) if difference else (stage, state, ""))
        precisions = (side.info.precision or "unknown" for side in (self.subject, self.reference))
        facts = {
            "conclusion": conclusion,
            "precisions": " against ".join(precisions),
            "tolerance": f"mean KL {self.limit.kl:.2g}, {self.limit.gap:.2g} in logits",
        }
        if unseen := [stage for stage, state, _ in rows if state == "not seen"]:
            facts["stages not seen"] = ", ".join(unseen)
        if self.steps:
            facts["teacher-forced"] = self.steps.summary()
        return Evidence(
            exchanges=(self.ours, self.theirs),
            actual=self.ours.text,
            facts=facts,
            tables=(Table(title="Stages", columns=("stage", "result", "how"), rows=tuple(rows)),),
            tokens=self.steps.token_gaps(self.tokens, swapped=self.swapped) if self.steps else (),
        )


def _is_authority(side: Side) -> bool:
    return split_engine(side.name)[0] == AUTHORITY
