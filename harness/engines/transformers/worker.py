"""Runs inside transformers' environment, and answers through `generate`."""

from __future__ import annotations

import inspect
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedModel, RepetitionPenaltyLogitsProcessor, TextStreamer

from harness.core.plain import (
    Json,
    PlainGeneration,
    PlainProbe,
    PlainRequest,
    PlainSampling,
    PlainTrace,
)
from harness.core.vendor import vendor_decoder
from harness.engines.transformers import inputs as transformers_inputs
from harness.engines.workers import attributes, modules, observing, protocol, requests

_PREFIX_MODELS = ("paligemma",)  # a prompt attends both ways, so an answer cannot be added to it
_WHEN_SAMPLED = ("temperature", "top_k", "top_p", "min_p")  # passed on under the same names
_TRANSLATED = (
    *("max_tokens", "seed", "logit_bias", "stop"),
    *("repetition_penalty", "penalty_window", "penalize_prompt"),
)


class Worker(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        transformers.logging.disable_progress_bar()
        # By default cuDNN rounds a float32 convolution, such as a patch embedding, to 10 bits.
        torch.backends.cudnn.allow_tf32 = False
        folder, dtype = Path(setup["weights"]), setup["dtype"]
        trust = {"trust_remote_code": setup["trust_remote_code"]}
        self._vendor = setup["vendor_loader"]
        sees = setup.get("sees", True)
        kind = self._vendor or (_loader(folder, trust) if sees else "AutoModelForCausalLM")
        loader = getattr(transformers, kind)
        whole = loader.from_pretrained(
            folder, attn_implementation=setup["attn_implementation"], **trust, **_dtype(dtype)
        )
        # An omni model's other half only turns the answer into speech.
        self.model: PreTrainedModel = getattr(whole, "thinker", whole).to(setup["device"])
        backend = _backend(setup["image_backend"])
        notes: list[str] = []
        self.processor = transformers_inputs.load_processor(
            folder, trust, backend, notes, sees=sees
        )
        config = self.model.config
        transformers_inputs.complete_llava(self.processor, config, notes)
        self.tokenizer, self._takes_frames = self.processor.tokenizer, setup["frames"]
        self.image_id = -1
        if sees:
            self.image_id = transformers_inputs.image_id(
                self.processor, config, is_vendors=bool(self._vendor)
            )
            notes.insert(0, f"Images go through {type(self.processor.image_processor).__name__}.")
        self._decoder = vendor_decoder(self.model) if self._vendor else self.model.get_decoder()
        text = self._decoder.config if self._vendor else config.get_text_config()
        ends = self.model.generation_config.eos_token_id = whole.generation_config.eos_token_id
        self.end_ids = set(ends if isinstance(ends, list) else [ends])
        self.info = {
            "features": ["stream", "logprobs", "force", "watch_state", "modules"],
            "sampling": [*_WHEN_SAMPLED, *_TRANSLATED],
            "shows": ["prompt", "prompt_ids", "image_tokens", "pixels", "features", "logits"],
            "accepts": ["prompt", "prompt_ids", "pixels", "features"],
            "precision": dtype,
            "context": getattr(text, "max_position_embeddings", None),
            "notes": [
                *["The model is the checkpoint's own code."] * bool(self._vendor),
                *notes,
            ],
        }

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        began = time.perf_counter()
        inject, force = probe["inject"], probe["force"]
        changes = probe["watch_state"] and attributes.watch(self.model, probe["restore"], _walk)
        if self._takes_frames:
            prompt, inputs = transformers_inputs.video(
                self.processor, request, inject.get("prompt")
            )
        else:
            prompt = inject.get("prompt") or transformers_inputs.render(self.processor, request)
            inputs = transformers_inputs.prepare(
                self.processor, prompt, request, flat=bool(self._vendor)
            )
        inputs = transformers_inputs.injected(inputs, inject, self.image_id)
        ids = inputs["input_ids"][0].tolist()
        trace: PlainTrace = {
            "prompt": prompt,
            "prompt_ids": ids,
            "image_tokens": ids.count(self.image_id),
        }
        if "pixel_values" in inputs:
            trace["pixels"] = inputs["pixel_values"].float().numpy()
        wants_logits = bool(request["logprobs"]) or "logits" in probe["observe"]
        with (
            torch.inference_mode(),
            self._tapped(ids, inject.get("features"), trace),
            modules.recorded(self.model, probe["modules"]) as record,
        ):
            if force and probe["one_pass"] and self.model.config.model_type not in _PREFIX_MODELS:
                generation, logits = self._score(inputs, force)
            else:
                generation, logits = self._decode(inputs, request, force, wants_logits, began)
        tokens = generation["token_ids"] or []
        if wants_logits:
            trace["logits"] = logits.float().cpu().numpy()
        if request["logprobs"]:
            rows = logits.float().log_softmax(-1).cpu().numpy()
            generation["steps"] = observing.steps(rows, tokens, request["logprobs"], self._spell)
        if changes:
            generation["state_changes"] = changes()
        return {
            "text": self.tokenizer.decode(tokens, skip_special_tokens=True),
            "finish_reason": "stop" if tokens[-1] in self.end_ids else "length",
            "prompt_tokens": len(ids),
            "completion_tokens": len(tokens),
            "trace": trace,
            "modules": record,
            **generation,
        }

    def _decode(
        self,
        inputs: Json,
        request: PlainRequest,
        force: list[int] | None,
        with_logits: bool,
        began: float,
    ) -> tuple[PlainGeneration, Any]:
        length, sampling = inputs["input_ids"].shape[1], request["sampling"]
        if force:
            settings: Json = {"do_sample": False, "max_new_tokens": len(force), "eos_token_id": -1}
            processors, notes = [_forcing(force)], list[str]()
        else:
            settings, processors, notes = _translate(sampling, length)
            torch.manual_seed(sampling["seed"])
        chunks: list[str] = []
        arrivals: list[float] = []
        streamer = TextStreamer(self.tokenizer, skip_prompt=True, skip_special_tokens=True)
        streamer.on_finalized_text = lambda text, stream_end=False: chunks.extend(
            [text] if text else []
        )

        def is_abandoned(ids: Any, scores: Any, **_: Any) -> Any:
            arrivals.append(time.perf_counter())
            enough = request["cancel_after"] and len(chunks) >= request["cancel_after"]
            return torch.tensor([bool(enough)], device=ids.device)

        # An old release refuses the keywords that it does not know.
        needed: Json = {"output_logits": True} if with_logits else {}
        needed |= {"tokenizer": self.tokenizer} if "stop_strings" in settings else {}
        output = self.model.generate(
            **self._placed(inputs),
            **settings,
            **needed,
            use_cache=True,  # some checkpoints turn it off, as they were trained
            num_beams=1,
            logits_processor=processors,
            stopping_criteria=[is_abandoned],
            streamer=streamer if requests.is_streamed(request) else None,
            return_dict_in_generate=True,
        )
        # A vendor's generate may leave the prompt out.
        tokens = output.sequences[0, -len(arrivals) if self._vendor else length :].tolist()
        generation: PlainGeneration = {
            "token_ids": tokens,
            "first_token_seconds": arrivals[0] - began,
            "sent": {} if force else {**settings, "seed": sampling["seed"]},
            "notes": notes,
        }
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        # generate stops after a stop string, and leaves cutting it off to its caller.
        if stops := [text.index(stop) for stop in settings.get("stop_strings", ()) if stop in text]:
            generation |= {"text": text[: min(stops)], "finish_reason": "stop"}
            chunks = _cut(chunks, min(stops))
        elif request["cancel_after"] and len(chunks) >= request["cancel_after"]:
            chunks = chunks[: request["cancel_after"]]
            generation |= {"text": "".join(chunks), "finish_reason": "cancelled"}
        if requests.is_streamed(request):
            generation["chunks"] = chunks
        return generation, torch.cat(output.logits) if with_logits else None

    def _score(self, inputs: Json, force: list[int]) -> tuple[PlainGeneration, Any]:
        ids = [*inputs["input_ids"][0].tolist(), *force[:-1]]
        whole = self._placed(transformers_inputs.with_ids(inputs, ids, self.image_id))
        if not self._vendor or "logits_to_keep" in inspect.signature(self.model.forward).parameters:
            whole["logits_to_keep"] = len(force)
        logits = self.model(**whole, use_cache=False).logits
        return {"token_ids": force}, logits[0, -len(force) :]

    def _spell(self, token: int) -> str:
        return str(self.tokenizer.decode([token]))

    def _placed(self, inputs: Json) -> Json:
        device, dtype = self.model.device, self.model.dtype
        return {
            name: value.to(device, dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    @contextmanager
    def _tapped(self, ids: list[int], features: Any, trace: PlainTrace) -> Iterator[None]:
        """Read or replace the image features where the text model receives them."""
        slots = [index for index, token in enumerate(ids) if token == self.image_id]

        def tap(module: Any, args: Any, keywords: Json) -> None:
            if slots and "features" not in trace and keywords.get("inputs_embeds") is not None:
                embeddings = keywords["inputs_embeds"][0]
                if features is not None:
                    embeddings[slots] = torch.from_numpy(features).to(embeddings)
                trace["features"] = embeddings[slots].float().cpu().numpy()

        with self._decoder.register_forward_pre_hook(tap, with_kwargs=True):
            yield


def _loader(folder: Path, trust: Json) -> str:
    config = transformers.AutoConfig.from_pretrained(folder, **trust)
    omni = "AutoModelForMultimodalLM"
    is_omni = hasattr(config, "thinker_config") and hasattr(transformers, omni)
    return omni if is_omni else "AutoModelForImageTextToText"


def _translate(sampling: PlainSampling, prompt_length: int) -> tuple[Json, list[Any], list[str]]:
    """generate's settings, more logits processors, and notes on what differs from the request."""
    penalty = float(sampling["repetition_penalty"])
    settings: Json = {
        "max_new_tokens": sampling["max_tokens"],
        "do_sample": sampling["temperature"] > 0,
        "repetition_penalty": penalty,
    }
    processors, notes = [], []
    if settings["do_sample"]:
        settings |= requests.picked(sampling, _WHEN_SAMPLED)
    if sampling["logit_bias"]:
        bias = sampling["logit_bias"].items()
        settings["sequence_bias"] = [[[int(token)], float(value)] for token, value in bias]
    if sampling["stop"]:
        settings["stop_strings"] = sampling["stop"]
    if penalty != 1:
        if sampling["penalty_window"]:
            raise protocol.UnsupportedError("transformers' repetition penalty has no window")
        if sampling["penalize_prompt"] is False:
            settings["repetition_penalty"] = 1.0
            processors.append(RepetitionPenaltyLogitsProcessor(penalty, prompt_length))
            notes.append(f"The penalty of {penalty:g} went as a processor that skips the prompt.")
        else:
            notes.append("The penalty looks back over the whole sequence, with the prompt.")
    return settings, processors, notes


def _forcing(tokens: list[int]) -> Any:
    remaining = iter(tokens)

    def force(ids: Any, scores: Any) -> Any:
        forced = torch.full_like(scores, -torch.inf)
        forced[0, next(remaining)] = 0
        return forced

    return force


def _cut(chunks: list[str], length: int) -> list[str]:
    kept = []
    for chunk in chunks:
        if length > 0:
            kept.append(chunk[:length])
        length -= len(chunk)
    return kept


def _walk(model: Any) -> Iterator[tuple[str, attributes.Attribute]]:
    for path, module in model.named_modules():
        for name, value in {**vars(module), **module._parameters, **module._buffers}.items():
            if isinstance(value, torch.Tensor):
                data = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
                found = attributes.Value(f"shape {tuple(value.shape)}", zlib.crc32(data))
            elif not name.startswith("_") and isinstance(value, bool | int | float | str | None):
                found = attributes.Value(repr(value)[:60])
            else:
                continue
            attribute = attributes.Attribute(found, module, name, partial(deepcopy, value))
            yield f"{path}.{name}".lstrip("."), attribute


def _is_before_5() -> bool:
    return int(transformers.__version__.partition(".")[0]) < 5


def _dtype(name: str) -> Json:
    return {"torch_dtype" if _is_before_5() else "dtype": getattr(torch, name)}


def _backend(name: str | None) -> Json:
    if name is None:
        return {}
    return {"use_fast": name != "pil"} if _is_before_5() else {"backend": name}
