"""Faults in which a sampling value is accepted and does not have its effect."""

from collections.abc import Sequence

import numpy as np

from harness.core.request import Sampling
from harness.jobs.selftest.faults.fault import Faulty, Kind, fault
from harness.stack.family import Prompt
from harness.stack.sampler import Sampler, Scores

_IGNORED: Kind = "a parameter is ignored"


@fault("dropped-penalty", _IGNORED, "penalty", stage="sampler")
class DroppedPenalty(Faulty):
    """The repetition penalty never reaches the sampler."""

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        return super().sampler(sampling.replace(repetition_penalty=1.0), prompt)


class _OnProbabilities(Sampler):
    def __init__(self, sampling: Sampling, prompt_ids: Sequence[int]) -> None:
        super().__init__(sampling.replace(repetition_penalty=1.0), prompt_ids)
        self.cost = np.log(sampling.repetition_penalty)

    def penalised(self, scores: Scores, history: Sequence[int]) -> Scores:
        scores = super().penalised(scores, history)
        scores[list(set(history))] -= self.cost
        return scores


@fault("weak-penalty", _IGNORED, "penalty", stage="sampler")
class WeakPenalty(Faulty):
    """The repetition penalty divides the probability, where it should divide the logit."""

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        return _OnProbabilities(sampling, prompt.ids)


@fault("presence-lost-with-image", _IGNORED, "params")
class PresenceLostWithImage(Faulty):
    """The presence penalty is passed on for text, and forgotten when there is an image."""

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        lost = sampling.replace(presence_penalty=0.0)
        return super().sampler(lost if prompt.pictures else sampling, prompt)


@fault("top-p-ignored", _IGNORED, "params")
class TopPIgnored(Faulty):
    """The value of top-p never reaches the sampler."""

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        return super().sampler(sampling.replace(top_p=1.0), prompt)


@fault("seed-ignored", _IGNORED, "params")
class SeedIgnored(Faulty):
    """All requests draw from one generator, which is seeded when the model loads."""

    def plant(self) -> None:
        self.random = np.random.default_rng(0)

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        sampler = super().sampler(sampling, prompt)
        sampler.random = self.random
        return sampler
