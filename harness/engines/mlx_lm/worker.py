"""The `mlx-lm` engine: `load` and `stream_generate`, with its own sampler and penalties."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx.utils import tree_flatten
from mlx_lm import sample_utils

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.engines.workers import modules, observing, protocol, requests

_FILTERS = ("top_p", "top_k", "min_p")
_PENALTIES = ("repetition", "frequency", "presence")


class MlxLm(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        self._model, self._tokenizer = mlx_lm.load(setup["weights"])
        self._extra = setup["generate"]
        self._known = inspect.signature(sample_utils.make_logits_processors).parameters
        penalties = [name for kind in _PENALTIES if (name := f"{kind}_penalty") in self._known]
        bits = [one.bits for _, one in self._model.named_modules() if hasattr(one, "bits")]
        bits += [self._extra["kv_bits"]] if "kv_bits" in self._extra else []
        largest = max((a for _, a in tree_flatten(self._model.parameters())), key=lambda a: a.size)
        usual = ("max_tokens", "temperature", "seed", "logit_bias", "penalty_window")
        self.info = {
            "features": ["stream", "logprobs", "force", "prefill_step", "modules"],
            "sampling": [*usual, *_FILTERS, *penalties],
            "shows": ["prompt", "prompt_ids", "logits"],
            "precision": f"{min(bits)}bit" if bits else str(largest.dtype).rpartition(".")[2],
            "prefill_step": 2048,
        }

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        messages = requests.template_messages(request, "", "")
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        prompt_ids = self._tokenizer.encode(prompt, add_special_tokens=False)
        rows: list[Any] = []
        results: list[Any] = []
        settings = self._settings(request, probe["force"], rows)
        mx.random.seed(request["sampling"]["seed"])

        def pieces() -> Iterator[str]:
            for one in mlx_lm.stream_generate(self._model, self._tokenizer, prompt_ids, **settings):
                results.append(one)
                yield one.text

        with modules.recorded(self._model, probe["modules"]) as record:
            fields = observing.read_stream(pieces(), request["cancel_after"])
        ids = [int(one.token) for one in results]
        if not requests.is_streamed(request):
            fields = {"text": fields["text"]}
        if count := request["logprobs"]:
            logprobs = (np.array(one.logprobs.astype(mx.float32)) for one in results)
            fields["steps"] = observing.steps(logprobs, ids, count, self._tokenizer.decode)
        logits = np.array(mx.concatenate(rows[: len(ids)]).astype(mx.float32))
        return {
            "finish_reason": results[-1].finish_reason,
            "prompt_tokens": len(prompt_ids),
            "completion_tokens": len(ids),
            "token_ids": ids,
            "trace": {"prompt": prompt, "prompt_ids": prompt_ids, "logits": logits},
            "modules": record,
            **fields,
        }

    def _settings(self, request: PlainRequest, force: list[int] | None, rows: list[Any]) -> Json:
        """`rows` gets the logits of each step, before any penalty."""

        def keep(_: Any, logits: Any) -> Any:
            rows.append(logits + 0)  # a penalty writes into its argument
            return logits

        sampling, window = request["sampling"], requests.penalty_window(request["sampling"])
        values = {
            "logit_bias": {int(token): bias for token, bias in sampling["logit_bias"].items()},
            **requests.picked(sampling, (f"{kind}_penalty" for kind in _PENALTIES)),
            **{f"{kind}_context_size": window for kind in _PENALTIES},
        }
        given = {name: value for name, value in values.items() if name in self._known}
        filters = requests.picked(sampling, _FILTERS)
        settings = {
            **self._extra,
            **({"prefill_step_size": step} if (step := request["prefill_step"]) else {}),
            "max_tokens": sampling["max_tokens"],
            "sampler": sample_utils.make_sampler(sampling["temperature"], **filters),
            "logits_processors": [keep, *sample_utils.make_logits_processors(**given)],
        }
        if force is not None:
            forced = iter([*force, force[-1]])  # it works one token ahead
            settings |= {"max_tokens": len(force), "sampler": lambda _: mx.array([next(forced)])}
        return settings
