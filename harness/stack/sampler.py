"""From logits to a token: bias, penalties, temperature, top-k, top-p, min-p, in that order.

It runs in NumPy with a generator for each request, so a seed means the same on every device and
whatever else is being decoded.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.core.request import Sampling

Logits = NDArray[np.float32]
Scores = NDArray[np.float64]


class Sampler:
    def __init__(self, sampling: Sampling, prompt_ids: Sequence[int]) -> None:
        self.sampling = sampling
        self.prompt_ids = prompt_ids
        self.random = np.random.default_rng(sampling.seed)

    def __call__(self, logits: Logits, generated: Sequence[int]) -> int:
        scores = self.penalised(self.biased(logits), self.history(generated))
        if self.sampling.temperature == 0:
            return int(scores.argmax())
        return self.draw(self.probabilities(scores))

    def history(self, generated: Sequence[int]) -> Sequence[int]:
        """The tokens that the penalties see."""
        tokens = [*self.prompt_ids, *generated] if self.sampling.penalize_prompt else generated
        return tokens[-self.sampling.window :]  # -0 keeps all

    def biased(self, logits: Logits) -> Scores:
        scores = logits.astype(np.float64)
        for token, bias in self.sampling.logit_bias.items():
            scores[token] += bias
        return scores

    def penalised(self, scores: Scores, history: Sequence[int]) -> Scores:
        sampling, penalty = self.sampling, self.sampling.repetition_penalty
        tokens, counts = np.unique(np.array(history, np.int64), return_counts=True)
        scores, seen = scores.copy(), scores[tokens]
        with np.errstate(over="ignore", invalid="ignore"):
            seen = np.where(seen > 0, seen / penalty, seen * penalty)
            scores[tokens] = seen - counts * sampling.frequency_penalty - sampling.presence_penalty
        return scores

    def probabilities(self, scores: Scores) -> Scores:
        """The distribution that is drawn from. The best token survives every filter."""
        sampling = self.sampling
        scores = np.nan_to_num(scores)  # extreme penalties overflow
        with np.errstate(over="ignore"):
            weights: Scores = np.exp((scores - scores.max()) / sampling.temperature)
        if sampling.top_k or sampling.top_p < 1:
            order = np.argsort(-scores, kind="stable")
            keep = sampling.top_k or len(order)
            if sampling.top_p < 1:
                mass = np.cumsum(weights[order[:keep]])
                keep = int(np.searchsorted(mass, sampling.top_p * mass[-1])) + 1
            weights[order[keep:]] = 0
        weights[weights < sampling.min_p] = 0  # the best token's weight is 1
        weights /= weights.sum()
        return weights

    def draw(self, probabilities: Scores) -> int:
        return int(self.random.choice(len(probabilities), p=probabilities))
