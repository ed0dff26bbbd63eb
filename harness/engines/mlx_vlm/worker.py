"""The `mlx-vlm` engine: `load`, `apply_chat_template` and `generate`, from 0.3.2 on."""

from __future__ import annotations

import importlib.util
import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import mlx.core as mx
import mlx_vlm
from mlx.utils import tree_flatten

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.engines.mlx_vlm import ways
from harness.engines.mlx_vlm.watch import GENERATION, Watch
from harness.engines.workers import attributes, image_forms, modules, observing, protocol, requests

# The caches that a caller has to ask for: by option, the keyword and where its class is.
_CACHES = {
    "prompt_cache": ("prompt_cache_state", "mlx_vlm.generate", "PromptCacheState"),
    "prefix_cache": ("apc_manager", "mlx_vlm.apc", "APCManager"),
    "vision_cache": ("vision_cache", "mlx_vlm.vision_cache", "VisionFeatureCache"),
}
_MARKER = "<image>"
_ALWAYS = ("max_tokens", "temperature", "top_p", "seed", "penalty_window", "penalize_prompt")
_IN_SOME_RELEASES = (
    *("top_k", "min_p", "logit_bias", "stop"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
)


class MlxVlm(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        self._model, self._processor = _load(setup["weights"], setup["trust_remote_code"])
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        self._exact = setup["exact"]
        # Unknown keywords are swallowed, so only the signature says what a release can do.
        self._known = inspect.signature(GENERATION.generate_step).parameters
        self._extra = setup["generate"]
        for name in self._extra.keys() - self._known.keys():
            raise protocol.RefusedError(f"This release has no option {name!r}. Remove it.")
        self._caches = {} if self._exact else _make_caches(setup["caches"])
        for name in setup["required_caches"]:
            if _CACHES[name][0] not in self._caches:
                raise protocol.RefusedError(f"This release has no such cache as {name}.")
        self._folder, self._call, self._form = (
            image_forms.new_folder(),
            setup["call"],
            setup["images"],
        )
        if self._call == "batch" and not hasattr(mlx_vlm, "batch_generate"):
            raise protocol.RefusedError("This release has no batch_generate.")
        self._draft = None
        if "draft" in setup:
            if "draft_model" not in self._known:
                raise protocol.RefusedError("This release takes no draft model.")
            self._draft = ways.Draft(setup["draft"], self._model, good=setup["good_draft"])
        step = self._known.get("prefill_step_size")
        text_config = getattr(self._model.config, "text_config", None) or self._model.config
        self.info = {
            "features": ["stream", "logprobs", "force", "watch_state", "modules"]
            + ["prefill_step"] * bool(step)
            + ["overlap"] * (self._call == "batch"),
            "sampling": [*_ALWAYS, *(name for name in _IN_SOME_RELEASES if name in self._known)],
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
        if getattr(GENERATION, "is_diffusion_model", lambda _: False)(self._model):
            # It never enters `generate_step`, around which all else is watched.
            self.info |= {"features": ["stream", "watch_state"], "shows": [], "accepts": []}

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        if self._call == "thread":
            return protocol.in_thread(lambda: self._generate(request, probe, {}))
        if self._call == "batch":
            return {"text": self._batch([request])[0]}
        if draft := self._draft:
            plain = self._generate(request, probe, {})["token_ids"] if draft.good else None
            return self._generate(request, probe, draft.settings, plain)
        return self._generate(request, probe, {})

    def many(self, op: str, requests: list[PlainRequest]) -> list[Json]:
        return [{"generation": {"text": text}} for text in self._batch(requests)]

    def _batch(self, members: list[PlainRequest]) -> list[str]:
        with _refusals():
            return ways.batch(self._model, self._processor, members, self._caches)

    def _generate(
        self,
        request: PlainRequest,
        probe: PlainProbe,
        more: Json,
        to_draft: list[int] | None = None,
    ) -> PlainGeneration:
        changes = probe["watch_state"] and attributes.watch(self._model, probe["restore"])
        sent = self._sampling(request, probe["force"])
        stops = self._tokenizer.stopping_criteria
        watch = Watch(self._model, stops, probe, bool(request["logprobs"]))
        with ExitStack() as stack, watch.attached(), _refusals():
            if self._form in ("frames", "video", "video-and-image", "sound"):
                given = (self._model, self._processor, request)
                way = (
                    ways.sound(*given) if self._form == "sound" else ways.video(*given, self._form)
                )
                prompt, paths, clip = stack.enter_context(way)
                more = more | clip
            else:
                paths = stack.enter_context(image_forms.offered(request, self._form, self._folder))
                prompt = self._prompt(request, paths)
            if self._draft and to_draft:
                stack.enter_context(self._draft.knowing(to_draft, watch.token_ids))
            hits = stack.enter_context(ways.counted_hits(self._caches.get("vision_cache")))
            if watch.looks_inside and isinstance(prompt, str):
                # Some of its templates write <image> for a token that the model spells otherwise.
                spelled = self._tokenizer.decode(watch.image_ids[:1]) or _MARKER
                spelled = _MARKER if spelled in prompt or _MARKER not in prompt else spelled
                prompt = (probe["inject"]["prompt"] or prompt).replace(spelled, _MARKER)
                watch.seen["prompt"] = prompt.replace(_MARKER, spelled)
            caches = {} if watch.looks_inside or self._draft else self._caches
            mx.random.seed(request["sampling"]["seed"])
            with modules.recorded(self._model, probe["modules"]) as record:
                fields, last = self._answer(request, prompt, paths, {**sent, **caches, **more})
        ids = watch.token_ids
        if request["logprobs"]:
            count, spell = request["logprobs"], lambda token: self._tokenizer.decode([token])
            fields["steps"] = observing.steps(watch.logprobs, ids, count, spell)
            fields["notes"] = ["Log-probabilities are those after the bias and the penalties."]
        if changes:
            fields["state_changes"] = changes()
        stopped = "stop" if ids and stops(ids[-1]) else "length"
        return {
            "finish_reason": getattr(last, "finish_reason", None) or stopped,
            "prompt_tokens": len(watch.seen.get("prompt_ids") or ()) or last.prompt_tokens,
            "completion_tokens": len(ids) if probe["force"] else last.generation_tokens,
            "cached_tokens": getattr(last, "cached_tokens", None),
            "cached_images": sum(hits) if hits and len(self._caches["vision_cache"]) else None,
            "token_ids": ids or None,
            "sent": {**sent, "mx.random.seed": request["sampling"]["seed"]},
            "trace": watch.trace(),
            "modules": record,
            **fields,
        }

    def _answer(
        self, request: PlainRequest, prompt: Any, paths: list[str], settings: Json
    ) -> tuple[PlainGeneration, Any]:
        """A generation's text, and the engine's last result."""
        arguments = (self._model, self._processor, prompt, paths or None)
        if not requests.is_streamed(request):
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

    def _sampling(self, request: PlainRequest, force: list[int] | None) -> Json:
        sent = dict(self._extra)
        if request["prefill_step"]:
            sent["prefill_step_size"] = request["prefill_step"]
        if force is not None:
            return {**sent, "max_tokens": len(force), "temperature": 0.0}
        sampling = request["sampling"]
        if requests.is_penalised(sampling) and sampling["penalize_prompt"] is False:
            raise protocol.UnsupportedError("The engine's penalties always count the prompt")
        window = requests.penalty_window(sampling)
        values = {
            **requests.picked(sampling, (*_ALWAYS, *_IN_SOME_RELEASES)),
            "logit_bias": {int(k): bias for k, bias in sampling["logit_bias"].items()} or None,
            **{f"{kind}_context_size": window for kind in ("repetition", "frequency", "presence")},
        }
        sent |= {name: value for name, value in values.items() if name in self._known}
        return requests.overridden(sent, request)

    def _prompt(self, request: PlainRequest, paths: list[str]) -> Any:
        images = ({"type": "image", "image": path} for path in paths)
        messages = requests.chat_messages(request, images.__next__)
        if self._exact:
            has_template = getattr(self._processor, "chat_template", None)
            if self._processor is self._tokenizer and not paths:
                messages = requests.template_messages(request, str(has_template), _MARKER)
            return (self._processor if has_template else self._tokenizer).apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        conversation: Any = messages
        first = request["messages"][0]
        texts = first["parts"][len(paths) :]
        if len(messages) == 1 and first["role"] == "user" and [*map(type, texts)] == [str]:
            conversation = texts[0]  # the documented call: images, and then one text
        elif not hasattr(mlx_vlm.prompt_utils, "extract_text_from_content"):
            conversation = requests.turns(  # the release takes no typed parts
                request, lambda one: " ".join(p for p in one["parts"] if isinstance(p, str))
            )
        return mlx_vlm.apply_chat_template(
            self._processor, self._model.config, conversation, num_images=len(paths)
        )


def _load(folder: str, trust_remote_code: bool) -> Any:
    try:
        with _refusals():
            return mlx_vlm.load(folder, trust_remote_code=trust_remote_code)
    except ValueError as error:
        # It says the same of an architecture that it has, if that one's imports are broken.
        named = re.search(r"Model type ([\w-]+) not supported", str(error))
        if named and not importlib.util.find_spec(f"mlx_vlm.models.{named[1]}"):
            raise protocol.UnsupportedError(error) from None
        raise


@contextmanager
def _refusals() -> Iterator[None]:
    """Every error is a ValueError here, so only its words tell a refusal from a crash."""
    try:
        yield
    except ValueError as error:
        if "Failed to load image" in str(error):
            raise protocol.RefusedError(str(error)) from error
        if re.search("does not support multi-image|batching is not supported", str(error)):
            raise protocol.UnsupportedError(str(error)) from error
        raise
    except RuntimeError as error:
        if "No Metal back-end" in str(error):
            raise protocol.UnsupportedError(f"This needs Apple silicon: {error}") from error
        raise


def _make_caches(wanted: list[str]) -> Json:
    # It takes them out of **kwargs by name. Reading its source would take longer than a load.
    code = inspect.unwrap(mlx_vlm.stream_generate).__code__
    return {
        keyword: getattr(importlib.import_module(module), name)()
        for keyword, module, name in (_CACHES[option] for option in wanted)
        if keyword in (*code.co_consts, *code.co_varnames)
    }


def _precision(model: Any, kv_bits: float | None) -> str:
    bits = [module.bits for _, module in model.named_modules() if hasattr(module, "bits")]
    if bits or kv_bits:
        return f"{min(filter(None, [*bits, kv_bits])):g}bit"
    largest = max((array for _, array in tree_flatten(model.parameters())), key=lambda a: a.size)
    return str(largest.dtype).rpartition(".")[2]
