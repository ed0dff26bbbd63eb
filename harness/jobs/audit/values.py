"""The values of the tensors: sound in themselves, and as near to the source's as rounding allows.

Both are judged in one pass, since reading and dequantising is most of an audit's time.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from harness.jobs.audit.contents import Array, Contents, Problem, Tensor
from harness.jobs.audit.forms import forms
from harness.jobs.audit.matching import group_of, match, size
from harness.jobs.audit.structure import is_laid_out_as

# No quantiser shares a scale among more values than this.
_BLOCK = 256
_AT_ONCE = 256 * _BLOCK  # values that are compared at a time, which keeps them in the CPU's cache
# Rounding errs by half a step at worst. Quantisers that clip outliers on purpose go a little over.
_STEPS = 0.75
# Any copy may have passed through bfloat16, and through float16, whose smallest step this is.
_RELATIVE, _ABSOLUTE = 2.0**-8, 2.0**-24
_WRONG = "The model will load, and its answers will be wrong"


@dataclass
class Values:
    broken: list[Problem] = field(default_factory=list)  # whatever the source has
    changed: list[Problem] = field(default_factory=list)
    unmatched: list[Tensor] = field(default_factory=list)  # in a layout that we cannot undo


def read_values(contents: Contents, source: Contents | None) -> Values:
    found = Values()
    compared = set()
    if source:
        matching = match(source.tensors, contents)
        for wanted, stored in matching.pairs:
            compared.add(stored.name)
            _compare(wanted, stored, contents, source, found)
        for wanted_rest, stored_rest in matching.rest.values():
            _by_content(wanted_rest, stored_rest, contents, source, found)
    for tensor in contents.tensors:
        if tensor.read and tensor.name not in compared:
            found.broken += _unsound(tensor, tensor.read())
    return found


def _unsound(tensor: Tensor, values: Array) -> Iterator[Problem]:
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        what = f"has {np.count_nonzero(~np.isfinite(values)):,} values that are NaN or infinite"
        yield Problem(tensor.where, what, "Answers will be empty, or one token over and over")
    # A bias may be zero, and so may a norm that is stored as its distance from 1.
    elif low == high == 0 and sum(length > 1 for length in tensor.shape) > 1:
        yield Problem(tensor.where, "is all zeros", _WRONG)


def _compare(
    wanted: Tensor, stored: Tensor, contents: Contents, source: Contents, found: Values
) -> None:
    if not (wanted.read and stored.read):
        return
    values, original = stored.read(), wanted.read()
    if original.any():
        found.broken += _unsound(stored, values)
    if contents.format == "gguf" and stored.name in ("token_embd.weight", "output.weight"):
        # Converters pad the vocabulary, or cut its padding. Lost tokens have a check of their own.
        values, original = values[: len(original)], original[: len(values)]
    elif not is_laid_out_as(wanted, stored, contents):
        what = f"has the shape {stored.shape}, and the source's {wanted.shape}"
        found.changed.append(Problem(stored.where, what, "Engines will refuse to load it"))
        return
    best = math.inf
    for form in forms(original, stored, contents, source):
        has_other_axes = form.ndim == values.ndim > 2 and form.shape != values.shape
        if has_other_axes and contents.format != "gguf":
            continue
        if (best := min(best, excess(form, values, wanted.bits, stored.bits))) <= 1:
            return
    precision = f"{stored.bits}-bit quantisation" if stored.bits else "rounding"
    how = f"{best:,.1f} times as much as" if math.isfinite(best) else "more than"
    what = f"differs from the source's {wanted.name} by {how} {precision} explains"
    found.changed.append(Problem(stored.where, what, _WRONG))


def excess(original: Array, values: Array, *bits: int | None) -> float:
    """The largest error of any block, over the error that its precision explains.

    The limit comes from the source's values, so damaged scales cannot widen it.
    """
    if original.size != values.size:
        return math.inf
    allowed = _RELATIVE + sum(_STEPS * 2 / (2**one - 1) for one in bits if one)
    original, values, worst = original.reshape(-1), values.reshape(-1), 0.0
    for start in range(0, len(values), _AT_ONCE):
        wanted = original[start : start + _AT_ONCE]
        starts = np.arange(0, len(wanted), _BLOCK)
        with np.errstate(all="ignore"):
            squares = np.square(values[start : start + _AT_ONCE] - wanted)
            errors = np.sqrt(np.add.reduceat(squares, starts) / min(len(wanted), _BLOCK))
            limits = allowed * np.maximum.reduceat(np.abs(wanted), starts) + _ABSOLUTE
            most = float((errors / limits).max())
        worst = max(worst, most) if math.isfinite(most) else math.inf
    return worst


def _by_content(
    wanted: list[Tensor], stored: list[Tensor], contents: Contents, source: Contents, found: Values
) -> None:
    """Pair what no name pairs: tensors that were renamed, cut into parts or joined."""
    wanted, stored = ([one for one in side if one.read] for side in (wanted, stored))
    for wholes, parts in ((wanted, stored), (stored, wanted)):
        for whole in sorted(wholes, key=size):
            if pieces := _pieces(whole, parts, is_source=wholes is wanted):
                wholes.remove(whole)
                parts[:] = [part for part in parts if part not in pieces]
    wanted = [one for one in wanted if not _may_be_dropped(one, contents, source)]
    stored = [one for one in stored if not _is_copy_of_embeddings(one, source)]
    for one, other in itertools.product(list(wanted), list(stored)):
        if one in wanted and other in stored and one.shape == other.shape:
            wanted.remove(one)
            stored.remove(other)
            _compare(one, other, contents, source, found)
    if wanted and sum(map(size, wanted)) == sum(map(size, stored)):
        found.unmatched += stored
        return
    for one in wanted:
        what = "of the source has no counterpart"
        found.changed.append(Problem(one.where, what, "Engines will refuse it, or answer wrongly"))
    for one in stored:
        found.changed.append(Problem(one.where, "is not in the source", "Engines may refuse it"))


def _pieces(whole: Tensor, parts: list[Tensor], *, is_source: bool) -> list[Tensor]:
    """Those of `parts` that make up `whole` when laid end to end, if there are any."""
    if not (whole.read and any(size(part) <= size(whole) for part in parts)):
        return []
    values, at, pieces = whole.read().reshape(-1), 0, []
    while at < len(values):
        for part in parts:
            if part not in pieces and part.read and at + size(part) <= len(values):
                both = (values[at : at + size(part)], part.read())
                if excess(*(both if is_source else both[::-1]), whole.bits, part.bits) <= 1:
                    pieces.append(part)
                    at += size(part)
                    break
        else:
            return []
    return pieces


def _may_be_dropped(tensor: Tensor, contents: Contents, source: Contents) -> bool:
    """A tied output layer, and what comes after the layer whose features LLaVA takes."""
    tower, layer = group_of(tensor.name)
    if tensor.name.endswith("lm_head.weight"):
        return _is_tied(source)
    keys = ("vision_feature_layer", "vision_config.num_hidden_layers")
    last, depth = (one and one.value for one in map(source.model_settings.get, keys))
    is_cut = contents.format == "gguf" and tower == "vision"
    if not (is_cut and isinstance(last, int) and isinstance(depth, int)):
        return False
    return "post_layernorm" in tensor.name or (layer or 0) >= last % (depth + 1)


def _is_copy_of_embeddings(tensor: Tensor, source: Contents) -> bool:
    """A tied output layer, or the one row of them that Pixtral's mmproj holds."""
    if not (tensor.read and tensor.name.endswith(("lm_head.weight", "output.weight", "img_break"))):
        return False
    values = tensor.read()
    tokens = source.vocabulary.tokens if source.vocabulary else {}
    breaks = [number for number, token in tokens.items() if token == "[IMG_BREAK]"]
    rows = breaks if tensor.name.endswith("img_break") else slice(None)
    return any(
        one.read and excess(one.read()[rows], values, tensor.bits) <= 1
        for one in source.tensors
        if re.search(r"embed_tokens|embeddings?\.weight|wte", one.name)
        and group_of(one.name)[0] == "text"
    )


def _is_tied(source: Contents) -> bool:
    return any(
        key.endswith("tie_word_embeddings") and setting.value
        for key, setting in source.model_settings.items()
    )
