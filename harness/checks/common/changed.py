"""What the engine and the reference can say about an answer that is not the baseline's."""

from collections.abc import Callable

from harness.checks.common.comparing import with_logprobs
from harness.checks.common.variation import is_server
from harness.checks.scenario import Subject
from harness.core.answer_text import normalise, trimmed
from harness.core.check import Parting
from harness.core.generation import Exchange
from harness.core.record import digest
from harness.core.text import shared_start
from harness.judge.claims.sameness import lead_at_parting
from harness.judge.precision import rounding_shift

_REPEATS = 3


def parting_from(
    subject: Subject, ours: Exchange, before: str, second_opinion: Callable[[], Exchange | str]
) -> Parting | None:
    """Nothing more is asked of any engine unless the answer has changed."""

    def read(exchange: Exchange) -> str:
        return normalise(subject.card.stripped(exchange.content))

    now, old, found = read(ours), normalise(before), Parting(before=digest(before))
    if now == old:
        return None
    lead = _lead(subject, ours, before)
    rounding = rounding_shift(subject.driver.info.precision)
    if lead is not None and lead <= rounding:
        return found.replace(excuse=f"They part at a tie, a lead of {lead:.2g} nats.")
    at = shared_start(now, old)
    for _ in range(_REPEATS if is_server(subject) else 0):
        again = subject.driver.ask(ours.request, f"{ours.label}, again")
        if again.generation and read(again) != now and shared_start(read(again), now) <= at:
            return found.replace(excuse="The server's own answers to it vary as much.")
    if isinstance(theirs := second_opinion(), Exchange):
        if read(theirs) == now:
            return found.replace(excuse=f"{theirs.engine} gives the new answer.")
        if shared_start(read(theirs), old) > at:
            return found.replace(proof=f"{theirs.engine} has the baseline's words there.")
    if lead is None:
        return found
    return found.replace(proof=f"That is no tie: the new token leads by {lead:.2g} nats or more.")


def _lead(subject: Subject, ours: Exchange, before: str) -> float | None:
    """Over the old answer's token. None where it cannot be measured."""
    # A baseline holds no thinking and no stripped markup, so its text would part there.
    if not subject.offers("logprobs") or subject.card.stripped(ours.content) != ours.said:
        return None
    request = with_logprobs(subject, ours.request.replace(stream=False))
    asked = subject.driver.ask(request, "measuring the margin")
    at = shared_start(trimmed(ours.said), trimmed(before))
    steps = asked.generation and asked.generation.steps
    spelled = "".join(step.chosen.text for step in steps or ())
    # The tokens must be those of this answer, at least as far as the parting.
    if not _letters(spelled).startswith(_letters(trimmed(ours.said)[: at + 1])):
        return None
    if not (trimmed(ours.said)[at : at + 1] + trimmed(before)[at : at + 1]).isascii():
        return None  # tokens are matched by their ASCII letters
    if (lead := lead_at_parting(asked, before)) is not None:
        return lead
    least = lead_at_parting(asked, before, at_least=True)
    is_clear = least is not None and least > rounding_shift(subject.driver.info.precision)
    return least if is_clear else None


def _letters(text: str) -> bytes:
    return b"".join(text.encode("ascii", "ignore").split())
