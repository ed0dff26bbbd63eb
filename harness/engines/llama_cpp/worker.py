"""The `llama-cpp` engine: llama-cpp-python's `create_chat_completion`, from 0.2.64 on."""

from __future__ import annotations

import ctypes
import inspect
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.engines.llama_cpp.prompt import Template, can_be_exact, verbatim_handler
from harness.engines.llama_cpp.watch import Watch, has_native_sampler
from harness.engines.workers import image_forms, observing, protocol, requests

# Room for a prompt a little over two prefill steps of 2,048. Every start clears the whole cache.
CONTEXT = 5120
STEP = 512  # the engine's default n_batch
_SAME_NAME = (
    *("max_tokens", "temperature", "top_k", "top_p", "min_p", "stop"),
    *("frequency_penalty", "presence_penalty"),
)
_TRANSLATED = ("seed", "repetition_penalty", "logit_bias", "penalty_window", "penalize_prompt")
_RANDOM_SEED = 2**32 - 1
_ORDINARY_TOKEN = 70  # all that a bad draft proposes
_M_PERTURB = -6
_PRECISIONS = {"0": "f32", "1": "f16", "7": "q8_0", "15": "q4_k_m", "32": "bfloat16"}
# Every error is a ValueError here, so only its words tell a refusal from a crash.
_REFUSAL = re.compile(r"exceeds? (n_ctx|context window)|Failed to create bitmap")


