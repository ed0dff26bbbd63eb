"""Which attributes of a model a call changed. Imports nothing of the harness."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Value(NamedTuple):
    form: str  # "shape (64,)", or a plain value as written
    content: int = 0


class Attribute(NamedTuple):
    value: Value
    holder: Any
    name: Any
    copy: Callable[[], Any]


Walk = Callable[[Any], Iterator[tuple[str, Attribute]]]


def watch(
    model: object, restore: Sequence[str], walk: Walk | None = None
) -> Callable[[], list[str]]:
    """Call the result after a request, for its changes. It puts back the paths in `restore`."""
    before = dict((walk or _walk)(model))
    kept = {path: before[path].copy() for path in restore if path in before}

    def finish() -> list[str]:
        after = dict((walk or _walk)(model))
        for path in restore:
            if found := before.get(path) or after.get(path):
                _put(found.holder, found.name, kept.get(path))
        return changes(*({path: one.value for path, one in s.items()} for s in (before, after)))

    return finish


def _put(holder: Any, name: Any, value: Any) -> None:
    if isinstance(holder, list) or type(holder) is dict:
        holder[name] = value
    elif not isinstance(holder, tuple):
        setattr(holder, name, value)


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


def _walk(
    value: Any, path: str = "", seen: set[int] | None = None, holder: Any = None, name: Any = None
) -> Iterator[tuple[str, Attribute]]:
    """By path, every array and plain value that an MLX model's modules hold."""
    import mlx.core as mx
    import numpy as np

    seen = set() if seen is None else seen
    if isinstance(value, mx.array):
        data = np.ascontiguousarray(value.reshape(-1).view(mx.uint8)).data if value.size else b""
        found = Value(f"shape {tuple(value.shape)}", zlib.crc32(data))
        yield path, Attribute(found, holder, name, lambda: mx.array(value))
    elif isinstance(value, np.ndarray):
        found = Value(f"shape {value.shape}", zlib.crc32(value.tobytes()))
        yield path, Attribute(found, holder, name, value.copy)
    elif value is None or isinstance(value, (bool, int, float, str)):
        found = Value(repr(value)[:60], hash(repr(value)))
        yield path, Attribute(found, holder, name, lambda: value)
    elif id(value) not in seen:
        seen.add(id(value))
        # A module is a dict of its arrays and children, and keeps the rest as attributes.
        children: dict[Any, Any] = dict(value) if isinstance(value, dict) else {}
        if isinstance(value, (list, tuple)):
            children = dict(enumerate(value))
        elif isinstance(value, dict) or not callable(value):
            children.update(getattr(value, "__dict__", {}))
        for key, child in children.items():
            yield from _walk(child, f"{path}.{key}".lstrip("."), seen, value, key)
