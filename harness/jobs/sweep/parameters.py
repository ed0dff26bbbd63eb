"""What can be swept, and the grid that a user's choice of values makes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from harness.core.errors import UsageError, describe_invalid, unknown_name
from harness.core.request import Request, Sampling
from harness.results.sweep import Axis, Value, shown

Values = dict[str, Value]


@dataclass(frozen=True)
class Parameter:
    kind: type[Value]
    defaults: tuple[Value, ...]
    neutral: Value | None = None  # the value at which it does nothing
    needs: tuple[str, float] | None = None  # another one, without which it does nothing


_SAMPLED, _PENALISED = ("temperature", 0.8), ("repetition_penalty", 1.3)
PARAMETERS = {
    "repetition_penalty": Parameter(float, (1.05, 1.1, 1.2, 1.5, 2.0, 5.0), 1.0),
    "frequency_penalty": Parameter(float, (0.1, 0.3, 0.5, 1.0, 2.0), 0.0),
    "presence_penalty": Parameter(float, (0.25, 0.5, 1.0, 1.5, 2.0), 0.0),
    "penalty_window": Parameter(int, (4, 20, 64, 256, 0), needs=_PENALISED),
    "penalize_prompt": Parameter(bool, (False, True), needs=_PENALISED),
    "temperature": Parameter(float, (0.2, 0.5, 0.8, 1.2), 0.0),
    "top_p": Parameter(float, (0.95, 0.9, 0.5), 1.0, _SAMPLED),
    "top_k": Parameter(int, (40, 10, 2), 0, _SAMPLED),
    "min_p": Parameter(float, (0.05, 0.1, 0.3), 0.0, _SAMPLED),
    "longest_edge": Parameter(int, (512, 1024, 1536)),
    "prefill_step": Parameter(int, (2048, 256, 32)),
}
_OTHER_NAMES = {
    "repeat_penalty": "repetition_penalty",
    "repetition_context_size": "penalty_window",
    "repeat_last_n": "penalty_window",
    "window": "penalty_window",
    "image_size": "longest_edge",
}


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]
    fixed: Values  # the same in every setting
    notes: tuple[str, ...] = ()

    def settings(self) -> list[Values]:
        """The first is the control."""
        names = [axis.name for axis in self.axes]
        points = itertools.product(*(axis.values for axis in self.axes))
        return [dict(zip(names, point, strict=True)) for point in points]

    def severity(self, values: Values) -> float:
        return sum(axis.values.index(values[axis.name]) / len(axis.values) for axis in self.axes)


def make_grid(params: Sequence[str], values: Sequence[str] = ()) -> Grid:
    """From `--param NAME` or `NAME=1,2`, and a `--values` for each bare name in turn.

    Beside other parameters, one with a single value is held there and is no axis.
    """
    bare = [param for param in params if "=" not in param]
    if values and len(values) != len(bare):
        raise UsageError(
            f"{len(values)} --values cannot be matched with {len(bare)} --param. "
            "Give one for each, or write --param NAME=1,2,3."
        )
    lists = iter(values)
    chosen: dict[str, tuple[Value, ...]] = {}
    for param in params:
        written, equals, inline = param.partition("=")
        name = _name(written)
        if name in chosen:
            raise UsageError(f"--param {name} is given twice. List its values once, with commas.")
        text = inline if equals else next(lists, None)
        chosen[name] = PARAMETERS[name].defaults if text is None else _parse(name, text)

    swept = [name for name, listed in chosen.items() if len(listed) > 1] or list(chosen)[:1]
    fixed = {name: listed[0] for name, listed in chosen.items() if name not in swept}
    notes = [f"{name} is {shown(value)} in every setting." for name, value in fixed.items()]
    for name in swept:
        needs = PARAMETERS[name].needs
        penalised = needs is _PENALISED and any(n.endswith("_penalty") for n in chosen)
        if needs and not penalised and needs[0] not in {*chosen, *fixed}:
            fixed[needs[0]] = needs[1]
            notes.append(
                f"{name} does nothing alone, so {needs[0]} is {needs[1]} in every setting. "
                f"Choose another with --param {needs[0]}=VALUE."
            )
    return Grid(tuple(_axis(name, chosen[name]) for name in swept), fixed, tuple(notes))


def apply(request: Request, values: Values) -> Request:
    sampling = {name: value for name, value in values.items() if name in Sampling.model_fields}
    others = {name: value for name, value in values.items() if name not in sampling}
    return request.sampled(**sampling).replace(**others)


def _name(written: str) -> str:
    name = written.strip().replace("-", "_")
    name = _OTHER_NAMES.get(name, name)
    if name not in PARAMETERS:
        raise unknown_name("parameter", written, PARAMETERS)
    return name


def _parse(name: str, text: str) -> tuple[Value, ...]:
    kind, parsed = PARAMETERS[name].kind, []
    for word in text.replace(",", " ").split() or [text]:
        try:
            value = {"true": True, "false": False}[word.lower()] if kind is bool else kind(word)
            apply(Request(messages=()), {name: value})
        except ValidationError as error:
            raise UsageError(f"Cannot sweep {describe_invalid(error)}") from error
        except (KeyError, ValueError) as error:
            wanted = {bool: "true or false", int: "whole numbers", float: "numbers"}[kind]
            example = ",".join(shown(value) for value in PARAMETERS[name].defaults)
            raise UsageError(
                f"{word!r} is no value for {name}. Give {wanted}, such as {example}."
            ) from error
        parsed.append(value)
    return tuple(dict.fromkeys(parsed))


def _axis(name: str, values: tuple[Value, ...]) -> Axis:
    neutral = PARAMETERS[name].neutral

    def severity(value: Value) -> float:
        if name in ("top_k", "prefill_step"):
            return 1 / value if value else 0
        if name == "penalty_window":
            return value or float("inf")
        return abs(value - (neutral or 0))

    with_control = {*values} if neutral is None else {neutral, *values}
    return Axis(name=name, values=tuple(sorted(with_control, key=severity)))
