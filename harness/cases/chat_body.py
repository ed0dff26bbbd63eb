"""An OpenAI chat body as a request, for the stack's server. Pasted bodies share its settings."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from harness.cases.chat_messages import ImageAccess, read_messages
from harness.cases.tool_fields import tool_fields
from harness.core.errors import UsageError, nearest
from harness.core.request import Message, Request, Sampling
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
_FOR_TEMPLATE = "chat_template_kwargs"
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
    if not isinstance(body, dict):
        raise UsageError("A chat body is a JSON object with a 'messages' list.")
    wants_usage(body)
    settings, fields = Settings(lenient=False), dict[str, Any]()
    given = list(body.items())
    if isinstance(for_template := body.get(_FOR_TEMPLATE), dict):
        if unknown := sorted(for_template.keys() - {"enable_thinking"}):
            raise UsageError(f"{_FOR_TEMPLATE}.{unknown[0]:.80} is not implemented. Remove it.")
        given = [*(one for one in given if one[0] != _FOR_TEMPLATE), *for_template.items()]
    for name, value in given:
        if (found := _tool_fields(name, value)) is None:
            settings.take(name, value)
        elif any(fields.setdefault(key, one) != one for key, one in found.items()):
            raise UsageError(f"{name} contradicts another field of the request. Remove one.")
    access = ImageAccess(urls=allow_urls, folder=Path() if allow_files else None)
    messages = read_messages(body.get("messages"), access)
    return settings.request(()).replace(messages=messages, **fields)


def _tool_fields(name: str, value: object) -> dict[str, Any] | None:
    try:
        if found := tool_fields(name, value):
            Request(messages=(), **found)
    except ValueError as error:
        problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise UsageError(f"{name} = {value!r:.80} cannot be used: {problem}.") from error
    return found


def wants_usage(body: dict[str, Any]) -> bool:
    """Whether a stream should end with a usage chunk."""
    options = body.get("stream_options") or {}
    if not isinstance(options, dict):
        raise UsageError(f"stream_options = {options!r:.80}: it must be an object.")
    return bool(_typed("stream_options.include_usage", options.get("include_usage") or False, bool))


@dataclass
class Settings:
    """The sampling and delivery of a request, gathered field by field under any engine's names."""

    lenient: bool  # as other servers are: "0.5" is a number, and a negative limit is none
    values: dict[str, Any] = field(default_factory=dict)
    given_as: dict[str, str] = field(default_factory=dict)

    def take(self, given: str, value: Any) -> None:
        """A field that is unknown or has a bad value is refused, and leaves no trace."""
        name = _OTHER_NAMES.get(given, given)
        if value is None or name in _BOOKKEEPING or value in _NEUTRAL.get(name, ()):
            return
        if name not in Sampling.model_fields and name not in _REQUEST_FIELDS:
            hint = nearest(name[:80], [*Sampling.model_fields, *_OTHER_NAMES, *_REQUEST_FIELDS])
            if name in _NEUTRAL or not hint.startswith("Did you mean"):
                hint = "Remove it."
            raise UsageError(f"{name} = {value!r:.80} is not implemented. {hint}")
        if self.lenient and isinstance(value, str) and name != "stop":
            with suppress(ValueError):
                value = json.loads(value)
        if given == "repeat_last_n" and value == 0:
            self.values["unpenalised"] = True
        value = _translated(given, name, value)
        if self.lenient and name == "max_tokens" and value < 0:
            return
        if name in self.values and self.values[name] != value:
            raise UsageError(
                f"{self.given_as[name]} and {given} are one setting with two values. Remove one."
            )
        if name == "top_logprobs" and not 0 <= value <= MAX_TOP_LOGPROBS:
            raise UsageError(f"top_logprobs = {value}: it must be from 0 to {MAX_TOP_LOGPROBS}.")
        try:
            if name in Sampling.model_fields:
                Sampling(**{name: value})
            elif name in ("prefill_step", "longest_edge"):
                Request(messages=(), **{name: value})
        except ValidationError as error:
            problem = error.errors()[0]
            raise UsageError(f"{given} = {problem['input']!r:.80}: {problem['msg']}.") from error
        self.values[name], self.given_as[name] = value, given

    def request(self, messages: tuple[Message, ...]) -> Request:
        values = self.values
        sampling = {name: values[name] for name in Sampling.model_fields if name in values}
        if "unpenalised" in values:
            # To llama.cpp an empty window means no penalty; to us it means the whole history.
            sampling |= {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}
        wanted, top = values.get("logprobs"), values.get("top_logprobs", 0)
        if top and not wanted and not self.lenient:
            raise UsageError("top_logprobs needs logprobs to be true. Add it.")
        return Request(
            messages=messages,
            sampling=Sampling(**{"max_tokens": DEFAULT_MAX_TOKENS, **sampling}),
            stream=values.get("stream", False),
            logprobs=max(top, 1) if wanted else 0,
            prefill_step=values.get("prefill_step"),
            longest_edge=values.get("longest_edge"),
        )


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
