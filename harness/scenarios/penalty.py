"""A short sweep of the repetition penalty, which tells "ignored" from "too weak"."""

from collections.abc import Iterator
from dataclasses import replace

from harness.core.case import Case
from harness.core.check import Evidence, Table
from harness.core.generation import Exchange
from harness.core.precision import rounding
from harness.core.request import Sampling
from harness.core.score import Score
from harness.decoding.case_requests import case_request
from harness.decoding.response import (
    logits_probe,
    misapplied_at,
    repeats_itself,
    unchanged,
    with_logits,
    wrong_start,
)
from harness.decoding.tokens import find_tokens
from harness.scenarios.ocr import inputs_digest, score_answer
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, broken

MAX_TOKENS = 96
MILD, EXTREME, UTMOST = 1.1, 5.0, 100.0


def _plan_case(subject: Subject, case: Case) -> Iterator[Planned]:
    yield case.name, lambda: _sweep(subject, case)


def _sweep(subject: Subject, case: Case) -> Finding:
    driver, asked = subject.driver, case_request(subject.card, case, MAX_TOKENS)
    sampling = Sampling(max_tokens=min(asked.sampling.max_tokens, MAX_TOKENS))
    request = asked.replace(sampling=sampling, stream=False)
    control = driver.ask(request, "no penalty")
    answers = {1.0: control}
    scores = {1.0: score_answer(subject, case, control)}
    for value in (1.02, MILD, 1.3, EXTREME) if subject.in_depth else (MILD, EXTREME):
        answers[value] = _penalised(subject, control, value)
        scores[value] = score_answer(subject, case, answers[value])

    finding = _judge(subject, answers, scores)
    evidence = finding.evidence.replace(tables=(_table(answers, scores),))
    return replace(
        finding,
        evidence=evidence,
        # Under an extreme penalty the text is chaotic, and would not hold on another CPU.
        score=None if subject.card.twin else scores[MILD],
        inputs=inputs_digest(subject, case, answers[MILD].request),
    )


def _judge(subject: Subject, answers: dict[float, Exchange], scores: dict[float, Score]) -> Finding:
    control, extreme = answers[1.0], answers[EXTREME]
    wrong = next(filter(None, (_misapplied(subject, one) for one in answers.values())), None)
    everything = Evidence(exchanges=tuple(answers.values()))
    if unchanged(control, extreme):
        if not (wrong or repeats_itself(control.text)):
            return Finding("skip", "The answer repeats nothing for a penalty to act on", everything)
        if unchanged(control, _penalised(subject, control, UTMOST)):
            reason = (
                f"repetition_penalty is ignored: at {EXTREME:g}, and at {UTMOST:g}, the answer is "
                "the same as with no penalty, although it repeats itself"
            )
            return broken(reason, "different_text", extreme, control)
    if wrong:
        return wrong
    if subject.in_depth and not unchanged(control, subject.driver.ask(control.request, "again")):
        reason = "The engine answers one greedy request in two ways, so a change proves nothing"
        return Finding("skip", reason, everything)

    first = next((v for v, answer in answers.items() if not unchanged(control, answer)), UTMOST)
    reason = f"repetition_penalty is applied: {first:g} changes the answer"
    if first > MILD:
        reason += f", and {MILD:g} is too weak to"
    elif scores[MILD].loop and not subject.card.twin:
        reason += ", though it is too weak to end the loop"
    return Finding("pass", reason, everything)


def _misapplied(subject: Subject, exchange: Exchange) -> Finding | None:
    answer, value = with_logits(exchange), exchange.request.sampling.repetition_penalty
    if answer is None or value == 1:
        return None
    step = misapplied_at(answer, value, rounding(subject.driver.info.precision))
    if step is None:
        return None
    unmoved = answer.ids[step] == answer.logits[step].argmax()
    reason = (
        f"repetition_penalty is applied, but {'more weakly than' if unmoved else 'not as'} asked: "
        f"by the engine's own logits, token {step + 1} is not the best one at {value:g}"
    )
    start = wrong_start(exchange, answer, step, find_tokens(subject.card))
    return broken(reason, "lacks", exchange, value=start)


def _penalised(subject: Subject, control: Exchange, value: float) -> Exchange:
    request = control.request.sampled(repetition_penalty=value)
    return subject.driver.ask(
        request, f"repetition_penalty {value:g}", logits_probe(subject.driver.info)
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
