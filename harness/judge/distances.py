"""Distances between two engines' logits, one figure for each step."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from harness.judge.claims.probabilities import MASKED, kl_share

Logits = NDArray[np.float32]  # [steps, vocabulary]
Figures = NDArray[np.float64]  # [steps]

_LEADERS = 5


def divergences(reference: Logits, other: Logits) -> Figures:
    """KL(reference || other), in nats. Infinite where `other` is not a distribution."""
    rows = log_probabilities(reference, other)
    figures: Figures = np.array([kl_share(p, q, np.exp).sum() for p, q in rows])
    return np.nan_to_num(figures, nan=np.inf, posinf=np.inf).clip(min=0.0)


def log_probabilities(reference: Logits, other: Logits) -> Iterator[tuple[Figures, Figures]]:
    return ((_log_softmax(wanted), _log_softmax(got)) for wanted, got in _rows(reference, other))


def shifts(reference: Logits, other: Logits) -> Figures:
    """How far the margins among the reference's leading tokens move.

    KL hides an error at a step where the model is sure. This does not, and it bounds the margin
    that the error could overturn.
    """
    figures = []
    for wanted, got in _rows(reference, other):
        leaders = np.argpartition(wanted, -_LEADERS)[-_LEADERS:]
        figures.append(np.ptp(wanted[leaders] - got[leaders]))
    return np.nan_to_num(np.array(figures), nan=np.inf, posinf=np.inf)


def gaps(logits: Logits, ids: tuple[int, ...]) -> Figures:
    """How far each token lies below the best one of its step."""
    pairs = zip(logits, ids, strict=False)
    return np.array([row.max() - row[i] if i < len(row) else np.inf for row, i in pairs], float)


def _rows(reference: Logits, other: Logits) -> "zip[tuple[Figures, Figures]]":
    # Engines pad the vocabulary differently, and may mask a token with minus infinity.
    width = min(reference.shape[1], other.shape[1])
    first, second = (
        (np.maximum(row[:width].astype(np.float64), MASKED) for row in logits)
        for logits in (reference, other)
    )
    return zip(first, second, strict=False)


def _log_softmax(row: Figures) -> Figures:
    with np.errstate(invalid="ignore"):
        centred = row - row.max()
    result: Figures = centred - np.log(np.exp(centred).sum())
    return result
