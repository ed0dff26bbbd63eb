"""The protocol's records as plain data, for workers and `reproduce.py`, which have no pydantic.

Each has the fields of the record that it is named after, and those are explained there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Union

Json = dict[str, Any]

DEFAULT_PENALTY_WINDOW = 64
MAX_OUTPUT_TOKENS = 131_072


class PlainImage(TypedDict):
    kind: Literal["image"]
    name: str
    data: bytes


PlainPart = Union[str, PlainImage]  # noqa: UP007, since workers run on Python 3.9


class PlainCall(TypedDict):
    name: str
    arguments: str
    id: str | None


class PlainTool(TypedDict):
    name: str
    description: str | None
    parameters: Json | None
    strict: bool | None


class PlainMessage(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    parts: list[PlainPart]
    reasoning: str | None
    tool_calls: list[PlainCall]
    tool_call_id: str | None
    tool_name: str | None


class PlainSampling(TypedDict):
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    penalty_window: int | None
    penalize_prompt: bool | None
    logit_bias: dict[str, float]
    stop: list[str]


class PlainPlace(TypedDict):
    keys: list[str | int]
    image: int
    is_data: bool


class PlainWritten(TypedDict):
    route: str
    body: Json | None
    places: list[PlainPlace]
    uncarried: list[str]  # here, with all else that this server's translation would lose
    unread: list[str]


class PlainRequest(TypedDict):
    messages: list[PlainMessage]
    sampling: PlainSampling
    stream: bool
    cancel_after: int | None
    logprobs: int
    longest_edge: int | None
    prefill_step: int | None
    overrides: Json
    tools: list[PlainTool]
    tool_choice: str | dict[Literal["name"], str] | None
    parallel_tool_calls: bool | None
    response_format: Literal["json"] | Json | None
    thinking: bool | None
    thinking_budget: int | None
    model: str | None
    extra: Json
    written: PlainWritten | None


class PlainTrace(TypedDict, total=False):
    prompt: str | None
    prompt_ids: list[int] | None
    image_tokens: int | None
    pixels: Any
    features: Any
    logits: Any


class PlainProbe(TypedDict):
    observe: Sequence[str]
    force: list[int] | None
    one_pass: bool
    inject: PlainTrace
    watch_state: bool
    restore: Sequence[str]
    modules: Json | None


class PlainGeneration(TypedDict, total=False):
    text: str
    reasoning: str | None
    tool_calls: list[PlainCall]
    finish_reason: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None
    cached_images: int | None
    drafted_tokens: int | None
    token_ids: list[int] | None
    chunks: list[str] | None
    steps: list[Json] | None
    first_token_seconds: float | None
    sent: Json
    notes: list[str]
    state_changes: list[str]
    trace: PlainTrace
    modules: Json | None
