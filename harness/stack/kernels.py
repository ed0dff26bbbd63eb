"""Attention and activations.

MLX's Linux build computes exponentials one at a time. There, large float32 arrays are handed to
NumPy's vector routines in place; everywhere else these are MLX's own operations.
"""

import math
import sys
from collections.abc import Callable

import mlx.core as mx
import mlx.nn as nn
import numpy as np

ON_LINUX_CPU = sys.platform == "linux" and mx.default_device() == mx.cpu
_LARGE = 1 << 16  # elements; below this the hand-over costs more than it saves
_BLOCK = 1 << 20  # attention scores held at once


def attention(
    queries: mx.array, keys: mx.array, values: mx.array, scale: float, mask: mx.array | str | None
) -> mx.array:
    """Inputs are [batch, heads, length, width]. The mask is None, "causal" or an array."""
    batch, heads, length, _ = queries.shape
    seen = keys.shape[2]
    if isinstance(mask, mx.array) or length == 1 or not _suits_numpy(queries, length * seen):
        return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=mask)
    queries = queries * scale
    mx.eval(queries, keys, values)
    group = heads // keys.shape[1]
    rows = max(1, _BLOCK // seen)
    output = np.empty((batch, heads, length, values.shape[-1]), np.float32)
    for start in range(0, length, rows):
        end = min(start + rows, length)
        visible = seen - length + end if mask else seen
        future = np.triu(np.full((end - start,) * 2, -np.inf, np.float32), 1) if mask else None
        for item, head in np.ndindex(batch, heads):
            scores = queries[item, head, start:end] @ keys[item, head // group, :visible].T
            weights = np.asarray(scores)  # the same memory
            if future is not None:
                weights[:, start - end :] += future
            weights -= weights.max(axis=-1, keepdims=True)
            np.exp(weights, out=weights)
            mixed = np.asarray(scores @ values[item, head // group, :visible])
            output[item, head, start:end] = mixed / weights.sum(axis=-1, keepdims=True)
    return mx.array(output)


def _gate(x: mx.array, linear: float, cubic: float = 0.0) -> mx.array:
    """x * sigmoid(linear * x + cubic * x**3): each smooth activation but exact GELU."""
    if not _suits_numpy(x, x.size):
        return x * mx.sigmoid(x * (linear + cubic * x * x) if cubic else linear * x)
    source = np.asarray(x).reshape(-1)
    result = mx.zeros(x.shape)
    target = np.asarray(result).reshape(-1)
    with np.errstate(over="ignore"):
        for start in range(0, source.size, _LARGE):
            part = source[start : start + _LARGE]
            exponent = part * (-linear - cubic * part * part) if cubic else part * -linear
            np.exp(exponent, out=exponent)
            exponent += 1
            np.divide(part, exponent, out=target[start : start + _LARGE])
    return result


def _suits_numpy(x: mx.array, size: int) -> bool:
    return ON_LINUX_CPU and x.dtype == mx.float32 and size >= _LARGE


def silu(x: mx.array) -> mx.array:
    return _gate(x, 1.0)


def quick_gelu(x: mx.array) -> mx.array:
    return _gate(x, 1.702)


def tanh_gelu(x: mx.array) -> mx.array:
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return _gate(x, slope, slope * 0.044715)


# By transformers' names.
ACTIVATIONS: dict[str, Callable[[mx.array], mx.array]] = {
    "gelu": nn.gelu,
    "gelu_new": tanh_gelu,
    "gelu_pytorch_tanh": tanh_gelu,
    "quick_gelu": quick_gelu,
    "relu": nn.relu,
    "silu": silu,
}
