"""Whether a swept parameter is ignored, applied, or applied and too weak."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness.checks import params
from harness.checks.decoding.effect import (
    logits_probe,
    try_extremes,
    unchanged,
    with_logits,
)
from harness.checks.decoding.penalties import NEUTRAL, plausible_windows, threshold
from harness.checks.decoding.tokens import Tokens, find_tokens
from harness.checks.scenario import Subject
from harness.core.generation import Exchange, NoAnswerError
from harness.core.request import Request
from harness.core.text import counted, first_line
from harness.engines.driver import Driver
from harness.jobs.sweep.parameters import Values, apply
from harness.jobs.sweep.window import MeasuredWindow, measure_window
from harness.judge.precision import arithmetic
from harness.results.sweep import Effect, EffectKind, Output, Threshold, Value, shown

_GREEDY: Values = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
_VARIES = "The engine answers one greedy request in two ways."
_STUDY_TOKENS = 512  # each step holds a whole vocabulary of logits


@dataclass(frozen=True)
class Study:
    """One parameter on one case. `outputs` has the sweep's answer at each value, control first."""

    driver: Driver
    parameter: str
    request: Request  # the control's
    outputs: Sequence[tuple[Value, Output]]

    @property
    def tokens(self) -> Tokens | None:
        return find_tokens(self.driver.setup.card)

    def ask(self, request: Request) -> Exchange:
        return self.driver.ask(request, f"studying {self.parameter}")

    def effect(self, outcome: EffectKind, reason: str) -> Effect:
        case = self.outputs[0][1].case
        return Effect(parameter=self.parameter, case=case, outcome=outcome, reason=reason)


def find_effect(study: Study) -> Effect | None:
    """None for the image size and the prefill step, which are not the sampler's."""
    try:
        if study.parameter in NEUTRAL:
            return _penalty(study)
        if study.parameter == "penalize_prompt":
            return _prompt_counting(study)
        return _as_params_does(study) if study.parameter in params.TESTS else None
    except NoAnswerError as error:
        why = first_line(error).rstrip(".")
        return study.effect("unknown", f"{study.parameter} could not be studied: {why}.")


def _penalty(study: Study) -> Effect:
    name = study.parameter
    limit = min(study.request.sampling.max_tokens, _STUDY_TOKENS)
    request = apply(study.request, {**NEUTRAL, "temperature": 0.0, "max_tokens": limit})
    control = study.driver.ask(request, "the control", logits_probe(study.driver.info))
    tried = try_extremes(
        study.driver.info, name, control, lambda value: study.ask(apply(request, {name: value}))
    )
    extreme, responds = tried.value, tried.acts
    measured = None
    if responds and name == "repetition_penalty":
        measured = measure_window(study.ask, request, study.tokens)
    found = _threshold(study, control, measured)

    if found and not (found.unchanged_under and found.changed_over) and responds:
        wrong = f"changes at {found.under:.4g}" if found.changed_over else "does not change"
        effect = study.effect(
            "misapplied",
            f"{name} is applied, but not by the usual formula: by the engine's own logits the "
            f"answer should first change at {found.value:.4g}, and it {wrong}.",
        )
    elif responds and found is None and not unchanged(control, study.ask(request)):
        effect = study.effect("unknown", _VARIES)
    elif responds:
        effect = _applied(study, found, extreme)
    elif (found and found.value < extreme) or tried.must_act:
        effect = study.effect(
            "ignored", f"{name} is ignored: even at {extreme:g} the answer is the same as without."
        )
    else:
        reason = f"{name}={extreme:g} changes nothing, but this answer gives it little to act on."
        effect = study.effect("unknown", reason)
    return _with_details(study, effect.replace(threshold=found), measured)


def _threshold(
    study: Study, control: Exchange, measured: MeasuredWindow | None
) -> Threshold | None:
    answer, name, sampling = with_logits(control), study.parameter, control.request.sampling
    if answer is None:
        return None
    windows = plausible_windows(sampling.penalty_window, sampling.penalize_prompt)
    if measured:
        size = measured.most or sampling.penalty_window or 0
        counts = measured.prompt_counts
        windows = plausible_windows(size, sampling.penalize_prompt if counts is None else counts)
    # Where the window is not known, "under" is under every reading of it, and "over" over all.
    found = [threshold(answer, name, window) for window in windows]
    (lowest, _), (value, step) = min(found), max(found)
    if math.isinf(value):
        return None
    nudge = arithmetic(study.driver.info.precision).nudge
    under = max(NEUTRAL[name], lowest - nudge * max(lowest, 1))
    over = value + nudge * max(value, 1)
    same = [unchanged(control, study.ask(apply(control.request, {name: v}))) for v in (under, over)]
    return Threshold(
        value=value,
        step=step,
        under=under,
        over=over,
        unchanged_under=same[0],
        changed_over=not same[1],
    )


