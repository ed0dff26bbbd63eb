"""The stages after the logits: sampler, stopping and detokenising."""

from harness.checks.decoding.effect import misapplied_at, with_logits
from harness.checks.decoding.penalties import GreedyAnswer
from harness.checks.decoding.tokens import Tokens, piece
from harness.checks.stages.claims import avoids_token
from harness.checks.stages.input_stages import StageResult
from harness.checks.stages.sides import Difference, Scored, Side, same_text, score_under
from harness.core.generation import Exchange, Probe
from harness.core.request import Request, user
from harness.core.text import quoted, shared_start
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import FinishReason, MaxCompletionTokens
from harness.judge.claims.reading import IsNotText
from harness.judge.claims.sameness import DifferentText
from harness.judge.distances import gaps
from harness.judge.precision import arithmetic

# With no image it costs little, and any model repeats a token in answering.
_REPETITIVE = "Write the word red ten times, with commas between."
# Within the shortest window that any engine has.
_PENALTY_TOKENS = 20


def compare_sampler(
    subject: Side,
    reference: Side,
    ours: Exchange,
    tokens: Tokens | None,
    penalties: tuple[float, ...],
    slack: float,
) -> StageResult:
    """Whether the subject picks the best token, with no penalty and with these."""
    logits, ids = ours.answer.trace.logits, ours.answer.token_ids
    shows_choices = with_logits(ours) is not None
    own_slack = arithmetic(subject.info.precision).rounding
    if logits is not None and ids:
        below = gaps(logits, ids)
        if below.max() > own_slack:
            first = int((below > own_slack).argmax())
            detail = (
                f"greedy token {first + 1}, {quoted(piece(tokens, ids[first]))}, lies "
                f"{below[first]:.2g} below the best of {subject.name}'s own logits"
            )
            return True, Difference("sampler", detail, avoids_token(ours, ids, first, tokens))
    if not shows_choices and not reference.can_score:
        return False, None
    base = _text_only(ours) if shows_choices else ours.request
    seen = False
    for penalty in penalties:
        request = base.sampled(repetition_penalty=penalty, max_tokens=_PENALTY_TOKENS)
        asked = subject.answer(request, f"penalty {penalty:g}", ("prompt_ids", "logits"))
        answer = None if asked.failure else _with_any_logits(asked, reference, tokens)
        if answer is None:
            continue
        seen = True
        step = misapplied_at(answer, penalty, own_slack if shows_choices else slack)
        if step is not None:
            return True, _wrong_penalty(subject, asked, answer, step, tokens)
    return seen, None


def compare_stopping(subject: Side, ours: Exchange, tokens: Tokens | None) -> StageResult:
    """Whether the end-of-sequence token ends the answer. Bias brings it on where it never came."""
    if tokens is None or not tokens.ends:
        return False, None
    exchange = ours
    if ours.answer.finish_reason != "stop" and _overrun(ours, tokens) is None:
        request = _text_only(ours).sampled(max_tokens=4, logit_bias={tokens.ends[0]: 100.0})
        exchange = subject.ask(request, "end of sequence, brought on by bias", Probe())
        if exchange.failure:
            return False, None
    step = _overrun(exchange, tokens)
    if step is None:
        # An engine that ignores the bias says other words, which tells nothing about stopping.
        return exchange.answer.finish_reason == "stop", None
    end = quoted(piece(tokens, tokens.ends[0]))
    detail = f"{subject.name} goes on after the end-of-sequence token {end} at step {step + 1}"
    claim: Claim = MaxCompletionTokens(exchange, value=step + 1)
    if (exchange.answer.completion_tokens or 0) <= step + 1:
        claim = FinishReason(exchange, value="stop")
    return True, Difference("stopping", detail, claim, is_own=True)


def compare_detokenising(
    ours: Exchange, scored: Scored, names: tuple[str, str], tokens: Tokens | None
) -> StageResult:
    """Whether the same ids become the same text. Special tokens may be written out or not."""
    readings = [scored.exchange.text]
    if tokens:
        body = [token for token in scored.ids if token not in tokens.ends]
        readings += [tokens.decode(body, special=special) for special in (False, True)]
    if any(same_text(ours.text, reading) for reading in readings):
        return True, None
    got, wanted = ours.text.strip(), readings[0].strip()
    at = max(0, shared_start(got, wanted) - 8)
    detail = (
        f"the same tokens read {quoted(got[at:], 24)} on {names[0]} "
        f"and {quoted(wanted[at:], 24)} on {names[1]}"
    )
    return True, Difference("detokenising", detail, IsNotText(ours, value=got), wanted, got)


def _text_only(ours: Exchange) -> Request:
    return ours.request.replace(messages=(user(_REPETITIVE),), prefill_step=None)


def _with_any_logits(
    asked: Exchange, reference: Side, tokens: Tokens | None
) -> GreedyAnswer | None:
    """The answer with the engine's own logits, or else with the reference's."""
    if own := with_logits(asked):
        return own
    scored = score_under(reference, asked, tokens, ("prompt_ids",))
    prompt_ids = scored.exchange.answer.trace.prompt_ids if scored else None
    return GreedyAnswer(prompt_ids, scored.ids, scored.logits) if scored and prompt_ids else None


def _wrong_penalty(
    subject: Side, asked: Exchange, answer: GreedyAnswer, step: int, tokens: Tokens | None
) -> Difference:
    penalty = asked.request.sampling.repetition_penalty
    control = subject.ask(asked.request.sampled(repetition_penalty=1.0), "no penalty", Probe())
    detail = (
        f"under repetition_penalty {penalty:g}, {subject.name} chooses "
        f"{quoted(piece(tokens, answer.ids[step]))} as token {step + 1}, which no usual window "
        "makes the best"
    )
    if control.generation and control.text == asked.text:
        claim: Claim = DifferentText(asked, control)
        detail += ", and answers as it does with no penalty"
    else:
        claim = avoids_token(asked, tuple(answer.ids), step, tokens)
    return Difference("sampler", detail, claim, is_own=True)


def _overrun(exchange: Exchange, tokens: Tokens) -> int | None:
    """The step of an end-of-sequence token that did not end the answer."""
    answer = exchange.answer
    if answer.token_ids:
        return next((n for n, i in enumerate(answer.token_ids[:-1]) if i in tokens.ends), None)
    silent = not answer.text.replace(piece(tokens, tokens.ends[0]), "").strip()
    biased = bool(exchange.request.sampling.logit_bias)
    return 0 if biased and silent and answer.finish_reason == "length" else None
