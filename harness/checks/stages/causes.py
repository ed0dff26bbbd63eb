"""Taking each cause of a difference away in turn, to confirm it and to see what lies behind it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

from harness.checks.stages.input_stages import Inputs, compare_inputs
from harness.checks.stages.logit_stages import Steps, compare_logits
from harness.checks.stages.modules import Culprit, Part, first_difference
from harness.checks.stages.sides import Difference, Scored, Side
from harness.core.cards import Card
from harness.core.generation import Exchange, Observable, Probe, Trace
from harness.judge.distances import divergences
from harness.judge.precision import Noise, output_noise

# For each stage, the sets of values that can stand in for it, best first.
_INJECTED: dict[str, tuple[tuple[Observable, ...], ...]] = {
    "prompt": (("prompt",), ("prompt_ids",)),
    "token ids": (("prompt_ids",),),
    "image tokens": (("prompt_ids", "features"), ("prompt_ids", "pixels")),
    "pixels": (("pixels",),),
    "vision features": (("features",),),
}
_STEPS = 32


class Causes:
    """Needs the logits of both engines. One engine takes more and more of the other's values."""

    def __init__(
        self, subject: Side, reference: Side, inputs: Inputs, steps: Steps, limit: Noise, card: Card
    ) -> None:
        self._subject, self._reference, self._inputs = subject, reference, inputs
        self._steps, self._limit = steps, limit
        self._noise = max(output_noise(card, side.info.precision) for side in (subject, reference))
        assert steps.kl is not None
        self._ids = steps.scored.ids[: min(_STEPS, len(steps.kl))]
        self._kl = float(steps.kl[:_STEPS].mean())
        self._taker, self._given = subject, dict[str, Any]()
        self._layers: dict[str, Any] = {}  # the outputs that go with given features, by weights

    def independent(self, first: Difference) -> Iterator[Difference]:
        """`first`, and each later stage that still differs without the earlier ones, explained."""
        found: Difference | None = first
        before = self._kl
        while found:
            found = self._located(found)
            if (retried := self._without(found.stage)) is None:
                yield self._chunked(found, before)
                return
            ours, theirs = retried
            after = self._distance(ours, theirs)
            later = self._next(found.stage, ours, theirs)
            giver = self._reference if self._taker is self._subject else self._subject
            trial = f"with {giver.name}'s {found.stage} in {self._taker.name} mean KL"
            if after <= self._limit.kl and not later:
                clause = f"confirmed, because {trial} goes from {before:.2g} to {after:.2g}"
            elif self._is_whole(found.stage):
                clause = f"this is not the only cause, because {trial} is still {after:.2g}"
            else:
                clause = f"{trial} is {after:.2g}, which settles nothing"
                if culprit := later and self._culprit(later):
                    clause += f"; unless positions explain that, the next to differ is {culprit}"
                    found = replace(found, source=found.source or culprit.source)
                later = None
            yield replace(found, detail=f"{found.detail}; {clause}")
            found, before = later, after

    def _ask(self, side: Side, *, in_chunks: bool = True, **changes: Any) -> Exchange:
        request = (self._inputs.ours if side is self._subject else self._inputs.theirs).request
        shown = tuple(name for name in get_args(Observable) if name in side.info.shows)
        probe = replace(Probe(shown, self._ids, side.one_pass), **changes)
        if side is self._taker:
            modules = (probe.modules or {}) | self._layers
            probe = replace(probe, inject=Trace(**self._given), modules=modules or None)
        request = request if in_chunks else request.replace(prefill_step=None)
        return side.ask(request, f"{side.name}, without the cause", probe)

    def _without(self, stage: str) -> tuple[Exchange, Exchange] | None:
        """Both engines' answers once they share this stage's values, if either accepts them."""
        ours, theirs, kept = self._inputs.ours, self._inputs.theirs, (self._taker, self._given)
        trials = ((self._subject, self._reference, theirs), (self._reference, self._subject, ours))
        for taker, giver, given in trials:
            if not taker.can_score or (kept[1] and taker is not kept[0]):
                continue
            for names in _INJECTED.get(stage, ()):
                values = {name: vars(given.answer.trace)[name] for name in names}
                if any(name not in taker.info.accepts or values[name] is None for name in names):
                    continue
                self._taker, self._given = taker, kept[1] | values
                self._layers = self._layers_of(giver) if "features" in values else {}
                if (taken := self._ask(taker)).generation:
                    return (taken, theirs) if taker is self._subject else (ours, taken)
        (self._taker, self._given), self._layers = kept, {}
        return None

    def _is_whole(self, stage: str) -> bool:
        """Whether the given values are all that the later stages take from this one.

        Positions follow an image's grid, and a tower may have other outputs than its features.
        """
        return stage != "image tokens" and ("features" not in self._given or self._shows_modules)

    def _layers_of(self, giver: Side) -> dict[str, Any]:
        """Some towers also feed deeper layers of the text model, as deepstack does."""
        if not self._shows_modules:
            return {}
        order = {"features": list(self._given["features"].shape)}
        answer = self._ask(giver, force=self._ids[:1], modules=order).generation
        return order | {"outputs": answer.modules["outputs"]} if answer else {}

    def _next(self, stage: str, ours: Exchange, theirs: Exchange) -> Difference | None:
        inputs = replace(self._inputs, ours=ours, theirs=theirs)
        results = list(compare_inputs(inputs).items())[list(_INJECTED).index(stage) + 1 :]
        skipped = ("pixels",) if "features" in self._given else ()  # they are no longer used
        if found := next((d for name, (_, d) in results if d and name not in skipped), None):
            return found
        count = len(self._ids)
        scored = Scored(theirs, self._ids, theirs.answer.trace.logits[:count])
        steps = Steps.of(scored, ours.answer.trace.logits[:count], inputs.tokens)
        return compare_logits(steps, ours, self._limit, self._reference.name, inputs.tokens)

    def _distance(self, ours: Exchange, theirs: Exchange) -> float:
        logits = (one.answer.trace.logits[: len(self._ids)] for one in (theirs, ours))
        return float(divergences(*logits).mean())

    def _chunked(self, found: Difference, before: float) -> Difference:
        step = self._inputs.ours.request.prefill_step
        if found.stage in _INJECTED or not step or self._taker is not self._subject:
            return found
        whole = self._ask(self._subject, in_chunks=False)
        after = self._distance(whole, self._inputs.theirs) if whole.generation else before
        if not after <= self._limit.kl < before:
            return found
        clause = (
            f"the cause is chunked prefill, because with the prompt in one chunk rather than "
            f"chunks of {step} it falls to {after:.2g}"
        )
        return replace(found, detail=f"{found.detail}; {clause}")

    @property
    def _shows_modules(self) -> bool:
        return all("modules" in side.info.features for side in (self._subject, self._reference))

    def _located(self, found: Difference) -> Difference:
        if (culprit := self._culprit(found)) is None:
            return found
        clause = f"given equal input, the first module to differ is {culprit}"
        return replace(found, detail=f"{found.detail}; {clause}", source=culprit.source)

    def _culprit(self, found: Difference) -> Culprit | None:
        """The first module whose output differs, although its input is equal."""
        in_tower = found.stage == "vision features"
        if not self._shows_modules or not (in_tower or found.stage in ("first logits", "decoding")):
            return None
        features = self._inputs.theirs.answer.trace.features
        order = {"features": None if features is None else list(features.shape), "values": True}
        ids = self._steps.scored.ids[: found.step + 2]
        ours, theirs = (
            self._ask(side, force=ids, one_pass=False, modules=order).generation
            for side in (self._subject, self._reference)
        )
        if not (ours and theirs):
            return None
        later: Part = "text model" if "features" in self._given else "whole"
        part: Part = "tower" if in_tower else later
        return first_difference(ours.modules, theirs.modules, self._noise, part)
