"""A short sweep of the repetition penalty, which tells "ignored" from "too weak"."""

from collections.abc import Iterator
from dataclasses import replace

from harness.checks.common.comparing import different
from harness.checks.common.requests import fitted, past_thinking
from harness.checks.decoding import effect
from harness.checks.decoding.case_requests import case_request
from harness.checks.decoding.effect import EXTREME, UTMOST, unchanged
from harness.checks.decoding.tokens import find_tokens
from harness.checks.ocr import inputs_digest, score_answer
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.checks.stages.claims import avoids_token
from harness.core.case import Case
from harness.core.check import Table
from harness.core.generation import Exchange
from harness.core.request import Sampling
from harness.core.score import Score
from harness.judge.precision import arithmetic

MAX_TOKENS = 96
MILD = 1.1


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    yield case.name, lambda: _sweep(subject, case)


def _sweep(subject: Subject, case: Case) -> Finding:
    driver, asked = subject.driver, case_request(subject.card, case, MAX_TOKENS).translated()
    asked = fitted(subject, asked)
    sampling = Sampling(max_tokens=min(asked.sampling.max_tokens, MAX_TOKENS))
    request = asked.replace(sampling=sampling, stream=False)
    control = past_thinking(driver.ask, request, "no penalty")
    answers = {1.0: control}
    scores = {1.0: score_answer(subject, case, control)}
    extreme = driver.info.penalty_up_to(EXTREME)
    # A page costs more than the request by which other scenarios measure an engine.
    in_depth = subject.thorough or subject.card.twin
    for value in (1.02, MILD, 1.3, extreme) if in_depth else (MILD, extreme):
        answers[value] = _penalised(subject, control, value)
        scores[value] = score_answer(subject, case, answers[value])

    finding = _judge(subject, answers, scores)
    evidence = finding.evidence.replace(tables=(_table(answers, scores),))
    return replace(
        finding,
        evidence=evidence,
        # Under an extreme penalty the text is chaotic, and would not hold on another CPU.
        score=None if subject.card.twin or (case.images and not subject.sees) else scores[MILD],
        inputs=inputs_digest(subject, case, answers[MILD].request),
    )


def _judge(subject: Subject, answers: dict[float, Exchange], scores: dict[float, Score]) -> Finding:
    control, everything = answers[1.0], tuple(answers.values())
    wrong = _misapplied(subject, answers)
    found = effect.try_extremes(
        subject.driver.info,
        "repetition_penalty",
        control,
        lambda value: answers.get(value) or _penalised(subject, control, value),
    )
    extreme, *tries = found.answers
    if not (found.acts or tries):
        return skipped(f"The engine takes no penalty over {found.value:g}, which may be too weak")
    says = (
        f"repetition_penalty is ignored: at {EXTREME:g}, and at {UTMOST:g}, the answer is "
        "the same as with no penalty, although it repeats itself"
    )
    finding = different(subject, extreme, control, says, tries=tries)
    if finding.failed and not (wrong or found.must_act):
        reason = "The answer repeats nothing for a penalty to act on"
        return skipped(reason).showing(exchanges=everything)
    if not finding.passed or wrong:
        return wrong if wrong and finding.passed else finding

    first = next((v for v, answer in answers.items() if not unchanged(control, answer)), UTMOST)
    reason = f"repetition_penalty is applied: {first:g} changes the answer"
    if first > MILD:
        reason += f", and {MILD:g} is too weak to"
    elif scores[MILD].loop and not subject.card.twin:
        reason += ", though it is too weak to end the loop"
    return finding.reworded(reason).showing(exchanges=everything)


def _misapplied(subject: Subject, exchanges: dict[float, Exchange]) -> Finding | None:
    answers = {
        v: answer for v, one in exchanges.items() if v != 1 and (answer := effect.with_logits(one))
    }
    slack = arithmetic(subject.driver.info.precision).rounding
    for value, answer in answers.items():
        if (step := effect.misapplied_at(answer, value, slack)) is not None:
            says = (
                f"repetition_penalty is applied, but {effect.misreading(answers, slack)}: "
                f"by the engine's own logits, token {step + 1} is not the best one at {value:g}"
            )
            tokens = find_tokens(subject.card)
            claim = avoids_token(exchanges[value], tuple(answer.ids), step, tokens)
            return judged(subject, "", replace(claim, says=says))
    return None


def _penalised(subject: Subject, control: Exchange, value: float) -> Exchange:
    request = control.request.sampled(repetition_penalty=value)
    return subject.driver.ask(
        request, f"repetition_penalty {value:g}", effect.logits_probe(subject.driver.info)
    )


def _table(answers: dict[float, Exchange], scores: dict[float, Score]) -> Table:
    rows = tuple(
        (
            value,
            "same" if unchanged(answers[1.0], answers[value]) else "changed",
            None if score.cer is None else round(score.cer, 3),
            score.repeats,
            score.length,
            answers[value].answer.finish_reason,
        )
        for value, score in scores.items()
    )
    columns = ("penalty", "answer", "CER", "repeats", "length", "finish")
    return Table(title="Sweep", columns=columns, rows=rows)


SCENARIO = Scenario("penalty", plan_case=_plan_case, max_cases=3)
