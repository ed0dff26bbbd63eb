"""Which tensor of a checkpoint is which of another, across the names of three formats."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

import gguf

from harness.jobs.audit.contents import Contents, Tensor

Group = tuple[str, int | None]  # a tower, and a layer in it

_TOWERS = {
    "audio": re.compile(r"audio|speech|^a\.|^mm\.a\."),
    "vision": re.compile(r"vis(ion|ual)|connector|projector|merger|aligner|image_|^v\.|^mm\."),
}
_LAYER = re.compile(r"(?:^|\.)(?:layers?|blocks|blk|h|resblocks)\.(\d+)\.")
_DEEPSTACK = re.compile(r"v\.deepstack\.(\d+)")
# Each format wraps the towers in modules of its own.
_WRAPPERS = re.compile(
    r"(?<![^.])(model|language_model|text_model|vision_model|vision_tower|visual)\."
)
# Loaders compute these, or pass them over.
_NOT_WEIGHTS = re.compile(r"inv_freq|position_ids|rope_freqs|rope_factors|\bmtp\.|\bnextn\.")


@dataclass
class Matching:
    pairs: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # the wanted one first
    # In each group, the wanted and the stored tensors that no name pairs.
    rest: dict[Group, tuple[list[Tensor], list[Tensor]]] = field(
        default_factory=lambda: defaultdict(lambda: ([], []))
    )


def size(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def group_of(name: str) -> Group:
    layer = _LAYER.search(name)
    tower = next((tower for tower, words in _TOWERS.items() if words.search(name)), "text")
    return tower, int(layer[1]) if layer else None


def match(wanted: list[Tensor], stored: Contents) -> Matching:
    by_key: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    for tensor in _weights(stored.tensors):
        by_key[_key(tensor.name)].append(tensor)
    renamed = _gguf_names(stored, wanted) if stored.format == "gguf" else {}
    matching = Matching()
    for tensor in _weights(wanted):
        module, _, kind = tensor.name.rpartition(".")
        names = [tensor.name, *renamed.get(_key(tensor.name), ())]
        names += [f"{name}.{kind}" for name in renamed.get(_key(module), ())]
        if found := next(filter(None, (by_key.get(_key(name)) for name in names)), None):
            found.sort(key=lambda one: one.name != tensor.name)
            matching.pairs.append((tensor, found.pop(0)))
        else:
            matching.rest[group_of(tensor.name)][0].append(tensor)
    for tensor in (one for left in by_key.values() for one in left):
        matching.rest[group_of(tensor.name)][1].append(tensor)
    return matching


def _weights(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if not _NOT_WEIGHTS.search(tensor.name)]


def _key(name: str) -> tuple[str, str]:
    return group_of(name)[0], _WRAPPERS.sub("", name)


def _gguf_names(stored: Contents, wanted: list[Tensor]) -> dict[tuple[str, str], list[str]]:
    """GGUF's names for each module, from the table that its converters use."""
    layers = max((group_of(tensor.name)[1] or 0 for tensor in wanted), default=0) + 1
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    # Qwen3-VL numbers its deepstack mergers from 0, and GGUF by the layers that feed them.
    fed = {int(found[1]) for one in stored.tensors if (found := _DEEPSTACK.match(one.name))}
    mergers = {f"v.deepstack.{n}": f"v.deepstack.{layer}" for n, layer in enumerate(sorted(fed))}
    for architecture, called in gguf.MODEL_ARCH_NAMES.items():
        if called in (stored.architecture, "clip"):
            for theirs, (_, ours) in gguf.TensorNameMap(architecture, layers).mapping.items():
                name = _DEEPSTACK.sub(lambda found: mergers.get(found[0], "absent"), ours)
                names[group_of(ours)[0], _key(theirs)[1]].append(name)
    return names