def _applied(study: Study, found: Threshold | None, extreme: float) -> Effect:
    name, swept = study.parameter, study.outputs[1:]
    proof = f"it starts to act at {found.value:.4g}" if found else f"{extreme:g} changes the answer"
    idle = [shown(value) for value, output in swept if output.same_as_control]
    looping = [shown(v) for v, o in swept if o.verdict == "loops" and not o.same_as_control]
    weak = [
        f"{what} at {', '.join(values)}"
        for what, values in (("to change a token", idle), ("to end the loop", looping))
        if values
    ]
    if weak:
        reason = f"{name} is applied ({proof}), but is too weak {', and '.join(weak)}."
        return study.effect("too weak", reason)
    return study.effect("applied", f"{name} is applied: {proof}.")


def _as_params_does(study: Study) -> Effect:
    name, limit = study.parameter, min(study.request.sampling.max_tokens, 96)
    request = apply(study.request, _GREEDY | {"max_tokens": limit})
    found = params.TESTS[name](Subject(study.driver), study.driver.ask, request)
    reason = found.reason.rstrip(".") + "."
    # A filter must give one known answer. For the others any change would count.
    if name not in params.FILTERS and not unchanged(study.ask(request), study.ask(request)):
        return study.effect("unknown", _VARIES)
    if found.passed:
        effect = study.effect("applied", f"{name} is applied. {reason}")
    else:
        is_ignored = found.failed and all(one.generation for one in found.evidence.exchanges)
        effect = study.effect("ignored" if is_ignored else "unknown", reason)
    if name != "penalty_window":
        return effect
    return _with_details(study, effect, measure_window(study.ask, study.request, study.tokens))


def _prompt_counting(study: Study) -> Effect:
    off, on = (
        measure_window(study.ask, apply(study.request, {"penalize_prompt": value}), study.tokens)
        for value in (False, True)
    )
    if off is None or on is None or on.prompt_counts is None:
        return study.effect(
            "unknown", "The engine's answers do not show whether the prompt counts."
        )
    if on.prompt_counts and not off.prompt_counts:
        return study.effect(
            "applied", "penalize_prompt is applied: the prompt counts only with it."
        )
    always = "counts" if off.prompt_counts else "does not count"
    return study.effect("ignored", f"penalize_prompt is ignored: the prompt {always} either way.")


def _with_details(study: Study, effect: Effect, measured: MeasuredWindow | None) -> Effect:
    details = []
    if found := effect.threshold:
        results = {True: "is unchanged", False: "changes"}
        details.append(
            f"By the raw logits, {found.value:.4f} is the smallest value that changes a token "
            f"(token {found.step + 1}). The answer {results[found.unchanged_under]} at "
            f"{found.under:.4f} and {results[not found.changed_over]} at {found.over:.4f}."
        )
    window = study.request.sampling.window
    if measured:
        size = f"{measured.least}" if measured.most else f"at least {measured.least}"
        counts = {True: "counts", False: "does not count", None: "is mostly out of its reach"}
        details.append(
            f"Measured from its answers, the engine's window is {size} tokens "
            f"({window or 'the whole history'} asked for), and the prompt "
            f"{counts[measured.prompt_counts]}."
        )
    period = _period(study)
    if period:
        real = measured.most or 0 if measured else window
        relation = f"{'within' if period <= real else 'longer than'} the window of {real}"
        blind = ", so the penalty never sees the last copy" if 0 < real < period else ""
        details.append(
            f"The loop's period is {counted(period, 'token')}, "
            f"{relation if real else 'and no end of the window was seen'}{blind}."
        )
    return effect.replace(
        period=period,
        window=window,
        measured_window=(measured.least, measured.most) if measured else None,
        prompt_counts=measured.prompt_counts if measured else None,
        details=tuple(details),
    )


def _period(study: Study) -> int | None:
    """In tokens. With no tokenizer, the answer's own characters per token give it."""
    control, tokens = study.outputs[0][1], study.tokens
    loop = control.score.loop if control.score else None
    if loop is None or not loop.periodic:
        return None
    if tokens:
        return max(1, round(len(tokens.encode(control.text[loop.onset : loop.end])) / loop.copies))
    count = control.completion_tokens
    return max(1, round(loop.period * count / len(control.text))) if count else None
