"""How an engine's greedy answer responds to a repetition penalty."""

import re

from harness.core.engine import EngineInfo
from harness.core.generation import Exchange, Probe
from harness.decoding.penalties import Answer, first_wrong_choice, plausible_reaches
from harness.decoding.tokens import Tokens
from harness.scoring.loops import find_loop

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


def wrong_start(exchange: Exchange, answer: Answer, step: int, tokens: Tokens | None) -> str:
    """The text up to a wrongly chosen token, which a correct engine therefore cannot say."""
    text = tokens.decode(answer.ids[: step + 1], special=False) if tokens else exchange.text
    return text.rstrip("\ufffd").strip()


def unchanged(control: Exchange, other: Exchange) -> bool:
    ids = control.answer.token_ids, other.answer.token_ids
    return ids[0] == ids[1] if all(ids) else control.text == other.text


def repeats_itself(text: str) -> bool:
    """Whether a penalty would have anything to act on."""
    words = re.findall(r"\s\w+|[.,]", text)
    nearby = any(word in words[max(0, n - _NEARBY) : n] for n, word in enumerate(words))
    return nearby or find_loop(text) is not None
