"""Faults in positions and in the KV cache, within one request."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from harness.core.generation import Probe
from harness.jobs.selftest.faults.fault import Faulty, Kind, fault
from harness.stack.family import Prompt
from harness.stack.model import NO_PROBE, Prefilled
from harness.stack.rotary import Positions
from harness.stack.sampler import Logits
from harness.stack.text import KVCache

_LONG: Kind = "long prompts and positions"


@fault("chunk-positions", _LONG, "long", stage="first logits")
class ChunkPositions(Faulty):
    """Positions start again from zero in each prefill chunk."""

    def forward(
        self, x: mx.array, positions: Positions, cache: KVCache, deepstack: Sequence[mx.array] = ()
    ) -> mx.array:
        restarted = positions - positions.min() if x.shape[1] > 1 else positions
        return super().forward(x, restarted, cache, deepstack)


@fault("chunk-loses-a-token", _LONG, "long")
class ChunkLosesAToken(Faulty):
    """Each prefill chunk after the first overwrites the last token of the one before."""

    def forward(
        self, x: mx.array, positions: Positions, cache: KVCache, deepstack: Sequence[mx.array] = ()
    ) -> mx.array:
        if x.shape[1] > 1 and len(cache):
            cache.layers = cache.copy(len(cache) - 1).layers
        return super().forward(x, positions, cache, deepstack)


@fault("stuck-cache", "a loop, or no stop", "crosscheck", stage="decoding")
class StuckCache(Faulty):
    """After 16 tokens the KV cache and the position stop advancing, and the answer loops."""

    def prefill(self, prompt: Prompt, step: int, probe: Probe = NO_PROBE) -> Prefilled:
        start = super().prefill(prompt, step, probe)
        vars(start.cache)["room"] = len(start.cache) + 16, start.position + 16
        return start

    def decode(self, tokens: Sequence[int], position: Positions, cache: KVCache) -> Logits:
        length, last = vars(cache).get("room", (None, position))
        full = len(cache) == length
        return super().decode(tokens, np.minimum(position, last), cache.copy() if full else cache)


@fault("decode-off-by-one", "engines diverge", "crosscheck", stage="decoding")
class DecodeOffByOne(Faulty):
    """Generated tokens are placed one position too far."""

    def decode(self, tokens: Sequence[int], position: Positions, cache: KVCache) -> Logits:
        return super().decode(tokens, position + 1, cache)


@fault("wrong-norm-epsilon", "engines diverge", "crosscheck", stage="first logits")
class WrongNormEpsilon(Faulty):
    """The text model's norms use an epsilon of 0.01, whatever the config says."""

    def plant(self) -> None:
        for layer in self.network.language.model.layers:
            layer.input_layernorm.eps = layer.post_attention_layernorm.eps = 1e-2
