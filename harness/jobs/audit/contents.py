"""What a checkpoint holds, in terms that fit every format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.checkpoint import Config

Array = NDArray[np.float32]
Format = Literal["safetensors", "mlx", "gguf"]


class Problem(NamedTuple):
    where: str  # the file, and the key or the tensor
    what: str
    effect: str  # what the user will see

    def __str__(self) -> str:
        return f"{self.where} {self.what}. {self.effect}."


@dataclass(frozen=True)
class Tensor:
    name: str
    file: str
    shape: tuple[int, ...]  # of its values, and not of their packing
    read: Callable[[], Array] | None = None  # None where only the shape is known
    bits: int | None = None  # of a quantised value
    optional: bool = False  # a checkpoint may leave it out, as it may a tied output layer

    @property
    def where(self) -> str:
        return f"{self.file}: {self.name}"


class Setting(NamedTuple):
    where: str
    value: object


@dataclass(frozen=True)
class Vocabulary:
    file: str
    tokens: dict[int, str]
    added: frozenset[int]  # matched whole in a text, and never split
    merges: list[str]
    # Settings that change the ids of a text, by our name for each.
    rules: dict[str, Setting]
    encode: Callable[[str], list[int]] | None = None


@dataclass
class Contents:
    """A reader fills in what it finds, and lists in `problems` what it could not read."""

    format: Format
    tensors: list[Tensor] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unread: str = ""  # why the values cannot be read, though the files may be sound
    architecture: str = ""
    config: Config = field(default_factory=dict)  # config.json, or the GGUF files' metadata
    model_settings: dict[str, Setting] = field(default_factory=dict)
    image_settings: dict[str, Setting] = field(default_factory=dict)
    vocabulary: Vocabulary | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)  # "eos_token", for the template
    template: Setting | None = None
    ends: frozenset[int] = frozenset()  # the ids at which generation stops
    ends_where: str = ""


def flattened(settings: Config, prefix: str = "") -> dict[str, object]:
    """Nested settings under keys such as "size.longest_edge"."""
    flat: dict[str, object] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def agree(one: object, other: object) -> bool:
    """Whether two settings are equal, though a GGUF file keeps its numbers as float32."""
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(agree, one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one - other) <= 1e-6 * max(abs(one), abs(other))
    return one == other
