"""Which attributes of an MLX model a call changed. Imports nothing of the harness."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Value(NamedTuple):
    form: str  # "shape (64,)", or a plain value as written
    content: int = 0


def snapshot(model: object) -> dict[str, Value]:
    """By path, every array and plain value that the model's modules hold."""
    return dict(_walk(model, "", set()))


def changes(before: dict[str, Value], after: dict[str, Value]) -> list[str]:
    unset, found = Value("unset"), []
    for path in {**before, **after}:
        old, new = before.get(path, unset), after.get(path, unset)
        if old.form != new.form:
            form = new.form.removeprefix("shape ") if old.form.startswith("shape ") else new.form
            found.append(f"{path}: {old.form} became {form}")
        elif old != new:
            found.append(f"{path}: its content changed")
    return found


def _walk(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Value]]:
    import mlx.core as mx
    import numpy as np

    if isinstance(value, mx.array):
        data = np.ascontiguousarray(value.reshape(-1).view(mx.uint8)).data if value.size else b""
        yield path, Value(f"shape {tuple(value.shape)}", zlib.crc32(data))
    elif isinstance(value, np.ndarray):
        yield path, Value(f"shape {value.shape}", zlib.crc32(value.tobytes()))
    elif value is None or isinstance(value, (bool, int, float, str)):
        yield path, Value(repr(value)[:60], hash(repr(value)))
    elif id(value) not in seen:
        seen.add(id(value))
        # A module is a dict of its arrays and children, and keeps the rest as attributes.
        children: dict[Any, Any] = dict(value) if isinstance(value, dict) else {}
        if isinstance(value, (list, tuple)):
            children = dict(enumerate(value))
        elif isinstance(value, dict) or not callable(value):
            children.update(getattr(value, "__dict__", {}))
        for name, child in children.items():
            yield from _walk(child, f"{path}.{name}".lstrip("."), seen)
