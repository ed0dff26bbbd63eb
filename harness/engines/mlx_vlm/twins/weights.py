"""Random weights for any MLX model, scaled so that its answer depends on everything.

It does for the engine's classes what `checkpoints/twins/generic/weights.py` does for transformers',
with the same reserved channels, and knows a tensor only by its name and its shape.
"""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from harness.engines.workers import observing

Tensors = dict[str, Any]
Logits = Callable[[], Any]  # runs the model on a sample, and gives [positions, vocabulary]

LOGIT_SPREAD, SCORE_GAIN, POSITION_SPREAD, TOWER_GAIN = 1.4, 1.4, 0.4, 0.5
MUTE, LEVEL, RESERVED = slice(-8, -4), slice(-4, None), slice(-8, None)
_NORM = r"norm|(^|[._])ln(\b|_|\d)"
_QUERY_OR_KEY = r"\.((q|k|query|key)_(b_)?(proj|\w*norm)|w[qk]|\w*qkv\w*|c_attn)\.weight"
_MORE = ".new_"  # in the name of a table for the tokens that were added to a vocabulary
_HEAD = "head|output|ff_out"
_TOWER = r"vis(ion|ual)|\bvit\b|\bvpm\b|sam_"


def drawn(model: Any, seed: int, vocabulary: int, spoken: list[int], most: int) -> Tensors:
    """Each tensor depends on the seed and its name. The model will say only `spoken` tokens."""
    usual = dict(tree_flatten(model.parameters()))
    if sum(tensor.size for tensor in usual.values()) > most:
        raise ValueError(f"no rule cuts the size of {max(usual, key=lambda n: usual[n].size)}")
    tables = _tables(usual, vocabulary)
    width = usual[tables[0]].shape[1]
    tensors = {}
    for name, tensor in usual.items():
        if not (tensor.size and mx.issubdtype(tensor.dtype, mx.floating)):
            tensors[name] = tensor
            continue
        values = _noise(seed, name, tensor.shape)
        if name in tables:
            values[:, MUTE], values[:, LEVEL] = 2, 1
            values[[] if _MORE in name else spoken, MUTE] = 1
            values /= math.sqrt(width) if re.search(_HEAD, name) and len(tables) > 1 else 1
        else:
            values = np.array(_scaled(name, tensor, values), np.float32)
            _keep_off_reserved(name, values, width)
        tensors[name] = mx.array(values)
    return tensors


def steered(
    model: Any, tensors: Tensors, seed: int, vocabulary: int, spoken: list[int], logits: Logits
) -> Tensors:
    """Measures what the architecture's own multipliers do, and makes up for them."""
    tensors, tables = dict(tensors), _tables(tensors, vocabulary)
    width = tensors[tables[0]].shape[1]

    def put(name: str, value: Any) -> None:
        tensors[name] = value
        model.load_weights([(name, value)], strict=False)

    seen = _norms_run(model, width, logits)
    for name in tables:
        if len(tables) == 1 or not re.search(_HEAD, name):
            put(name, tensors[name] / (seen[0][2] if seen else math.sqrt(width)))
    # With no norm to carry it, the gain goes into the output layer.
    last, offset = (seen[-1][0], seen[-1][1]) if seen else (tables[-1], 0)
    plain = tensors[last] + offset
    if seen:
        plain[RESERVED] = 1
    # Random signs keep a tied token from choosing itself for ever.
    signs = np.sign(_noise(seed, "signs", (width,)))
    signs[MUTE], signs[LEVEL] = -1, 1
    gain = signs / 64 / _rounded(min(float(tensors[name].std()) for name in tables))
    put(last, plain * mx.array(gain) - offset)
    rows = logits()[:, :vocabulary]
    said = rows[:, spoken]
    gap = float((said.mean(-1) - np.median(rows, -1)).mean())
    gain[:-8] *= _rounded(LOGIT_SPREAD / float(said.std(-1).mean()))
    gain[RESERVED] *= _rounded((math.log(rows.shape[-1]) + 7) / max(gap, 1e-4))
    put(last, plain * mx.array(gain) - offset)
    return {name: _losing_nothing(tensor) for name, tensor in tensors.items()}


def _losing_nothing(tensor: Any) -> Any:
    """Rounded so that a conversion to either half-width type keeps it."""
    is_float = tensor.dtype == mx.float32
    return tensor.astype(mx.bfloat16).astype(mx.float16).astype(mx.float32) if is_float else tensor


