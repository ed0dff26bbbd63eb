"""Judging an answer by a recording, which knows the likeliest tokens only along its own answer."""

import numpy as np

from harness.checks.stages.sides import Difference, Side
from harness.core.generation import Exchange, Probe, Step
from harness.core.text import quoted
from harness.judge.claims.sameness import CANDIDATES, lead_at_parting

_MASKED = -100.0  # below this a server shows its sampler's filter, and not the model


def with_steps(side: Side, exchange: Exchange) -> Exchange:
    request = exchange.request.replace(logprobs=CANDIDATES)
    return side.ask(request, f"{side.name}, with log-probabilities", Probe())


def is_followed(recording: Side, theirs: Exchange, ours: Exchange) -> bool:
    """Whether the recording knows the token with which our answer leaves it."""
    return lead_at_parting(with_steps(recording, theirs), ours.said) is not None


def compare_steps(
    subject: Side, ours: Exchange, recording: Side, theirs: Exchange, limit: float
) -> Difference | None:
    """The margins among the leading tokens, for as long as both have written the same.

    They are paired by rank, since engines spell tokens differently. That never widens a shift.
    """
    if "logprobs" not in subject.info.features:
        return None
    asked = with_steps(subject, ours)
    steps = asked.generation.steps if asked.generation else None
    recorded = with_steps(recording, theirs).answer.steps
    for number, (got, wanted) in enumerate(zip(steps or (), recorded or (), strict=False)):
        rivals = [one.text for one in wanted.top]
        # Servers drop or merge the tokens that hold a part of a character.
        if not (_is_whole(got) and _is_whole(wanted)) or rivals.count(got.chosen.text) != 1:
            break
        pairs = zip(got.top[:CANDIDATES], wanted.top, strict=False)
        moved = [a.logprob - b.logprob for a, b in pairs if min(a.logprob, b.logprob) > _MASKED]
        if moved and (shift := float(np.ptp(moved))) > limit:
            detail = (
                f"at token {number + 1}, {quoted(wanted.chosen.text)}, the margins among the "
                f"likeliest tokens differ by {shift:.2g} nats, where {limit:.2g} is allowed"
            )
            return Difference("decoding" if number else "first logits", detail)
        if got.chosen.text != wanted.chosen.text:
            break
    return None


def _is_whole(step: Step) -> bool:
    return bool(step.chosen.text) and step.chosen.text.isascii()
