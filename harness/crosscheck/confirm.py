"""Confirming the cause of a difference, by taking it away and comparing the logits again."""

from harness.core.generation import Exchange, Observable, Probe, Trace
from harness.core.request import Request
from harness.crosscheck.logit_stages import Steps
from harness.crosscheck.sides import Side
from harness.decoding.logits import Logits, divergences

# For each stage, the sets of values that can stand in for it, best first.
_INJECTED: dict[str, tuple[tuple[Observable, ...], ...]] = {
    "prompt": (("prompt",), ("prompt_ids",)),
    "token ids": (("prompt_ids",),),
    "image tokens": (("prompt_ids", "features"), ("prompt_ids", "pixels")),
    "pixels": (("pixels",),),
    "vision features": (("features",),),
}
_STEPS = 32


def confirm(
    stage: str, subject: Side, reference: Side, ours: Exchange, steps: Steps, limit: float
) -> str | None:
    """A clause on what happens without the cause, or None if neither engine allows the trial."""
    if steps.own is None or steps.kl is None:
        return None
    theirs, ids = steps.scored.exchange, steps.scored.ids[: min(_STEPS, len(steps.kl))]
    before = float(steps.kl[: len(ids)].mean())

    def retry(side: Side, request: Request, inject: Trace, target: Logits) -> float | None:
        if not side.can_score:
            return None
        probe = Probe(observe=("logits",), force=ids, one_pass=side.one_pass, inject=inject)
        answer = side.ask(request, f"{side.name}, without the cause", probe).generation
        return float(divergences(target, answer.trace.logits).mean()) if answer else None

    if stage in ("first logits", "decoding") and ours.request.prefill_step:
        whole = ours.request.replace(prefill_step=None)
        after = retry(subject, whole, Trace(), steps.scored.logits)
        if after is None or after > limit or before <= limit:
            return None
        return (
            f"the cause is chunked prefill, because with the prompt in one chunk rather than "
            f"chunks of {ours.request.prefill_step} it falls to {after:.2g}"
        )

    trials = ((subject, ours, reference, theirs), (reference, theirs, subject, ours))
    for taker, taken, giver, given in trials:
        for names in _INJECTED.get(stage, ()):
            values = {name: vars(given.answer.trace)[name] for name in names}
            if any(name not in taker.info.accepts or values[name] is None for name in names):
                continue
            after = retry(taker, taken.request, Trace(**values), given.answer.trace.logits)
            if after is None:
                continue
            trial = f"with {giver.name}'s {stage} in {taker.name}"
            if after <= limit:
                return f"confirmed, because {trial} mean KL goes from {before:.2g} to {after:.2g}"
            return f"this is not the only cause, because {trial} mean KL is still {after:.2g}"
    return None