def _tables(tensors: Tensors, vocabulary: int) -> list[str]:
    """The token embeddings, and then any output layer."""
    shapes = {
        name: tensor.shape
        for name, tensor in tensors.items()
        if tensor.ndim == 2
        and (abs(len(tensor) - vocabulary) <= 128 or _MORE in name)
        and re.search(f"emb|wte|{_HEAD}", name)
        and not re.search(rf"\.\d+\.|per_layer|pos|wpe|{_TOWER}", name)
    }
    if not shapes:
        raise ValueError(f"it has no embeddings of {vocabulary} tokens")
    width = max(shape[1] for shape in shapes.values())
    found = (name for name, shape in shapes.items() if shape[1] == width)
    return sorted(found, key=lambda name: bool(re.search(_HEAD, name)))


def _noise(seed: int, name: str, shape: Any) -> Any:
    random = np.random.RandomState([seed % 2**32, zlib.crc32(name.encode())])
    return np.asarray(random.standard_normal(tuple(shape)), np.float32)


def _scaled(name: str, tensor: Any, noise: Any) -> Any:
    leaf, gain = name.rpartition(".")[2], SCORE_GAIN if re.search(_QUERY_OR_KEY, name) else 1
    if leaf == "A_log":  # a slow decay, or linear attention forgets the image within a few tokens
        return -3.5 + 0.5 * noise
    if "bias" in leaf:
        return 0.1 * noise
    if re.search(r"pos(ition)?_?emb|positional|rel_pos|wpe", name):
        return POSITION_SPREAD * noise
    if noise.squeeze().ndim < 2 or re.search("freq|cos|sin(?!k)", leaf):
        usual = np.array(tensor.astype(mx.float32))
        if re.search(_NORM, name):
            return gain * usual + 0.15 * noise
        # A gate or a scale is often shut at first. What varies was computed, or is random already.
        return 0.8 + 0.1 * noise if usual.size and usual.min() == usual.max() else usual
    if re.search(r"emb(ed|edding|eddings)?(_tokens\w*)?(\.weight)?$", name) and "patch" not in name:
        return noise
    is_stack = noise.ndim == 3 and "conv" not in name  # of experts, or of heads
    weight = gain * noise / math.sqrt(noise.shape[-1] if is_stack else noise[0].size)
    if re.search(r"patch_?(emb|conv)", name):  # or white paper would drown the ink
        weight -= 0.7 * weight.mean(tuple(range(1, weight.ndim)), keepdims=True)
    is_output = re.search(r"\.\d+\..*(out_proj|o_proj|\.proj|fc2|down_proj)\.weight", name)
    return weight * (TOWER_GAIN if is_output and re.search(_TOWER, name) else 1)


def _keep_off_reserved(name: str, values: Any, width: int) -> None:
    if values.ndim == 1 and "bias" not in name:
        return
    if re.search(r"wpe|pos(ition)?_?emb|ngram", name) and values.shape[-1:] == (width,):
        values[..., RESERVED] = 0
    elif values.ndim == 3 and values.shape[1] == width:
        values[:, RESERVED] = 0
    elif values.ndim in (1, 2) and len(values) == width:
        values[RESERVED] = 0


def _norms_run(model: Any, width: int, logits: Logits) -> list[tuple[str, int, float]]:
    """Each norm of the text model as it runs: its weight, what it adds to that, and its input."""
    norms = {
        id(module): f"{name}.weight"
        for name, module in model.named_modules()
        if "norm" in type(module).__name__.lower() and not re.search(f"{_TOWER}|x_norm", name)
        if getattr(module.get("weight"), "shape", None) == (width,)
    }
    calls: list[tuple[Any, Any]] = []

    def note(original: Any, module: Any, *given: Any, **named: Any) -> Any:
        if id(module) in norms and given:
            calls.append((module, given[0]))
        return original(module, *given, **named)

    kinds = {type(module) for module in model.modules() if id(module) in norms}
    with observing.wrapped(*((kind, "__call__", note) for kind in kinds)):
        logits()
    return [
        (norms[id(module)], _offset(module, x), _rounded(float(x.reshape(-1, width)[-1].std())))
        for module, x in calls[:1] + calls[-1:]
    ]


def _offset(norm: Any, x: Any) -> int:
    kept, norm.weight = norm.weight, mx.zeros_like(norm.weight)
    size = float(mx.abs(norm(x)).mean())
    norm.weight = kept
    return int(size > 0.3)


def _rounded(measured: float) -> float:
    """So coarse that another processor's arithmetic gives the same weights."""
    if not 0 < measured < math.inf:
        raise ValueError("its logits are not finite, or do not vary")
    return float(2 ** (round(2 * math.log2(measured)) / 2))
