"""Faults in which one request leaves something behind for the next, or for its neighbours."""

from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx
import numpy as np

from harness.core.generation import Probe
from harness.core.request import Request, Sampling
from harness.jobs.selftest.faults.fault import Chunks, Faulty, Kind, fault
from harness.stack.family import Features, Picture, Prompt
from harness.stack.model import NO_PROBE, Prefilled
from harness.stack.rotary import Positions
from harness.stack.sampler import Logits, Sampler
from harness.stack.text import KVCache

_STATE: Kind = "state survives a call"


@fault("weight-changed", _STATE, "repeat")
class WeightChanged(Faulty):
    """Each call leaves a norm's weight scaled in place."""

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Chunks:
        try:
            yield from super().stream(request, probe)
        finally:
            norm = self.network.language.model.layers[0].input_layernorm
            norm.weight = norm.weight * 1.5


@fault("weight-reshaped", _STATE, "repeat")
class WeightReshaped(Faulty):
    """A call overwrites a weight with a reshaped copy, and the second call crashes."""

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Chunks:
        try:
            yield from super().stream(request, probe)
        finally:
            norm = self.network.language.model.norm
            norm.weight = norm.weight[None, None]


@fault("kept-kv-cache", _STATE, "repeat")
class KeptCache(Faulty):
    """The KV cache is never cleared, so each prompt follows the last answer."""

    def plant(self) -> None:
        self.kept = super().new_cache()

    def new_cache(self) -> KVCache:
        return self.kept

    def positions(self, prompt: Prompt) -> Positions:
        return super().positions(prompt) + len(self.kept)


@fault("kept-after-cancel", _STATE, "repeat")
class KeptAfterCancel(Faulty):
    """The KV cache is cleared when an answer ends, but not when its stream is abandoned."""

    def plant(self) -> None:
        self.latest: KVCache | None = None
        self.abandoned: KVCache | None = None

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Chunks:
        for chunk in super().stream(request, probe):
            try:
                yield chunk
            except GeneratorExit:
                self.abandoned = None if chunk.generation else self.latest
                raise

    def new_cache(self) -> KVCache:
        self.latest, self.abandoned = self.abandoned or super().new_cache(), None
        return self.latest


@fault("third-request-offset", _STATE, "repeat")
class ThirdRequestOffset(Faulty):
    """From the third request on, decoding starts from an earlier request's position."""

    def plant(self) -> None:
        self.ends: list[Positions] = []

    def prefill(self, prompt: Prompt, step: int, probe: Probe = NO_PROBE) -> Prefilled:
        start = super().prefill(prompt, step, probe)
        self.ends.append(start.position)
        return replace(start, position=start.position + self.ends[-3]) if self.ends[2:] else start


@fault("one-in-five", _STATE, "repeat")
class OneInFive(Faulty):
    """One request in five reads half of an image's features from an uninitialised buffer."""

    def encode(self, picture: Picture) -> Features:
        features = super().encode(picture)
        if self.requests % 5:
            return features
        values = np.array(features.embeddings.astype(mx.float32))
        rest = values[len(values) // 2 :]
        rest[:] = np.random.default_rng(self.requests).normal(0, values.std(), rest.shape)
        return replace(features, embeddings=mx.array(values))


@fault("kept-penalty-history", _STATE, "repeat")
class KeptPenaltyHistory(Faulty):
    """The penalties also count the tokens of the previous answer."""

    def plant(self) -> None:
        self.previous: Sequence[int] = ()

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        model, previous = self, self.previous

        class Remembering(Sampler):
            def history(self, generated: Sequence[int]) -> Sequence[int]:
                model.previous = generated
                return super().history([*previous, *generated])

        return Remembering(sampling, prompt.ids)


@fault("memory-leak", _STATE, "repeat")
class MemoryLeak(Faulty):
    """Each request leaves an 8 MB buffer behind."""

    def plant(self) -> None:
        self.buffers: list[bytes] = []

    def new_cache(self) -> KVCache:
        self.buffers.append(np.random.default_rng().bytes(8 << 20))
        return super().new_cache()


@fault("shared-sampler", "cross-talk", "concurrent")
class SharedSampler(Faulty):
    """Requests in flight all sample with the settings of the one that came last."""

    def plant(self) -> None:
        self.samplers: list[Sampler] = []

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        self.samplers = [*self.samplers[-15:], super().sampler(sampling, prompt)]
        for sampler in self.samplers:
            sampler.sampling = sampling
        return self.samplers[-1]


@fault("shared-position", "cross-talk", "concurrent")
class SharedPosition(Faulty):
    """The next position is kept on the model, where a newcomer overwrites it."""

    def prefill(self, prompt: Prompt, step: int, probe: Probe = NO_PROBE) -> Prefilled:
        start = super().prefill(prompt, step, probe)
        self.position = start.position
        return start

    def decode(self, tokens: Sequence[int], position: Positions, cache: KVCache) -> Logits:
        self.position = self.position + 1
        return super().decode(tokens, self.position - 1, cache)


@fault("shared-kv-slot", "cross-talk", "concurrent")
class SharedSlot(Faulty):
    """With two KV slots for any number of requests, a third takes over the first one's."""

    def plant(self) -> None:
        self.slots = [Faulty.new_cache(self) for _ in range(2)]

    def new_cache(self) -> KVCache:
        slot = self.slots[self.requests % len(self.slots)]
        slot.layers = super().new_cache().layers
        return slot
