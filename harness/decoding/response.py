"""How an engine's greedy answer responds to a repetition penalty."""

import re

import numpy as np

from harness.core.engine import EngineInfo
from harness.core.generation import Exchange, Probe
from harness.decoding.penalties import Answer, first_wrong_choice, plausible_reaches
from harness.scoring.loops import find_loop

_WIDEST_WINDOW = 256
_NEARBY = 8  # words, which is within the shortest window that any engine has


def logits_probe(info: EngineInfo) -> Probe:
    """Only looks on, so the request stays an ordinary one."""
    shown = "logits" in info.shows and "prompt_ids" in info.shows
    return Probe(observe=("prompt_ids", "logits") if shown else ())


def with_logits(exchange: Exchange) -> Answer | None:
    trace, ids = exchange.answer.trace, exchange.answer.token_ids
    if trace.logits is None or trace.prompt_ids is None or not ids:
        return None
    return Answer(trace.prompt_ids, ids, trace.logits)


def misapplied_at(answer: Answer, penalty: float, slack: float) -> int | None:
    """The step by which every usual reading of the penalty has been contradicted, if any."""
    steps = [first_wrong_choice(answer, penalty, reach, slack) for reach in plausible_reaches()]
    return None if None in steps else max(step for step in steps if step is not None)


def misreading(answer: Answer, penalty: float, slack: float) -> str:
    """What an engine made of a penalty that it misapplied, where one change explains each token."""
    for share in np.arange(0, 1, 0.02):
        if misapplied_at(answer, penalty**share, slack) is None:
            return "more weakly than asked"
    for window in range(1, min(len(answer.prompt) + len(answer.ids), _WIDEST_WINDOW)):
        reaches = plausible_reaches(window)
        if any(first_wrong_choice(answer, penalty, reach, slack) is None for reach in reaches):
            return f"over a window of about {window} tokens"
    return "not as asked"


def unchanged(control: Exchange, other: Exchange) -> bool:
    ids = control.answer.token_ids, other.answer.token_ids
    return ids[0] == ids[1] if all(ids) else control.said == other.said


def repeats_itself(text: str) -> bool:
    """Whether a penalty would have anything to act on."""
    words = re.findall(r"\s\w+|[.,]", text)
    nearby = any(word in words[max(0, n - _NEARBY) : n] for n, word in enumerate(words))
    return nearby or find_loop(text) is not None
