"""Whether a set of cases drifted as a whole."""

import math
from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
CONFIDENCE = 0.95


def interval(deltas: Sequence[float]) -> tuple[float, float, float]:
    """The mean of per-case differences, with its bootstrap interval: (mean, low, high).

    One case says nothing about spread, so its interval has no bounds.
    """
    if not deltas:
        raise ValueError("An interval needs at least one difference.")
    # Sorted, so that the order in which shards finished cannot move the bounds.
    values = np.sort(np.asarray(deltas, dtype=np.float64))
    mean = float(values.mean())
    if len(values) == 1:
        return mean, -math.inf, math.inf
    generator = np.random.default_rng(0)
    means = [generator.choice(values, len(values)).mean() for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return mean, min(float(low), mean), max(float(high), mean)
