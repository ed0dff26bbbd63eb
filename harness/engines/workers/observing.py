"""What the workers for other people's engines share. Imports nothing of the harness."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Json = dict[str, Any]
Wrapping = tuple[Any, str, Callable[..., Any]]  # the arguments of `wrapped`

DEFAULT_PENALTY_WINDOW = 64


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """For a while, calls of `owner.name(...)` go to `wrapper(original, ...)`."""
    original, own = getattr(owner, name), vars(owner).get(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, call)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


def read_stream(pieces: Iterable[str], cancel_after: int | None) -> Json:
    """A generation's text, chunks and first-token time, and its finish reason if it is cut."""
    began = time.perf_counter()
    chunks: list[str] = []
    fields: Json = {}
    for piece in pieces:
        if piece:
            fields.setdefault("first_token_seconds", time.perf_counter() - began)
            chunks.append(piece)
            if len(chunks) == cancel_after:
                fields["finish_reason"] = "cancelled"
                break
    return {**fields, "text": "".join(chunks), "chunks": chunks}


def step(logprobs: Any, chosen: int, count: int, spell: Callable[[int], str]) -> Json:
    """One of a generation's steps, from the log-probability of every token."""

    def candidate(token: int) -> Json:
        return {"text": spell(token), "logprob": float(logprobs[token]), "id": token}

    best = (-logprobs).argsort(kind="stable")[:count]
    return {"chosen": candidate(chosen), "top": [candidate(int(token)) for token in best]}


def is_penalised(sampling: Json) -> bool:
    return bool(
        sampling["repetition_penalty"] != 1
        or sampling["frequency_penalty"]
        or sampling["presence_penalty"]
    )


def images_of(request: Json) -> list[Json]:
    parts = (part for message in request["messages"] for part in message["parts"])
    return [part for part in parts if not isinstance(part, str)]


def chat_messages(request: Json, image_part: Callable[[Json], Json]) -> list[Json]:
    """The conversation as typed parts. Only a user's turn needs them, so others are plain text."""

    def content(message: Json) -> Any:
        parts = message["parts"]
        if message["role"] != "user" and all(isinstance(part, str) for part in parts):
            return "".join(parts)
        return [{"type": "text", "text": p} if isinstance(p, str) else image_part(p) for p in parts]

    return [{"role": m["role"], "content": content(m)} for m in request["messages"]]
