"""How an engine's greedy answer responds to a penalty."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap

from harness.checks.decoding.penalties import (
    GreedyAnswer,
    Window,
    first_wrong_choice,
    plausible_windows,
)
from harness.core.engine import EngineInfo
from harness.core.generation import Exchange, Probe
from harness.core.text import counted
from harness.judge.loops.detect import find_loop

EXTREME, UTMOST = 5.0, 100.0
_OPENAI_LIMIT = 2.0  # a penalty within it may be too weak to change any token
_WIDEST_WINDOW = 256
_NEARBY = 8  # words, which is within the shortest window that any engine has


@dataclass(frozen=True)
class Extremes:
    """What a penalty does at its extreme values."""

    answers: list[Exchange]
    value: float  # the last one that the engine took
    acts: bool
    must_act: bool  # it is strong, and the answer has repeats for it to act on


def try_extremes(
    info: EngineInfo, name: str, control: Exchange, ask: Callable[[float], Exchange]
) -> Extremes:
    """`ask` gets the answer to the control's request at one value of the penalty `name`."""
    is_ratio = name == "repetition_penalty"
    value = info.penalty_up_to(EXTREME) if is_ratio else _OPENAI_LIMIT
    answers = [ask(value)]
    acts = not unchanged(control, answers[0])
    if not acts and (not is_ratio or info.penalty_up_to(UTMOST) == UTMOST):
        answers.append(ask(UTMOST))
        if answers[1].generation:
            value, acts = UTMOST, not unchanged(control, answers[1])
    return Extremes(answers, value, acts, value > _OPENAI_LIMIT and repeats_itself(control.said))


def logits_probe(info: EngineInfo) -> Probe:
    """Only looks on, so the request stays an ordinary one."""
    shown = "logits" in info.shows and "prompt_ids" in info.shows
    return Probe(observe=("prompt_ids", "logits") if shown else ())


def with_logits(exchange: Exchange) -> GreedyAnswer | None:
    trace, ids = exchange.answer.trace, exchange.answer.token_ids
    if trace.logits is None or trace.prompt_ids is None or not ids:
        return None
    return GreedyAnswer(trace.prompt_ids, ids, trace.logits)


def misapplied_at(answer: GreedyAnswer, penalty: float, slack: float) -> int | None:
    """The step by which every usual reading of the penalty has been contradicted, if any."""
    steps = [first_wrong_choice(answer, penalty, window, slack) for window in plausible_windows()]
    return None if None in steps else max(step for step in steps if step is not None)


def misreading(answers: dict[float, GreedyAnswer], slack: float) -> str:
    """What an engine made of these penalties, where one change explains every token."""

    def explains(penalty: float, answer: GreedyAnswer, window: Window) -> bool:
        return first_wrong_choice(answer, penalty, window, slack) is None

    def is_weaker(penalty: float, answer: GreedyAnswer) -> bool:
        fits = [misapplied_at(answer, penalty ** (n / 50), slack) is None for n in range(51)]
        return any(fits) and not fits[-1]

    for window in (w for size in range(1, _WIDEST_WINDOW) for w in plausible_windows(size)):
        if all(explains(*pair, window) for pair in answers.items()):
            return f"over a window of about {counted(window.size, 'token')}"
    return "more weakly than asked" if any(starmap(is_weaker, answers.items())) else "not as asked"


def unchanged(control: Exchange, other: Exchange) -> bool:
    ids = control.answer.token_ids, other.answer.token_ids
    return ids[0] == ids[1] if all(ids) else control.said == other.said


def repeats_itself(text: str) -> bool:
    """Whether a penalty would have anything to act on."""
    words = re.findall(r"\s\w+|[.,]", text)
    nearby = any(word in words[max(0, n - _NEARBY) : n] for n, word in enumerate(words))
    return nearby or find_loop(text) is not None
