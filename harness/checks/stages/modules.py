"""The first module whose output differs between two engines, although its input is equal.

It reads the records of `harness.engines.workers.modules`. A layer is matched to the reference's by
its weights, and must see and give the same rows however the code around it is arranged. So layers
decide whether something differs. All other values only narrow down where it began.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from harness.core.plain import Json

Rows = NDArray[np.float32]
Part = Literal["tower", "text model", "whole"]

# A fault may grow this many times on its way to the output. Anything smaller is not its start.
_GROWTH = 30
_INTEGER_NOISE = 1e-5  # of the projection itself
_SAMPLED_ROWS = 64


@dataclass(frozen=True)
class Culprit:
    module: str  # its path in the engine's network
    function: str
    file: str  # from the engine's package on
    lines: tuple[int, int]  # the wrong value is first seen on the second
    unverified: "Culprit | None" = None  # made an input that the reference has nothing like

    @property
    def source(self) -> str:
        first, last = self.lines
        return f"{self.file}:{last}" if first >= last else f"{self.file}:{first}-{last}"

    def __str__(self) -> str:
        name = f"{self.module} ({self.function})" if self.module else self.function
        doubt = f", unless its input from {self.unverified} is wrong" if self.unverified else ""
        return f"{name} at {self.source}{doubt}"


def first_difference(ours: Json, theirs: Json, noise: float, part: Part) -> Culprit | None:
    """`noise` is the relative error that rounding explains."""
    return _Search(ours, theirs, noise).find(part)


class _Search:
    def __init__(self, ours: Json, theirs: Json, noise: float) -> None:
        self.values: list[Json] = ours["values"]
        self.feature_layers = {int(weights) for weights in theirs["outputs"]}
        self.threshold = noise
        self.by_module: dict[object, list[Json]] = defaultdict(list)
        self.by_shape: dict[object, list[Rows]] = defaultdict(list)
        for value in theirs["values"]:
            self.by_module[_module_key(value)].append(value)
            self.by_shape[_shape_key(value)].append(value["rows"])
        self.origins: dict[bytes, int] = {}
        self.outputs: dict[int, list[int]] = defaultdict(list)
        for index, value in enumerate(self.values):
            self.origins.setdefault(value["rows"].tobytes(), index)
            if value["side"] == "out":
                self.outputs[value["call"]].append(index)
        self.error = functools.cache(self._error)

    def find(self, part: Part) -> Culprit | None:
        layers = [i for i, v in enumerate(self.values) if v["is_layer"] and self._counterparts(i)]
        if not layers:
            return None
        tower, text = self._split(layers)
        vision, tower = part == "tower", [] if part == "text model" else tower
        ends = [i for i in tower if self.values[i]["weights"] in self.feature_layers] + tower[-1:]
        last = self.values[layers[-1]]["weights"]
        text = text[:1] if vision else text
        final = text if vision else [i for i in text if self.values[i]["weights"] == last]
        worst = max((self.error(index) or 0.0 for index in (*ends, *final)), default=0.0)
        self.threshold = max(self.threshold, min(worst, 1.0) / _GROWTH)
        # What differs in a tower whose outputs agree is padding.
        suspects = tower + text if any(map(self._differs, ends)) else text
        first = next((i for i in suspects if self._differs(i) and not self._heals(i)), None)
        if first is None:
            return None
        wrong = self._traced_back(first)
        found = self._culprit(wrong)
        others = (
            one
            for one in self._doubts(wrong)
            if one.file != found.file or one.module != found.module
        )
        return replace(found, unverified=next(others, None))

    def _doubts(self, wrong: int) -> Iterator[Culprit]:
        """Where the inputs were made that could not be compared, on the way to a wrong value."""
        for index in self._inputs(wrong):
            origin = self._origin(index)
            is_inside = self.values[origin]["place"]["call"]
            if is_inside and self.values[index]["is_float"] and self.error(index) is None:
                yield self._culprit(origin)
        # Numbers, such as a scale or an offset, are not recorded, and a helper is shared.
        value = self.values[wrong]
        if value["side"] == "out" and "." not in value["place"]["function"]:
            yield _at(value["caller"], value["caller"]["line"])

    def _split(self, layers: list[int]) -> tuple[list[int], list[int]]:
        """The values before the text model, which is all that runs again for the last token."""
        weights = [self.values[index]["weights"] for index in layers]
        final = _module_key(self.values[layers[-1]])
        ends = [n for n, index in enumerate(layers) if _module_key(self.values[index]) == final]
        again = set(weights[ends[-2] + 1 :] if len(ends) > 1 else weights)
        start = next(n for n, one in enumerate(weights) if one in again)
        return layers[:start], layers[start:]

    def _heals(self, index: int) -> bool:
        """Whether it lies in a module that gives the right output, and so is only a convention."""
        for outputs in self.outputs.values():
            value = self.values[outputs[0]]
            if value["opened"] <= index < outputs[0] and not value["is_layer"]:
                matched = [output for output in outputs if self._counterparts(output)]
                if matched and all(map(self._agrees, matched)):
                    return True
        return False

    def _traced_back(self, first: int) -> int:
        """From a wrong value to the first one that was made of right ones."""
        since = first
        while since and not (self._agrees(since - 1) and self._origin(since - 1) == since - 1):
            since -= 1
        wrong = next(index for index in range(since, first + 1) if self._differs(index))
        while True:
            if self._differs(self._origin(wrong)):
                wrong = self._origin(wrong)
            if (earlier := next(filter(self._differs, self._inputs(wrong)), None)) is None:
                return wrong
            wrong = earlier

    def _inputs(self, made: int) -> list[int]:
        """Those of the call that made a value."""
        maker = self.values[made]["place"]["call"]
        earlier = enumerate(self.values[:made])
        return [i for i, value in earlier if value["call"] == maker and value["side"] == "in"]

    def _culprit(self, wrong: int) -> Culprit:
        place = self.values[wrong]["place"]
        right = (
            value["caller"]["line"]
            for index, value in reversed(list(enumerate(self.values[:wrong])))
            if value["caller"]["call"] == place["call"] != 0
            and value["side"] == "out"
            and value["weights"]
            and value["caller"]["line"] <= place["line"]
            and self._agrees(index)
        )
        return _at(place, next(right, place["start"] or place["line"]))

    def _origin(self, index: int) -> int:
        return self.origins[self.values[index]["rows"].tobytes()]

    def _differs(self, index: int) -> bool:
        return self.error(index) is not None and not self._agrees(index)

    def _agrees(self, index: int) -> bool:
        error = self.error(index)
        allowed = self.threshold if self.values[index]["is_float"] else _INTEGER_NOISE
        return error is not None and error <= allowed

    def _counterparts(self, index: int) -> list[Json]:
        value = self.values[index]
        return self.by_module.get(_module_key(value), []) if value["weights"] else []

    def _error(self, index: int) -> float | None:
        """The relative error against the nearest of the reference's values that could be this."""
        value, matched = self.values[index], self._counterparts(index)
        rows = value["rows"]
        if not matched:
            # What is made outside the network, such as a chunk of the prompt, has no like.
            alike = self.by_shape.get(_shape_key(value)) if value["place"]["call"] else None
            return _in_order(rows, alike) if alike else None
        alike = [other["rows"] for other in matched if other["shape"] == value["shape"]]
        if alike and len(rows) > 1:
            return _in_order(rows, alike)
        if len(matched[0]["rows"]) == 1 < len(rows):
            return None  # the reference's output layer sees only the prompt's last row
        # The engines batch, chunk or pad differently.
        every = np.concatenate([other["rows"] for other in matched])
        return min(_among(rows, every), _among(matched[0]["rows"], rows))


def _at(place: Json, since: int) -> Culprit:
    path = Path(place["file"])
    packages = [folder for folder in path.parents if (folder / "__init__.py").is_file()]
    file = "/".join(path.parts[len((packages or [path.parent])[-1].parts) - 1 :])
    return Culprit(place["module"], place["function"], file, (since, place["line"]))


def _module_key(value: Json) -> object:
    return value["weights"], value["is_layer"], value["side"], value["shape"][-1]


def _shape_key(value: Json) -> object:
    return value["is_float"], *value["shape"]


@np.errstate(over="ignore", invalid="ignore")
def _in_order(rows: Rows, candidates: list[Rows]) -> float:
    distance = min(np.linalg.norm(rows - other) for other in candidates)
    return float(distance / (np.linalg.norm(rows) or 1))


@np.errstate(over="ignore", invalid="ignore")
def _among(rows: Rows, others: Rows) -> float:
    sample = rows[:: math.ceil(len(rows) / _SAMPLED_ROWS)]
    nearest = [np.square(others - row).sum(axis=1).min() for row in sample]
    return float(math.sqrt(sum(nearest)) / (np.linalg.norm(sample) or 1))
