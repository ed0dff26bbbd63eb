"""Records the arrays that enter and leave a network's functions, in MLX or in torch.

Python's profiling hook sees every call, so this needs to know nothing of the architecture. Each
row of an array is projected onto a few fixed directions, which keeps distances and little else.
`harness.checks.stages.modules` reads the record.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from types import FrameType
from typing import Any

import numpy as np

from harness.core.plain import Json

_FRAMEWORKS = ("mlx", "torch")
_ENTRIES = ("__call__", "forward")
_DIRECTIONS = 8
_LARGEST = 1e4  # masks hold minus infinity, or whatever stands for it


@dataclass(frozen=True)
class _Module:
    path: str
    weights: int  # a hash of every weight under it, or 0 if it has none
    is_layer: bool  # it has only vectors and matrices of its own, as a norm or a linear layer


@dataclass
class _Call:
    frame: FrameType
    number: int
    module: _Module | None  # set for a method
    weights: int  # set where the call stands for the whole module
    caller: Json
    opened: int  # the index of its first value


@contextmanager
def recorded(network: Any, order: Json | None) -> Iterator[Json | None]:
    """Yields the record, which is complete after the block. With no order it does nothing.

    The order's `features` is the shape of the image features. Each layer's output of that shape is
    kept whole under `outputs`, and the order's own `outputs` replace those of the same layers.
    With the order's `values`, every array that enters or leaves a function is recorded.
    """
    if order is None:
        yield None
        return
    if _package(network.parameters) == "mlx":
        sys.modules["mlx.core"].disable_compile()  # compiled functions have no values to read
    recorder, record = _Recorder(network, order), dict[str, Any]()
    sys.setprofile(recorder.on_event)
    try:
        yield record
    finally:
        sys.setprofile(None)
    record.update(values=recorder.values, outputs=recorder.outputs())


class _Recorder:
    def __init__(self, network: Any, order: Json) -> None:
        named = list(network.named_modules())
        self.values: list[Json] = []
        self._modules = _identify(named)
        self._packages = {_package(type(module)) for _, module in named} - {*_FRAMEWORKS}
        shape: list[int] = order["features"] or [0, 0]
        self._rows, self._width = shape
        self._keeps_values = order.get("values")
        self._given = dict(order.get("outputs", {}))
        self._kept: dict[str, list[Any]] = {}
        self._open: list[_Call] = []
        self._calls = 0

    def on_event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            self._enter(frame)
        elif event == "return" and self._open and self._open[-1].frame is frame:
            self._leave(self._open.pop(), result)

    def outputs(self) -> Json:
        joined = {weights: np.concatenate(parts) for weights, parts in self._kept.items()}
        return {weights: rows for weights, rows in joined.items() if len(rows) == self._rows}

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_flags & inspect.CO_GENERATOR or code.co_name.startswith(("<", "__get", "__set")):
            return
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_own = package in self._packages
        if not (is_own or package in _FRAMEWORKS) or self._only_passes_on(frame):
            return
        module = self._modules.get(id(frame.f_locals.get("self")))
        if not (module or (is_own and self._open)):
            return
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arrays = _arrays([frame.f_locals.get(name) for name in names if name != "self"])
        # Engines do not agree on what belongs to a lookup, such as the scaling of embeddings.
        is_whole = module and (module.is_layer or code.co_name in _ENTRIES)
        weights = module.weights if module and is_whole and arrays and _is_float(arrays[0]) else 0
        self._calls += 1
        call = _Call(frame, self._calls, module, weights, self._caller(frame), len(self.values))
        self._open.append(call)
        for index, array in enumerate(arrays):
            self._record(call, "in", array, call.caller, weights=0 if index else weights)

    def _leave(self, call: _Call, result: Any) -> None:
        arrays = _arrays(result)
        if not arrays:
            return
        place = self._place(call.frame, call.number, call.module)
        if call.frame.f_globals["__name__"].partition(".")[0] in _FRAMEWORKS:
            place.update({key: call.caller[key] for key in ("file", "line")}, start=None)
        if call.weights and call.module and call.module.is_layer:
            self._exchange(str(call.weights), arrays[0])
        for index, array in enumerate(arrays):  # engines differ in what else they hand back
            self._record(call, "out", array, place, weights=0 if index else call.weights)

    def _exchange(self, weights: str, array: Any) -> None:
        if array.shape[-1] != self._width:
            return
        rows = _as_numpy(array).reshape(-1, self._width)
        if len(self._given.get(weights, ())) >= len(rows):
            rows, self._given[weights] = np.split(self._given[weights], [len(rows)])
            make = array.new_tensor if _package(type(array)) == "torch" else type(array)
            array[...] = make(rows.reshape(array.shape))
        parts = self._kept.setdefault(weights, [])
        if sum(map(len, parts)) <= self._rows:
            parts.append(rows[: self._rows + 1].copy())

    def _record(self, call: _Call, side: str, array: Any, place: Json, weights: int) -> None:
        try:
            if not self._keeps_values or (values := _as_numpy(array).squeeze()).size < 2:
                return
        except RuntimeError:  # inside vmap, where masks are built, an array has no values
            return
        rows = np.nan_to_num(values.reshape(-1, values.shape[-1]), nan=_LARGEST)
        self.values.append(
            {
                "side": side,
                "call": call.number,
                "opened": call.opened,
                "caller": call.caller,
                "place": place,
                "weights": weights,
                "is_layer": bool(weights and call.module and call.module.is_layer),
                "is_float": _is_float(array),
                "shape": list(values.shape),
                "rows": rows.clip(-_LARGEST, _LARGEST) @ _directions(rows.shape[1]),
            }
        )

    def _caller(self, frame: FrameType) -> Json:
        """The line that made a call, past decorators and the framework's own dispatch."""
        above = frame.f_back
        while above and above.f_back and self._only_passes_on(above):
            above = above.f_back
        above = above or frame
        line = above.f_lineno
        while above.f_back and above.f_code.co_name.startswith("<"):  # a comprehension
            above = above.f_back
        call = next((call for call in reversed(self._open) if call.frame is above), None)
        place = self._place(above, call.number if call else 0, call.module if call else None)
        return {**place, "line": line}

    def _place(self, frame: FrameType, number: int, module: _Module | None) -> Json:
        """A function that is no method counts as part of the module that uses it."""
        around = (call.module for call in reversed(self._open) if call.module)
        module = module or next(around, None)
        code, owner = frame.f_code, frame.f_locals.get("self")
        return {
            "call": number,
            "module": module.path if module else "",
            "function": code.co_name if owner is None else f"{type(owner).__name__}.{code.co_name}",
            "file": code.co_filename,
            "start": code.co_firstlineno,
            "line": frame.f_lineno,
        }

    def _only_passes_on(self, frame: FrameType) -> bool:
        if not frame.f_code.co_flags & inspect.CO_VARARGS:
            return False
        owner = frame.f_locals.get("self")
        return (
            id(owner) not in self._modules or type(owner).__module__ != frame.f_globals["__name__"]
        )


