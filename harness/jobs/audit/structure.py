"""Tensors that are missing, unused or misshapen."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import gguf

from harness.jobs.audit.architecture import expected_tensors
from harness.jobs.audit.contents import Contents, Problem, Tensor
from harness.jobs.audit.errors import NotApplicableError
from harness.jobs.audit.matching import Matching, group_of, match, size
from harness.jobs.audit.read_safetensors import NO_LOAD

_PROJECTORS = ("mm.", "resampler.", "adapter.")
_MISSING = "Engines will refuse to load it, or will run that layer with random weights"
_UNUSED = "Strict loaders will refuse it, and the others will run without it"


def structure(contents: Contents) -> Iterator[Problem]:
    if contents.format == "gguf":
        yield from _against_metadata(contents)
        return
    if contents.unread:
        raise NotApplicableError(contents.unread)
    matchings = (match(layout, contents) for layout in expected_tensors(contents))
    best = min(
        matchings, key=lambda one: sum(len(a + b) for a, b in one.rest.values()), default=None
    )
    # With most names strange, this is a vendor's own layout and no damaged copy of transformers'.
    if best and 2 * len(best.pairs) > len(contents.tensors):
        yield from _against_config(best, contents)
    elif odd := list(_odd_layers(contents.tensors)):
        yield from odd
    else:
        raise NotApplicableError(
            f"transformers does not define this layout of {contents.architecture}, so only its "
            "layers were held to each other. Name what it was made from with --source"
        )


def is_laid_out_as(wanted: Tensor, stored: Tensor, contents: Contents) -> bool:
    """MLX has a convolution's channels last, and GGUF drops axes of length 1."""
    if len(wanted.shape) == len(stored.shape) == 3:  # loaders take stacked experts either way round
        return sorted(wanted.shape) == sorted(stored.shape)
    if contents.format == "safetensors" or len(wanted.shape) == len(stored.shape) < 3:
        return wanted.shape == stored.shape
    return size(wanted) == size(stored)


def _against_config(matching: Matching, contents: Contents) -> Iterator[Problem]:
    for wanted, stored in matching.pairs:
        if not is_laid_out_as(wanted, stored, contents):
            what = f"has the shape {stored.shape}, and config.json calls for {wanted.shape}"
            yield Problem(stored.where, what, NO_LOAD)
    for wanted_rest, stored_rest in matching.rest.values():
        needed = [tensor for tensor in wanted_rest if not tensor.optional]
        # MLX's loaders rename, split and stack some tensors, which keeps their number of values.
        if contents.format == "mlx" and sum(map(size, needed)) == sum(map(size, stored_rest)):
            continue
        for tensor in needed:
            yield Problem(tensor.name, "is in no file, though config.json calls for it", _MISSING)
        for tensor in stored_rest:
            yield Problem(tensor.where, "has no place in the model of config.json", _UNUSED)


def _against_metadata(contents: Contents) -> Iterator[Problem]:
    config, prefix = contents.config, contents.architecture
    named = {tensor.name: tensor for tensor in contents.tensors}
    yield from _odd_layers(contents.tensors)
    for tower, key in (("text", f"{prefix}.block_count"), ("vision", "clip.vision.block_count")):
        groups = map(group_of, named)
        layers = {layer for found, layer in groups if found == tower and layer is not None}
        if isinstance(count := config.get(key), int) and layers != set(range(count)):
            what = f"is {count}, and the file has {len(layers)} of those blocks"
            yield Problem(key, what, _MISSING if len(layers) < count else _UNUSED)
    known = set(gguf.TENSOR_NAMES.values())
    # An architecture that is newer than the gguf package may have tensors that are, too.
    for name in named if prefix in gguf.MODEL_ARCH_NAMES.values() else ():
        pattern = re.sub(r"(?<=^blk\.)\d+", "{bid}", name)
        if name.startswith("blk.") and known.isdisjoint([pattern, pattern.rpartition(".")[0]]):
            yield Problem(named[name].where, "is no tensor that llama.cpp knows", NO_LOAD)
    width = config.get(f"{prefix}.embedding_length")
    wanted = (len(contents.vocabulary.tokens) if contents.vocabulary else 0, width)
    if "token_embd.weight" not in named:
        yield Problem("token_embd.weight", "is in no file", NO_LOAD)
    for name in named.keys() & {"token_embd.weight", "output.weight"}:
        if named[name].shape != wanted:
            what = f"has the shape {named[name].shape}, and the metadata calls for {wanted}"
            yield Problem(named[name].where, what, NO_LOAD)
    projector = [one for name, one in named.items() if name.startswith(_PROJECTORS)]
    if not any(width in tensor.shape for tensor in projector):
        what = f"has no projector to the text model's width of {width}, so it is another model's"
        yield Problem(projector[0].file if projector else "The mmproj", what, NO_LOAD)


def _odd_layers(tensors: list[Tensor]) -> Iterator[Problem]:
    """One layer that lacks what all the others have, or has it in another shape, and no more.

    A model may well have several kinds of layer, but those differ in more than one tensor.
    """
    stacks: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for tensor in tensors:
        if found := re.fullmatch(r"(.*?)\.(\d+)\.(.*)", tensor.name):
            stacks[found[1]][found[2]][found[3]] = tensor
    for stack, layers in stacks.items():
        kinds = {
            n: frozenset((k, t.shape) for k, t in layer.items()) for n, layer in layers.items()
        }
        usual, count = Counter(kinds.values()).most_common(1)[0]
        for number, own in kinds.items() if 1 < count == len(layers) - 1 else ():
            if len({name for name, _ in own ^ usual}) == 1:
                name = min(own ^ usual)[0]
                shapes = (dict(own).get(name), dict(usual).get(name))
                what = "is {}, and in every other layer {}".format(*(s or "absent" for s in shapes))
                file = next(iter(layers[number].values())).file
                yield Problem(f"{file}: {stack}.{number}.{name}", what, NO_LOAD)
