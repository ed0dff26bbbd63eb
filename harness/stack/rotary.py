"""Rotary embeddings for positions that do not simply count upwards."""

from collections.abc import Sequence
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]  # [axes, length]: one axis, or time, row and column


@dataclass(frozen=True)
class Rotation:
    """Turns pairs of channels of [..., length, width]. Channels past the pairs are left alone."""

    angles: mx.array  # [length, pairs], float32
    adjacent: bool = False  # pair channel 2i with 2i + 1, and not i with i + pairs

    def __call__(self, x: mx.array) -> mx.array:
        pairs = self.angles.shape[-1]
        turned, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
        a, b = (turned[..., ::2], turned[..., 1::2]) if self.adjacent else turned.split(2, axis=-1)
        cos, sin = mx.cos(self.angles), mx.sin(self.angles)
        turned = mx.stack([a * cos - b * sin, b * cos + a * sin], axis=-1 if self.adjacent else -2)
        return mx.concatenate([turned.flatten(-2).astype(x.dtype), rest], axis=-1)


@dataclass(frozen=True)
class MultiAxisRope:
    """M-RoPE: each pair of channels follows one axis of the positions."""

    theta: float
    axes: Sequence[int]  # the axis of each pair
    adjacent: bool = False

    def at(self, positions: Positions) -> Rotation:
        pairs = len(self.axes)
        frequencies = 1 / self.theta ** (np.arange(pairs, dtype=np.float32) / pairs)
        angles = positions[list(self.axes)].T.astype(np.float32) * frequencies
        return Rotation(mx.array(angles), self.adjacent)
