"""An OpenAI chat body as a request: strictly for the server, leniently for a pasted report."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from harness.cases.chat_messages import ImageAccess, read_messages
from harness.cases.routes import as_chat
from harness.core.errors import UsageError, nearest
from harness.core.request import Request, Sampling
from harness.core.routes import ROUTES

DEFAULT_MAX_TOKENS = 1024
MAX_TOP_LOGPROBS = 20

_OTHER_NAMES = {
    **{theirs: ours for route in ROUTES.values() for ours, theirs in route.names.items()},
    "max_completion_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "num_predict": "max_tokens",
    "repeat_penalty": "repetition_penalty",
    "repetition_context_size": "penalty_window",
    "repeat_last_n": "penalty_window",
    "prefill_step_size": "prefill_step",
}
_REQUEST_FIELDS = ("stream", "logprobs", "top_logprobs", "prefill_step", "longest_edge")
# Fields that cannot change an answer.
_BOOKKEEPING = (
    *("model", "messages", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("stream_options", "prompt_cache_key", "cache_prompt", "keep_alive", "parallel_tool_calls"),
)
# Fields that are not implemented, with the values at which they do nothing.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "typical_p": (1,),
    "tfs_z": (1,),
    "length_penalty": (1,),
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "dynatemp_range": (0,),
    "top_n_sigma": (0, -1),
    "no_repeat_ngram_size": (0,),
    "min_tokens": (0,),
    "ignore_eos": (False,),
    "echo": (False,),
    "grammar": ("",),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
}


def parse_body(body: object, *, allow_urls: bool = False, allow_files: bool = False) -> Request:
    """Refuse any field that would be ignored. What is left out is greedy, with penalties off."""
    access = ImageAccess(urls=allow_urls, folder=Path() if allow_files else None)
    return _Reader(lenient=False).request(body, access)


def parse_pasted(
    body: object, *, folder: Path = Path(), url: str = ""
) -> tuple[Request, tuple[str, ...]]:
    """A body meant for any engine or route, and a note for each field that had to be dropped.

    Image paths are relative to `folder`. A line of a batch file gives the body inside it.
    """
    if isinstance(body, dict) and "messages" not in body:
        body = body.get("body", body.get("params", body))
    body = as_chat(body, url) if isinstance(body, dict) else body
    reader = _Reader(lenient=True)
    request = reader.request(body, ImageAccess(urls=True, folder=folder))
    return request, tuple(reader.notes)


def wants_usage(body: dict[str, Any]) -> bool:
    """Whether a stream should end with a usage chunk."""
    options = body.get("stream_options") or {}
    if not isinstance(options, dict):
        raise UsageError(f"stream_options = {options!r:.80}: it must be an object.")
    return bool(_typed("stream_options.include_usage", options.get("include_usage") or False, bool))


@dataclass
class _Reader:
    lenient: bool
    notes: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    given_as: dict[str, str] = field(default_factory=dict)

    def request(self, body: object, access: ImageAccess) -> Request:
        if not isinstance(body, dict):
            raise UsageError("A chat body is a JSON object with a 'messages' list.")
        wants_usage(body)
        unpenalised = False
        for name, value in body.items():
            # Ollama nests its sampling values, and so does code written for OpenAI's client.
            nested = self.lenient and name in ("options", "extra_body") and isinstance(value, dict)
            for key, item in value.items() if nested else [(name, value)]:
                self._take(key, item)
                unpenalised |= key == "repeat_last_n" and item in (0, "0")
        values = self.values
        if unpenalised:
            # To llama.cpp an empty window means no penalty; to us it means the whole history.
            values |= {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}
        sampling = {name: values[name] for name in Sampling.model_fields if name in values}
        try:
            return Request(
                sampling=Sampling(**{"max_tokens": DEFAULT_MAX_TOKENS, **sampling}),
                stream=values.get("stream", False),
                logprobs=self._logprobs(),
                prefill_step=values.get("prefill_step"),
                longest_edge=values.get("longest_edge"),
                messages=read_messages(body.get("messages"), access),
            )
        except ValidationError as error:
            problem = error.errors()[0]
            name = self.given_as.get(str(problem["loc"][0]), str(problem["loc"][0]))
            raise UsageError(f"{name} = {problem['input']!r:.80}: {problem['msg']}.") from error

    def _take(self, given: str, value: Any) -> None:
        name = _OTHER_NAMES.get(given, given)
        if value is None or name in _BOOKKEEPING or value in _NEUTRAL.get(name, ()):
            return
        if name not in Sampling.model_fields and name not in _REQUEST_FIELDS:
            self._drop(given, value)
            return
        if self.lenient and isinstance(value, str) and name != "stop":
            with suppress(ValueError):  # many servers take "0.5" for 0.5
                value = json.loads(value)
        value = _translated(given, name, value)
        if self.lenient and name == "max_tokens" and value < 0:
            self.notes.append(f"{given} = {value} (no limit) became {DEFAULT_MAX_TOKENS}.")
            return
        if name in self.values and self.values[name] != value:
            raise UsageError(
                f"{self.given_as[name]} and {given} are one setting with two values. Remove one."
            )
        self.values[name], self.given_as[name] = value, given

    def _drop(self, name: str, value: object) -> None:
        if self.lenient:
            self.notes.append(f"Dropped {name} = {value!r:.80}, which the harness cannot send.")
            return
        hint = nearest(name, [*Sampling.model_fields, *_OTHER_NAMES, *_REQUEST_FIELDS])
        if name in _NEUTRAL or not hint.startswith("Did you mean"):
            hint = "Remove it."
        raise UsageError(f"{name} = {value!r:.80} is not implemented. {hint}")

    def _logprobs(self) -> int:
        wanted, top = self.values.get("logprobs"), int(self.values.get("top_logprobs", 0))
        if not 0 <= top <= MAX_TOP_LOGPROBS:
            raise UsageError(f"top_logprobs = {top}: it must be from 0 to {MAX_TOP_LOGPROBS}.")
        if top and not wanted and not self.lenient:
            raise UsageError("top_logprobs needs logprobs to be true. Add it.")
        return max(top, 1) if wanted else 0


def _translated(given: str, name: str, value: Any) -> Any:
    """A field's value with our type and meaning."""
    if name == "stop":
        stops = _typed(given, [value] if isinstance(value, str) else value, list[str])
        return tuple(stop for stop in stops if stop)
    if name == "logit_bias":
        return _bias(value)
    kind = Sampling.model_fields[name].annotation if name in Sampling.model_fields else int
    if name in ("stream", "logprobs"):
        kind = bool
    if kind not in (int, int | None):
        return _typed(given, value, kind)
    whole = isinstance(value, float) and value.is_integer()
    number = _typed(given, int(value) if whole else value, int)
    if number == -1 and given in ("top_k", "repeat_last_n"):
        return 0
    return number % 2**63 if name == "seed" else number


def _bias(value: object) -> dict[int, float]:
    bias = _typed("logit_bias", value, dict[str | int, float])
    for token, amount in bias.items():
        if not (str(token).isdecimal() and len(str(token)) < 10 and abs(amount) < float("inf")):
            raise UsageError(
                f"logit_bias has {token!r:.40}: {amount}. It maps token ids to finite numbers."
            )
    return {int(token): amount for token, amount in bias.items()}


def _typed(name: str, value: object, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise UsageError(f"{name} = {value!r:.80}: {error.errors()[0]['msg']}.") from error