def _identify(named: list[tuple[str, Any]]) -> dict[int, _Module]:
    """The hash is a sum over single weights, so it survives transposing, splitting and fusing."""
    table = np.random.RandomState(0).randint(1, 2**24, 2**16, np.int64)
    own: dict[str, int] = {}
    plain: dict[str, bool] = {}
    for path, module in named:
        held = module.items() if isinstance(module, dict) else module._parameters.items()
        arrays = [a for name, a in held if _is_array(a) and _is_float(a) and name[0] != "_"]
        own[path] = sum(int(np.bincount(_rounded(a), minlength=2**16) @ table) for a in arrays)
        plain[path] = bool(arrays) and all(array.ndim <= 2 for array in arrays)
    total = dict(own)
    for path, weights in own.items():
        parts = path.split(".") if path else []
        for length in range(len(parts)):
            if (above := ".".join(parts[:length])) in total:
                total[above] += weights
    return {
        id(module): _Module(path, total[path], plain[path] and total[path] == own[path])
        for path, module in named
    }


def _rounded(array: Any) -> Any:
    """The bits of each value in bfloat16, so that a 16-bit copy has the same hash."""
    bits = np.ascontiguousarray(_as_numpy(array)).reshape(-1).view(np.uint32)
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def _arrays(value: Any, depth: int = 3) -> list[Any]:
    if _is_array(value):
        return [] if "bool" in str(value.dtype) else [value]
    if is_dataclass(value):
        value = getattr(value, "__dict__", {})
    if isinstance(value, dict) and not hasattr(value, "named_modules"):
        value = list(value.values())
    if not (depth and isinstance(value, (list, tuple))):
        return []
    return [array for item in value[:16] for array in _arrays(item, depth - 1)]


def _is_array(value: Any) -> bool:
    return type(value).__name__ in ("array", "Tensor", "Parameter", "ndarray") and hasattr(
        value, "shape"
    )


def _is_float(array: Any) -> bool:
    return "float" in str(array.dtype)


def _as_numpy(array: Any) -> Any:
    if _package(type(array)) == "torch":
        return array.detach().float().cpu().numpy()
    if _package(type(array)) == "mlx":
        array = array.astype(sys.modules["mlx.core"].float32)
    return np.asarray(array, np.float32)


def _package(defined: Any) -> str:
    return str(defined.__module__).partition(".")[0]


@functools.lru_cache(maxsize=64)
def _directions(width: int) -> Any:
    # The legacy generator gives the same numbers in every release of numpy.
    return np.random.RandomState(width).standard_normal((width, _DIRECTIONS)).astype(np.float32)
