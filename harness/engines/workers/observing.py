"""How a worker looks into an engine's call, and reads its stream and log-probabilities."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from harness.core.plain import Json, PlainGeneration

Wrapping = tuple[Any, str, Callable[..., Any]]  # owner, name and wrapper


@contextmanager
def wrapped(*wrappings: Wrapping) -> Iterator[None]:
    """For a while, calls of each `owner.name(...)` go to `wrapper(original, ...)`."""

    def through(wrapper: Callable[..., Any], original: Any) -> Callable[..., Any]:
        # On a class it has to bind `self`, which a partial would not.
        return lambda *args, **kwargs: wrapper(original, *args, **kwargs)

    with ExitStack() as stack:
        for owner, name, wrapper in wrappings:
            stack.enter_context(patch.object(owner, name, through(wrapper, getattr(owner, name))))
        yield


def read_stream(pieces: Iterable[str], cancel_after: int | None) -> PlainGeneration:
    """A generation's text, chunks and first-token time, and its finish reason if it is cut."""
    began = time.perf_counter()
    chunks: list[str] = []
    fields: PlainGeneration = {}
    for piece in pieces:
        if piece:
            fields.setdefault("first_token_seconds", time.perf_counter() - began)
            chunks.append(piece)
            if len(chunks) == cancel_after:
                fields["finish_reason"] = "cancelled"
                break
    return {**fields, "text": "".join(chunks), "chunks": chunks}


def steps(logprobs: Any, tokens: list[int], count: int, spell: Callable[[int], str]) -> list[Json]:
    """A generation's steps, from a row of log-probabilities for each of its tokens."""

    def candidate(token: int, row: Any) -> Json:
        return {"text": spell(token), "logprob": float(row[token]), "id": token}

    return [
        {
            "chosen": candidate(tokens[index], row),
            "top": [candidate(int(one), row) for one in (-row).argsort(kind="stable")[:count]],
        }
        for index, row in enumerate(logprobs)
    ]
