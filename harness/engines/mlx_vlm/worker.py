"""The `mlx-vlm` engine: `load`, `apply_chat_template` and `generate`, from 0.3.2 on."""

from __future__ import annotations

import importlib
import inspect
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_vlm
from mlx.utils import tree_flatten

from harness.engines.mlx_vlm import watch as mlx_vlm_watch
from harness.engines.workers import attributes, observing, protocol

Json = dict[str, Any]

# The caches that a caller has to ask for: by option, the keyword and where its class is.
_CACHES = {
    "prompt_cache": ("prompt_cache_state", "mlx_vlm.generate", "PromptCacheState"),
    "prefix_cache": ("apc_manager", "mlx_vlm.apc", "APCManager"),
    "vision_cache": ("vision_cache", "mlx_vlm.vision_cache", "VisionFeatureCache"),
}
_MARKER = "<image>"
_NEUTRAL: Json = {
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "logit_bias": {},
    "stop": [],
}


class MlxVlm(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        trust = setup["card"]["trust_remote_code"]
        self._model, self._processor = mlx_vlm.load(setup["folder"], trust_remote_code=trust)
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        self._exact = setup["role"] == "reference"
        # Unknown keywords are swallowed, so only the signature says what a release can do.
        self._known = inspect.signature(mlx_vlm_watch.GENERATION.generate_step).parameters
        self._extra = setup["generate"]
        for name in self._extra.keys() - self._known.keys():
            raise protocol.RefusedError(f"This release has no option {name!r}. Remove it.")
        self._caches = {} if self._exact else _make_caches(setup["caches"])
        self._folder = Path(tempfile.mkdtemp(prefix="vlm-harness-images-"))
        self._folder.rmdir()  # it exists only during a request, as this process ends by a kill
        step = self._known.get("prefill_step_size")
        text_config = getattr(self._model.config, "text_config", None)
        self.info = {
            "features": ["stream", "logprobs", "force", "watch_state"]
            + ["prefill_step"] * bool(step),
            "shows": ["prompt", "prompt_ids", "image_tokens", "pixels", "features", "logits"],
            "accepts": ["prompt", "prompt_ids", "pixels", "features"],
            "precision": _precision(self._model, self._extra.get("kv_bits")),
            "prefill_step": self._extra.get("prefill_step_size", step.default if step else None),
            "context": getattr(text_config, "max_position_embeddings", None),
            "notes": [
                "Given the exact prompt, from the processor's chat template."
                if self._exact
                else "Driven through its own apply_chat_template, with images as files.",
                f"Caches passed to it: {', '.join(self._caches) or 'none'}.",
            ],
        }

    def generate(self, request: Json, probe: Json) -> Json:
        before = attributes.snapshot(self._model) if probe["watch_state"] else None
        sent = self._sampling(request, probe["force"])
        stops = self._tokenizer.stopping_criteria
        watch = mlx_vlm_watch.Watch(self._model, stops, probe, bool(request["logprobs"]))
        with self._files(request) as paths, watch.attached(), _refusals():
            prompt = self._prompt(request, paths)
            if watch.looks_inside and isinstance(prompt, str):
                # Some of its templates write <image> for a token that the model spells otherwise.
                spelled = self._tokenizer.decode(watch.image_ids[:1]) or _MARKER
                spelled = _MARKER if spelled in prompt or _MARKER not in prompt else spelled
                prompt = (probe["inject"]["prompt"] or prompt).replace(spelled, _MARKER)
                watch.seen["prompt"] = prompt.replace(_MARKER, spelled)
            caches = {} if watch.looks_inside else self._caches
            mx.random.seed(request["sampling"]["seed"])
            fields, last = self._answer(request, prompt, paths, {**sent, **caches})
        ids = watch.token_ids
        if request["logprobs"]:
            count, spell = request["logprobs"], lambda token: self._tokenizer.decode([token])
            fields["steps"] = [
                observing.step(row, ids[index], count, spell)
                for index, row in enumerate(watch.logprobs)
            ]
            fields["notes"] = ["Log-probabilities are those after the bias and the penalties."]
        if before is not None:
            fields["state_changes"] = attributes.changes(before, attributes.snapshot(self._model))
        stopped = "stop" if ids and stops(ids[-1]) else "length"
        return {
            "finish_reason": getattr(last, "finish_reason", None) or stopped,
            "prompt_tokens": len(watch.seen.get("prompt_ids", ())) or last.prompt_tokens,
            "completion_tokens": len(ids) if probe["force"] else last.generation_tokens,
            "cached_tokens": getattr(last, "cached_tokens", None),
            "token_ids": ids,
            "sent": {**sent, "mx.random.seed": request["sampling"]["seed"]},
            "trace": watch.trace(),
            **fields,
        }

    def _answer(
        self, request: Json, prompt: Any, paths: list[str], settings: Json
    ) -> tuple[Json, Any]:
        """A generation's text, and the engine's last result."""
        arguments = (self._model, self._processor, prompt, paths or None)
        if not (request["stream"] or request["cancel_after"]):
            result = mlx_vlm.generate(*arguments, **settings)
            return {"text": result.text}, result
        stream, last = mlx_vlm.stream_generate(*arguments, **settings), None

        def pieces() -> Iterator[str]:
            nonlocal last
            for last in stream:
                yield last.text

        fields = observing.read_stream(pieces(), request["cancel_after"])
        stream.close()
        return fields, last

    def _sampling(self, request: Json, force: list[int] | None) -> Json:
        sent = dict(self._extra)
        if request["prefill_step"]:
            sent["prefill_step_size"] = request["prefill_step"]
        if force is not None:
            return {**sent, "max_tokens": len(force), "temperature": 0.0}
        sampling = request["sampling"]
        for name, neutral in _NEUTRAL.items():
            if name not in self._known and sampling[name] != neutral:
                raise protocol.UnsupportedError(f"The engine's Python API has no {name}")
        if observing.is_penalised(sampling) and sampling["penalize_prompt"] is False:
            raise protocol.UnsupportedError("The engine's penalties always count the prompt")
        window = sampling["penalty_window"]
        window = observing.DEFAULT_PENALTY_WINDOW if window is None else window
        values = {
            **sampling,
            "logit_bias": {int(k): bias for k, bias in sampling["logit_bias"].items()} or None,
            **{f"{kind}_context_size": window for kind in ("repetition", "frequency", "presence")},
        }
        return {**sent, **{name: value for name, value in values.items() if name in self._known}}

    def _prompt(self, request: Json, paths: list[str]) -> Any:
        remaining = iter(paths)
        messages = observing.chat_messages(
            request, lambda _: {"type": "image", "image": next(remaining)}
        )
        if self._exact:
            return self._processor.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        conversation: Any = messages
        first = request["messages"][0]
        texts = first["parts"][len(paths) :]
        if len(messages) == 1 and first["role"] == "user" and [*map(type, texts)] == [str]:
            conversation = texts[0]  # the documented call: images, and then one text
        elif not hasattr(mlx_vlm.prompt_utils, "extract_text_from_content"):
            conversation = [  # the release takes no typed parts
                {**m, "content": " ".join(part for part in m["parts"] if isinstance(part, str))}
                for m in request["messages"]
            ]
        return mlx_vlm.apply_chat_template(
            self._processor, self._model.config, conversation, num_images=len(paths)
        )

    @contextmanager
    def _files(self, request: Json) -> Iterator[list[str]]:
        """Every request writes to the same folder, so that a name can come to hold a new image."""
        self._folder.mkdir(mode=0o700)
        try:
            paths = []
            for index, image in enumerate(observing.images_of(request)):
                name = Path(image["name"].replace("\0", "")).name.lstrip(".")[-60:] or "image"
                path = self._folder / name
                while path.exists():
                    path = path.with_name(f"{index}-{path.name}")
                path.write_bytes(image["data"])
                paths.append(str(path))
            yield paths
        finally:
            shutil.rmtree(self._folder)


@contextmanager
def _refusals() -> Iterator[None]:
    """Every error is a ValueError here, so only its words tell a refusal from a crash."""
    try:
        yield
    except ValueError as error:
        if "Failed to load image" in str(error):
            raise protocol.RefusedError(str(error)) from error
        if "does not support multi-image" in str(error):
            raise protocol.UnsupportedError(str(error)) from error
        raise


def _make_caches(wanted: list[str]) -> Json:
    source = inspect.getsource(mlx_vlm.stream_generate)
    return {
        keyword: getattr(importlib.import_module(module), name)()
        for keyword, module, name in (_CACHES[option] for option in wanted)
        if keyword in source
    }


def _precision(model: Any, kv_bits: float | None) -> str:
    bits = [module.bits for _, module in model.named_modules() if hasattr(module, "bits")]
    if bits or kv_bits:
        return f"{min(filter(None, [*bits, kv_bits])):g}bit"
    largest = max((array for _, array in tree_flatten(model.parameters())), key=lambda a: a.size)
    return str(largest.dtype).rpartition(".")[2]
