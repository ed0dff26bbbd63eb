"""Watches one mlx-vlm request from around its `generate_step`, and carries out a probe."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import mlx.core as mx
import mlx_vlm
import numpy as np

from harness.core.plain import PlainProbe, PlainTrace
from harness.engines.workers import observing, protocol, requests

# The module in which `stream_generate` looks up `generate_step`. It has moved between releases.
GENERATION = sys.modules[mlx_vlm.stream_generate.__module__]
# These divide image features by the root of their width, for the text model to multiply back.
_SCALED_LATER = ("gemma3", "paligemma")


def as_numpy(array: Any) -> Any:
    return np.array(array.astype(mx.float32))


class Watch:
    def __init__(self, model: Any, stops: Any, probe: PlainProbe, keep_logprobs: bool) -> None:
        self.token_ids: list[int] = []
        self.logprobs: list[Any] = []
        self.seen: PlainTrace = {}
        self._model, self._stops, self._probe = model, stops, probe
        self._keep_logprobs = keep_logprobs
        self._logits: list[Any] = []
        self._own_images = 0
        config = getattr(model.config, "thinker_config", model.config)
        named = (getattr(config, f"image_token_{name}", None) for name in ("id", "index"))
        self.image_ids = [token for token in named if token is not None and token >= 0]
        # Whether the request needs the prompt computed from its start.
        self.looks_inside = (
            bool(probe["observe"]) or probe["force"] is not None or requests.injects(probe)
        )

    def attached(self) -> AbstractContextManager[None]:
        wrappers: list[observing.Wrapping] = [(GENERATION, "generate_step", self._generate_step)]
        if self.looks_inside:
            # On the classes, because a module would keep an attribute among its weights.
            wrappers.append((type(self._model.language_model), "__call__", self._language_model))
            if hasattr(self._model, "get_input_embeddings"):
                wrappers.append((type(self._model), "get_input_embeddings", self._embeddings))
        return observing.wrapped(*wrappers)

    def trace(self) -> PlainTrace:
        # The engine computes one step ahead of the last that it hands over.
        if rows := self._logits[: len(self.token_ids)]:
            width = min(map(len, rows))  # a model that points adds an image's places as tokens
            self.seen["logits"] = np.stack([row[:width] for row in rows])
        return self.seen

    def _generate_step(
        self, original: Any, ids: Any, model: Any, pixels: Any, mask: Any, **settings: Any
    ) -> Iterator[tuple[int, Any]]:
        inject, force = self._probe["inject"], self._probe["force"]
        self._own_images = int(self._is_image(ids).sum())
        if inject["prompt_ids"] is not None:
            ids = mx.array([inject["prompt_ids"]])
            mask = mask if mask is None else mx.ones(ids.shape, mask.dtype)
        if inject["pixels"] is not None:
            if pixels is None or tuple(pixels.shape) != inject["pixels"].shape:
                settings.pop("pixel_attention_mask", None)
            pixels = mx.array(inject["pixels"])
        if self.looks_inside:
            self.seen["prompt_ids"] = ids.flatten().tolist()
            self.seen["image_tokens"] = int(self._is_image(ids).sum())
            self.seen["pixels"] = as_numpy(pixels) if isinstance(pixels, mx.array) else None
        for token, logprobs in original(ids, model, pixels, mask, **settings):
            self.token_ids.append(int(token))
            if self._keep_logprobs:
                self.logprobs.append(as_numpy(logprobs).reshape(-1))
            # A stop token in the middle of a forced answer is decoded, and must not end it.
            if force is None or len(self.token_ids) == len(force) or not self._stops(token):
                yield token, logprobs

    def _language_model(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        output = original(*args, **kwargs)
        if "n_to_process" in kwargs:  # a chunk of the prompt, from which nothing is sampled
            return output
        force, step = self._probe["force"] or (), len(self._logits)
        self._logits.append(as_numpy(output.logits[0, -1]))
        if step < len(force):
            chosen = mx.arange(output.logits.shape[-1]) == force[step]
            output.logits = mx.where(chosen, 0.0, -1e9)[None, None]
        return output

    def _embeddings(
        self, original: Any, model: Any, ids: Any, pixels: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_image, given = self._is_image(ids), self._probe["inject"]["features"]
        if given is not None and len(given) != is_image.sum():
            raise protocol.RefusedError(
                f"{len(given)} image features for {is_image.sum()} image positions"
            )
        if given is not None and len(given) != self._own_images:
            pixels = None
        result = original(model, ids, pixels, *args, **kwargs)
        if given is not None and _rows(result).shape[1] != len(is_image):
            result = original(model, ids, None, *args, **kwargs)
        rows = _rows(result)
        scale = rows.shape[-1] ** 0.5 if model.config.model_type in _SCALED_LATER else 1
        if given is not None:
            given = given / scale
            rows[0, mx.array(np.flatnonzero(is_image))] = mx.array(given).astype(rows.dtype)
        if is_image.any():
            self._see_features(as_numpy(rows[0]) * scale, is_image)
        return result

    def _see_features(self, rows: Any, is_image: Any) -> None:
        extra = len(rows) - len(is_image)
        positions = np.flatnonzero(is_image)
        self.seen["image_tokens"] = len(positions) + extra
        # Some models insert their features, however many, in place of the placeholders.
        if not extra:
            self.seen["features"] = rows[is_image]
        elif positions[-1] - positions[0] + 1 == len(positions):
            self.seen["features"] = rows[positions[0] : positions[-1] + 1 + extra]

    def _is_image(self, ids: Any) -> Any:
        return np.isin(np.array(ids).reshape(-1), self.image_ids)


def _rows(embeddings: Any) -> Any:
    """[1, positions, width], from any of the forms that `get_input_embeddings` has returned."""
    first = embeddings[0] if isinstance(embeddings, tuple) else embeddings
    return getattr(first, "inputs_embeds", first)