class LlamaCpp(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        self._exact = setup["exact"]
        self._mmproj = setup["mmproj"]
        self._verbatim: Any = None
        if self._exact:
            if not can_be_exact():
                raise protocol.RefusedError("This release's handlers cannot take an exact prompt")
            handler = self._verbatim = verbatim_handler(self._mmproj)
            driven = "Given the exact prompt, from the model's own chat template."
        else:
            with _zeroed_allocations() if setup["twin"] else nullcontext():
                handler = _stock_handler(setup["chat_handler"], self._mmproj)
            driven = f"Driven through its stock {type(handler).__name__}."
        settings = _constructor_settings(setup["constructor"], logits_all=not self._exact)
        if (
            setup["ways"]["draft"]
            and "draft_model" not in inspect.signature(llama_cpp.Llama).parameters
        ):
            raise protocol.RefusedError("This release takes no draft model.")
        self._llama = llama = llama_cpp.Llama(setup["gguf"], chat_handler=handler, **settings)
        if hasattr(handler, "_init_mtmd_context"):
            handler._init_mtmd_context(llama)  # or a bad mmproj would look like a request's crash
        self._handler, self._settings, self._ways = handler, settings, setup["ways"]
        self._window, self._longest_step = llama.last_n_tokens_size, llama.n_batch
        self._usual_step = min(setup["constructor"].get("n_batch", STEP), llama.n_batch)
        self._template = Template(llama)
        ids = ["prompt_ids"] if self._template.image_id is not None else []
        self.info = {
            "features": ["stream", "logprobs", "force", "prefill_step"],
            "sampling": [*_SAME_NAME, *_TRANSLATED],
            "shows": ["prompt", *ids, "image_tokens", "features", "logits"],
            "accepts": ["prompt"] * can_be_exact() + [*ids, "features"],
            "precision": _precision(llama.metadata.get("general.file_type", ""), settings),
            "prefill_step": self._usual_step,
            "context": min(llama.n_ctx(), llama._model.n_ctx_train()),
            "notes": [driven, f"Llama({', '.join(f'{k}={v!r}' for k, v in settings.items())})"],
        }

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        with image_forms.offered(request, self._ways["images"]) as urls:
            answer = partial(self._generate, request, probe, urls)
            if self._ways["draft"] == "good":
                return answer(answer()["token_ids"])
            if self._ways["draft"]:
                return answer([_ORDINARY_TOKEN])
            return protocol.in_thread(answer) if self._ways["thread"] else answer()

    def _generate(
        self,
        request: PlainRequest,
        probe: PlainProbe,
        urls: list[str],
        to_draft: list[int] | None = None,
    ) -> PlainGeneration:
        llama, template = self._llama, self._template
        sent = self._sampling(request)
        # The constructor's two settings that can differ between requests.
        llama.last_n_tokens_size, llama.n_batch = self._window_for(request), self._step(request)
        prompt = probe["inject"]["prompt"]
        if prompt is None and not self._exact:
            llama.chat_handler = self._handler
            messages = requests.chat_messages(request, map(requests.image_url, urls).__next__)
        else:
            self._verbatim = self._verbatim or verbatim_handler(self._mmproj)
            llama.chat_handler = self._verbatim
            messages = template.verbatim_messages(prompt or template.render(request), request)

        forced = probe["force"] is not None
        # The engine reports log-probabilities only if it keeps the logits of every position.
        own_steps = bool(request["logprobs"]) and (forced or not self._settings["logits_all"])
        if request["logprobs"] and not own_steps:
            sent.update(logprobs=True, top_logprobs=request["logprobs"])
        watch = Watch(llama, probe, template.marker, template.image_id, own_steps)

        def draft(_: Any) -> Any:
            return np.array(requests.drafted(to_draft or [], len(watch.token_ids), 3), np.intc)

        llama.draft_model = draft if to_draft else None
        try:
            with watch.attached():
                if requests.is_streamed(request):
                    reply = llama.create_chat_completion(messages, stream=True, **sent)
                    fields = _streamed(reply, request["cancel_after"])
                else:
                    fields = _whole(llama.create_chat_completion(messages, **sent))
        except ValueError as error:
            if _REFUSAL.search(str(error)):
                raise protocol.RefusedError(str(error)) from error
            raise
        if forced:
            fields = {"text": self._spell(*watch.token_ids), "finish_reason": "length"}
            fields["completion_tokens"] = len(watch.token_ids)
        if own_steps:
            rows = [row - np.logaddexp.reduce(row.astype(np.float64)) for row in watch.logits]
            count = request["logprobs"]
            fields["steps"] = observing.steps(rows, watch.token_ids, count, self._spell)
        sent.update(last_n_tokens_size=llama.last_n_tokens_size)
        return {
            **fields,
            "prompt_tokens": watch.prompt_tokens,
            "token_ids": watch.token_ids,
            "sent": sent,
            "trace": watch.trace(),
        }

    def _sampling(self, request: PlainRequest) -> Json:
        sampling = request["sampling"]
        counts_prompt = not has_native_sampler(self._llama)
        if requests.is_penalised(sampling) and sampling["penalize_prompt"] == (not counts_prompt):
            raise protocol.UnsupportedError(
                f"The engine's penalties {'always' if counts_prompt else 'never'} count the prompt"
            )
        if any(not 0 <= int(token) < self._llama.n_vocab() for token in sampling["logit_bias"]):
            raise protocol.RefusedError("logit_bias names a token outside the vocabulary")
        sent = {
            **requests.picked(sampling, _SAME_NAME),
            "typical_p": 1.0,
            "seed": sampling["seed"] % _RANDOM_SEED,
            "repeat_penalty": sampling["repetition_penalty"],
            "logit_bias": sampling["logit_bias"] or None,
        }
        return requests.overridden(sent, request, {"repetition_penalty": "repeat_penalty"})

    def _window_for(self, request: PlainRequest) -> int:
        window = request["sampling"]["penalty_window"]
        # To llama.cpp 0 is "off", not "everything".
        return int(self._window if window is None else window or self._llama.n_ctx())

    def _step(self, request: PlainRequest) -> int:
        step = int(min(request["prefill_step"] or self._usual_step, self._llama.n_ctx()))
        if step > self._longest_step:
            raise protocol.UnsupportedError(
                f"A prefill step of {step} is over the engine's n_batch of {self._longest_step}"
            )
        return step

    def _spell(self, *tokens: int) -> str:
        return str(self._llama.detokenize(list(tokens)).decode(errors="ignore"))


def _stock_handler(name: str | None, mmproj: str) -> Any:
    handlers = {
        known: handler
        for known, handler in vars(llama_cpp.llama_chat_format).items()
        if known.endswith("ChatHandler")
    }
    name = name or ("MTMDChatHandler" if "MTMDChatHandler" in handlers else "Llava15ChatHandler")
    if name not in handlers:
        raise protocol.RefusedError(
            f"This release has no chat handler {name!r}. Choose from {', '.join(handlers)}."
        )
    here = Path.cwd()
    # Releases before 0.3 open a llama.log in the current folder when they load the projector.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            return handlers[name](clip_model_path=str(here / mmproj))
        finally:
            os.chdir(here)


@contextmanager
def _zeroed_allocations() -> Iterator[None]:
    """A real model's buffers are large, so they start as new pages of zeros. A twin's come from
    the heap, where an engine that forgets to clear one would have no right first answer."""
    configure = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    configure(_M_PERTURB, 0xFF)  # glibc then fills what it allocates with the complement
    try:
        yield
    finally:
        configure(_M_PERTURB, 0)


def _constructor_settings(options: Json, *, logits_all: bool) -> Json:
    # The constructor swallows names that it does not know.
    known = inspect.signature(llama_cpp.Llama).parameters
    for name in options.keys() - known.keys():
        raise protocol.RefusedError(f"This release has no option {name!r}. Remove it.")
    asked = os.environ.get("OMP_NUM_THREADS", "")  # the harness sets it; None is the engine's own
    threads = int(asked) or None if asked.isdecimal() else None
    # Room for a request's own prefill step. Other requests go in the engine's usual one.
    sizes = {"n_ctx": CONTEXT, "n_batch": CONTEXT}
    return {
        **sizes,
        "n_threads": threads,
        "n_threads_batch": threads,
        "logits_all": logits_all,
    } | options


def _precision(file_type: str, settings: Json) -> str | None:
    """That of the weights, or of the KV cache where that is the coarser."""
    stored = {
        str(number): name.rpartition("MOSTLY_")[2].lower()
        for name, number in vars(llama_cpp).items()
        if name.startswith("LLAMA_FTYPE_MOSTLY_")
    }
    weights = _PRECISIONS.get(file_type) or stored.get(file_type)
    cache = {settings.get(name, llama_cpp.GGML_TYPE_F16) for name in ("type_k", "type_v")}
    if cache - {llama_cpp.GGML_TYPE_F32, llama_cpp.GGML_TYPE_F16, llama_cpp.GGML_TYPE_Q8_0}:
        return "q4_0"
    if llama_cpp.GGML_TYPE_Q8_0 in cache and weights in ("f32", "f16", "bfloat16"):
        return "q8_0"
    return "f16" if weights == "f32" and llama_cpp.GGML_TYPE_F16 in cache else weights


def _whole(reply: Json) -> PlainGeneration:
    choice = reply["choices"][0]
    return {
        "text": choice["message"]["content"],
        "finish_reason": choice["finish_reason"],
        "completion_tokens": reply["usage"]["completion_tokens"],
        "steps": _reported_steps(choice) or None,
    }


def _streamed(reply: Any, cancel_after: int | None) -> PlainGeneration:
    fields: PlainGeneration = {}

    def pieces() -> Iterator[str]:
        for chunk in reply:
            choice = chunk["choices"][0]
            fields["finish_reason"] = choice["finish_reason"]
            if steps := _reported_steps(choice):
                fields["steps"] = [*(fields.get("steps") or ()), *steps]
            yield choice["delta"].get("content") or ""

    read = observing.read_stream(pieces(), cancel_after)
    reply.close()
    return {**fields, **read}


def _reported_steps(choice: Json) -> list[Json]:
    logprobs = choice.get("logprobs") or {}
    entries = [
        (e["token"], e["logprob"], {top["token"]: top["logprob"] for top in e["top_logprobs"]})
        for e in logprobs.get("content") or []
    ]
    # Older releases answer a chat in the layout of a text completion.
    for index, token in enumerate(logprobs.get("tokens", [])):
        entries.append((token, logprobs["token_logprobs"][index], logprobs["top_logprobs"][index]))
    return [
        {
            "chosen": {"text": token, "logprob": float(logprob)},
            "top": [
                {"text": text, "logprob": float(top[text])}
                for text in sorted(top, key=top.__getitem__, reverse=True)
            ],
        }
        for token, logprob, top in entries
    ]
