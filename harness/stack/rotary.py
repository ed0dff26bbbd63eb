"""Rotary embeddings for positions that do not simply count upwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
        cos, sin = self._factors
        if (width := cos.shape[-1]) < x.shape[-1]:
            return mx.concatenate([self(x[..., :width]), x[..., width:]], axis=-1)
        if self.adjacent:
            partners = x.reshape(*x.shape[:-1], -1, 2)[..., ::-1]
        else:
            partners = x.reshape(*x.shape[:-1], 2, -1)[..., ::-1, :]
        return (x * cos + partners.reshape(x.shape) * sin).astype(x.dtype)

    @cached_property
    def _factors(self) -> tuple[mx.array, mx.array]:
        """For each channel, the weight of itself and of its partner. All layers share them."""
        cos, sin, axis = mx.cos(self.angles), mx.sin(self.angles), -1 if self.adjacent else -2
        return mx.stack([cos, cos], axis).flatten(-2), mx.stack([-sin, sin], axis).flatten(-2)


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
