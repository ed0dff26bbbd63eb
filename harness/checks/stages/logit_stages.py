"""The stages inside the text model: first logits and teacher-forced decoding."""

from dataclasses import dataclass

import numpy as np

from harness.checks.decoding.tokens import Tokens, piece
from harness.checks.stages.claims import avoids_token, close_logits
from harness.checks.stages.sides import Difference, Scored, Side
from harness.core.check import TokenGap
from harness.core.generation import Exchange, Probe
from harness.core.text import quoted, shared_start
from harness.judge.claims.sameness import CANDIDATES, lead_at_parting
from harness.judge.distances import Figures, Logits, divergences, gaps, shifts
from harness.judge.precision import Noise


@dataclass(frozen=True)
class Steps:
    """An answer step by step: the scorer's logits, and its own engine's where that shows them."""

    scored: Scored
    own: Logits | None
    gaps: Figures
    kl: Figures | None

    @classmethod
    def of(cls, scored: Scored, own: Logits | None, tokens: Tokens | None) -> "Steps":
        below = gaps(scored.logits, scored.ids)
        if tokens and scored.ids[-1] in tokens.ends:  # any of them would have ended it
            below[-1] = min(gaps(scored.logits[-1:], (end,))[0] for end in tokens.ends)
        own = own if own is not None and len(own) else None
        return cls(scored, own, below, None if own is None else divergences(scored.logits, own))

    def summary(self) -> str:
        count, parted = len(self.gaps), int((self.gaps > 0).sum())
        choices = (
            f"{parted} of {count} tokens differ, by at most {self.gaps.max():.2g} in logits"
            if parted
            else f"all {count} tokens are the same"
        )
        return choices if self.kl is None else f"{choices}, with mean KL {self.kl.mean():.2g}"

    def token_gaps(self, tokens: Tokens | None, *, swapped: bool) -> tuple[TokenGap, ...]:
        """With `swapped`, the answer is the reference's, and the subject scored it."""
        listed = []
        for step, (token, gap) in enumerate(zip(self.scored.ids, self.gaps, strict=False)):
            text, best = piece(tokens, token), piece(tokens, int(self.scored.logits[step].argmax()))
            choices = ((best, text) if swapped else (text, best)) if gap > 0 else (None, None)
            listed.append(
                TokenGap(
                    text=text,
                    kl=float(self.kl[step])
                    if self.kl is not None and step < len(self.kl)
                    else None,
                    gap=float(gap),
                    engine_best=choices[0],
                    reference_best=choices[1],
                )
            )
        return tuple(listed)


def compare_logits(
    steps: Steps, ours: Exchange | None, limit: Noise, scorer: str, tokens: Tokens | None
) -> Difference | None:
    """`ours` is None where the steps are those of the reference's answer."""
    if ours and steps.own is not None and steps.kl is not None and steps.kl.mean() > limit.kl:
        moved = shifts(steps.scored.logits, steps.own)
        beyond = steps.kl > limit.kl
        # A sure first token has little KL however wrong its logits are, so look at those too.
        from_first = beyond[0] or moved[0] > np.median(moved[beyond]) / 4
        detail = f"mean KL is {steps.kl.mean():.2g}, where {limit.kl:.2g} is allowed"
        claim = close_logits(ours, steps.scored.logits, limit.kl)
        if from_first:
            return Difference("first logits", detail, claim)
        step = int(beyond.argmax())
        return Difference("decoding", f"{detail}, from token {step + 1} on", claim, step=step)
    # An engine's own logits have been judged, and what it made of them is the sampler's matter.
    judged = 0 if steps.kl is None else len(steps.kl)
    beyond = steps.gaps > limit.gap
    beyond[:judged] = False
    if not beyond.any():
        return None
    step = int(beyond.argmax())
    token, best = steps.scored.ids[step], int(steps.scored.logits[step].argmax())
    detail = (
        f"token {step + 1}, {quoted(piece(tokens, token))}, lies {steps.gaps[step]:.2g} below "
        f"{scorer}'s best, {quoted(piece(tokens, best))}, where {limit.gap:.2g} is allowed"
    )
    about_ending = tokens and (token in tokens.ends or best in tokens.ends)
    stage = "stopping" if about_ending else "decoding" if step else "first logits"
    avoided = avoids_token(ours, steps.scored.ids, step, tokens) if ours else None
    return Difference(stage, detail, avoided)


def margin_at_parting(side: Side, own: Exchange, other: Exchange) -> float | None:
    """How far `other`'s next token lies below the best where the texts part, by log-probabilities.

    It is a lower bound if that token is not among the candidates, and None if none are given.
    """
    if "logprobs" not in side.info.features:
        return None
    asked = side.ask(own.request.replace(logprobs=CANDIDATES), "with log-probabilities", Probe())
    return lead_at_parting(asked, other.text, at_least=True)


def parting(ours: Exchange, theirs: Exchange, names: tuple[str, str]) -> str:
    got, wanted = ours.text.strip(), theirs.text.strip()
    at = shared_start(got, wanted)
    return (
        f"the texts part at character {at + 1}, with {quoted(got[at:], 16)} on {names[0]} "
        f"and {quoted(wanted[at:], 16)} on {names[1]}"
    )
