"""A twin judges nothing until the engine that made it has shown that it responds to its input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_vlm
import numpy as np
from mlx_vlm import utils
from mlx_vlm.models import cache

from harness.core.plain import Json

LEAST_KL = 2e-3  # in nats, as for a twin from transformers
LEAST_WORDS = 4  # different ones, in an answer of 16 tokens
_MASKED = -1e4  # a model may rule a token out with minus infinity
QUESTIONS = ("What does it say?", "Name one city now")
ANSWER = " the red door and the blue key"


class UnprovedError(Exception):
    """The twin would let a broken engine pass, or fail a sound one."""


class Sampler:
    """Asks about one of two images or, if there are none, asks one of two questions."""

    def __init__(self, model: Any, processor: Any, images: list[Path]) -> None:
        self._model, self._processor, self._images = model, processor, images

    def _asked(self, which: int) -> tuple[Any, list[str] | None]:
        shown = [str(self._images[which])] if self._images else None
        question, count = QUESTIONS[0 if shown else which], len(shown or ())
        config = self._model.config
        mx.random.seed(0)  # a diffusion model starts from noise
        prompt = mlx_vlm.apply_chat_template(self._processor, config, question, num_images=count)
        return prompt, shown

    def inputs(self, which: int = 0) -> Json:
        prompt, shown = self._asked(which)
        made = utils.prepare_inputs(
            self._processor,
            images=shown,
            prompts=prompt + ANSWER,
            image_token_index=getattr(self._model.config, "image_token_index", None),
        )
        return dict(made)

    def logits(self, which: int = 0) -> Any:
        """For a fixed answer, in one pass. Generation is left for the checks to find fault with."""
        more, model = self.inputs(which), self._model
        ids, pixels = more.pop("input_ids"), more.pop("pixel_values", None)
        mask = more.pop("attention_mask", None)
        if getattr(model.config, "canvas_length", None):  # its text model takes no embeddings
            output = model(ids, pixel_values=pixels, **more)
        else:
            embedded = model.get_input_embeddings(ids, pixels, mask=mask, **more)
            more |= {name: value for name, value in vars(embedded).items() if value is not None}
            kept = cache.make_prompt_cache(model.language_model)
            output = model.language_model(ids, cache=kept, **more)
        rows = output.logits[0, -len(ANSWER.split()) :]
        return np.array(rows.astype(mx.float32), np.float64).clip(_MASKED)

    def answer(self, which: int) -> str:
        asked = (self._model, self._processor, *self._asked(which))
        return str(mlx_vlm.generate(*asked, max_tokens=16, temperature=0.0).text)


def prove(sampler: Sampler, words: set[str], what: str) -> Json:
    """What was measured. `what` is the input that varies. With no `words`, any answer will do."""
    plain, other = sampler.logits(0), sampler.logits(1)
    if not np.isfinite(plain).all():
        raise UnprovedError("its logits are not finite")
    moved = _kl(plain, other)
    if moved < LEAST_KL:
        raise UnprovedError(f"another {what} moves its logits by a KL of only {moved:.1e}")
    if moved < 100 * _kl(plain, sampler.logits(0)):
        raise UnprovedError("the same input gives other logits the second time")
    try:
        answers = [sampler.answer(which) for which in (0, 1)]
    except Exception as error:  # the model is sound in one pass, so the checks will report this
        return {f"{what}_kl": moved, "generate_raised": f"{type(error).__name__}: {error}"}
    said = [answer.split() for answer in answers]
    is_sound = said[0] != said[1] and len({*said[0]}) >= LEAST_WORDS
    if words and not (is_sound and {*said[0], *said[1]} <= words):
        raise UnprovedError(f"what it says of two {what}s is {answers[0]!r} and {answers[1]!r}")
    return {f"{what}_kl": moved, "says": answers[0]}


def _kl(ours: Any, theirs: Any) -> float:
    p, q = (rows - np.logaddexp.reduce(rows, -1, keepdims=True) for rows in (ours, theirs))
    return float((np.exp(p) * (p - q)).sum(-1).mean())
