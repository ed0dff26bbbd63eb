"""NexaSDK through `VLM.from_`, `apply_chat_template` and `generate`, as its examples use it."""

from __future__ import annotations

import importlib
import sys
from contextlib import nullcontext
from typing import Any
from unittest.mock import MagicMock

import mlx.core as mx

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.engines.workers import image_forms, observing, protocol, requests

_SAMPLER = (
    *("temperature", "top_p", "top_k", "seed"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


class Nexa(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        notes = [
            "Driven through VLM.generate, "
            + ("with" if setup["reset"] else "without")
            + " reset()."
        ]
        self._sdk = _import(notes)
        self._model = self._sdk.VLM.from_(name_or_path=setup["weights"], plugin_id="mlx")
        if not mx.metal.is_available():
            backend: Any = sys.modules["nexaai.mlx_backend.vlm.generate"]
            backend.wired_limit = lambda *_: nullcontext()
            notes.append("Its wired_limit, which calls Metal, was left out.")
        self._reset, self._folder = setup["reset"], image_forms.new_folder()
        self.info = {
            "features": ["stream"],
            "sampling": ["max_tokens", "stop", *_SAMPLER],
            "notes": notes,
        }

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        sampling, model = request["sampling"], self._model
        sent = requests.overridden(requests.picked(sampling, _SAMPLER), request)
        if self._reset:
            model.reset()
        with image_forms.offered(request, "path", self._folder) as paths:
            image = ({"type": "image", "path": path} for path in paths).__next__
            messages = requests.turns(request, lambda one: requests.typed(one["parts"], image))
            prompt = model.apply_chat_template(messages)
            config = self._sdk.GenerationConfig(
                max_tokens=sampling["max_tokens"],
                stop_words=list(sampling["stop"]) or None,
                sampler_config=self._sdk.SamplerConfig(**sent),
                image_paths=paths or None,
            )
            mx.random.seed(sampling["seed"])
            if requests.is_streamed(request):
                stream = model.generate_stream(prompt, config)
                fields = observing.read_stream(stream, request["cancel_after"])
                model.cancel_generation()
                for _ in stream:  # until its thread has ended
                    pass
                model.reset_cancel()
            else:
                result = model.generate(prompt, config)
                fields = {"text": getattr(result, "text", result)}
        counts = model.get_profiling_data()
        return {
            "prompt_tokens": counts.prompt_tokens,
            "completion_tokens": counts.generated_tokens,
            "sent": {**sent, "mx.random.seed": sampling["seed"]},
            **fields,
        }


def _import(notes: list[str]) -> Any:
    if (sys.platform, sys.version_info[:2]) != ("darwin", (3, 10)):
        sys.modules["nexaai.binds"] = MagicMock()
        notes.append("Its native bindings, which the MLX backend does not use, were left out.")
    return importlib.import_module("nexaai")
