"""The arithmetic of penalties, applied to raw logits that an engine has shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.judge.distances import Logits

NEUTRAL = {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}


@dataclass(frozen=True)
class Window:
    """Which earlier tokens a penalty acts on."""

    size: int  # 0 is all of them
    prompt_counts: bool

    def history(self, prompt: Sequence[int], answer: Sequence[int]) -> list[int]:
        return [*(prompt if self.prompt_counts else ()), *answer][-self.size :]


@dataclass(frozen=True)
class GreedyAnswer:
    """A greedy answer, with the raw logits from which each token was chosen."""

    prompt: Sequence[int]
    ids: Sequence[int]
    logits: Logits


def plausible_windows(window: int | None = None, prompt_counts: bool | None = None) -> list[Window]:
    """What engines are known to do with whatever a request leaves open."""
    windows = (20, 64, 0) if window is None else (window,)
    prompts = (False, True) if prompt_counts is None else (prompt_counts,)
    return [Window(size, counts) for size in windows for counts in prompts]


def threshold(answer: GreedyAnswer, parameter: str, window: Window) -> tuple[float, int]:
    """The smallest penalty that changes a token of an unpenalised answer, and that token's step.

    It is infinite if no penalty would.
    """
    best = (math.inf, 0)
    for step, (chosen, row) in enumerate(zip(answer.ids, answer.logits, strict=False)):
        counts = _counts(window.history(answer.prompt, answer.ids[:step]), len(row))
        if parameter != "frequency_penalty":
            counts = np.minimum(counts, 1)
        rivals = counts < counts[chosen]
        if not rivals.any():
            continue
        own = float(row[chosen])
        if parameter == "repetition_penalty":
            value = _ratio(own, float(row[rivals].max()))
        else:
            value = float(((own - row[rivals]) / (counts[chosen] - counts[rivals])).min())
        best = min(best, (max(value, NEUTRAL[parameter]), step))
    return best


def first_wrong_choice(
    answer: GreedyAnswer, penalty: float, window: Window, slack: float
) -> int | None:
    """The first step whose token is not the best one under this repetition penalty."""
    for step, (chosen, row) in enumerate(zip(answer.ids, answer.logits, strict=False)):
        seen = _counts(window.history(answer.prompt, answer.ids[:step]), len(row)) > 0
        scores = np.where(seen, np.where(row > 0, row / penalty, row * penalty), row)
        if scores.max() - scores[chosen] > slack:
            return step
    return None


def _ratio(own: float, rival: float) -> float:
    """A positive logit is divided by the penalty and a negative one multiplied: no sign changes."""
    if own > 0:
        return own / rival if rival > 0 else math.inf
    return rival / own if own < 0 else math.inf


def _counts(history: list[int], vocabulary: int) -> NDArray[np.intp]:
    known = np.array([token for token in history if 0 <= token < vocabulary], np.intp)
    return np.bincount(known, minlength=vocabulary)
