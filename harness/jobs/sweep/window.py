"""Measuring a penalty's real window, and whether the prompt counts, from the answer's text alone.

Logit bias confines the answer to three words. The filler wins even when penalised, and each of
the others wins only when it is not. So the timer returns exactly when it leaves the window, and
the marker, with which the prompt ends, comes at once only if the prompt does not count.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from harness.checks.decoding.tokens import Tokens
from harness.core.generation import Exchange
from harness.core.plain import DEFAULT_PENALTY_WINDOW
from harness.core.request import Request, Sampling

_WORDS = ("moon", "salt", "rain", "wind", "iron", "door", "hill", "stone", "river", "glass")
# Divided by the penalty, the filler still leads a model's own logits, which stay under about 30.
_BIASES, _PENALTY = (100.0, 75.0, 70.0), 2.5
_TEMPLATE_END = 19  # tokens that a template may put between the marker and the answer
_LONGEST = 256  # tokens; a longer window is reported as at least this


@dataclass(frozen=True)
class MeasuredWindow:
    least: int
    most: int | None  # None if the window outlasts the probe
    prompt_counts: bool | None  # None if the window is too short to tell


def measure_window(
    ask: Callable[[Request], Exchange], request: Request, tokens: Tokens | None
) -> MeasuredWindow | None:
    """With the request's own prompt, since a long one may be treated differently.

    None where the engine takes no logit bias, or applies it after the penalty.
    """
    said = " ".join(text for message in request.messages for text in message.texts)
    coded = {word: tokens.encode(f" {word}") for word in _WORDS} if tokens else {}
    words = [word for word, ids in coded.items() if len(ids) == 1 and word not in said][:3]
    if len(words) < 3:
        return None
    filler, timer, marker = words
    *earlier, last = request.messages
    final = last.parts[-1] if last.parts else None
    parts = (*last.parts[:-1], f"{final} {marker}") if isinstance(final, str) else None
    window = request.sampling.penalty_window
    probe = request.replace(
        messages=(*earlier, last.replace(parts=parts or (*last.parts, f"Say {marker}"))),
        sampling=Sampling(
            max_tokens=min(max(window or 0, DEFAULT_PENALTY_WINDOW), _LONGEST) + 8,
            repetition_penalty=_PENALTY,
            penalty_window=window,
            penalize_prompt=request.sampling.penalize_prompt,
            logit_bias={coded[w][0]: bias for w, bias in zip(words, _BIASES, strict=True)},
        ),
    )
    answer = ask(probe).generation
    spoken = re.findall(r"\S+", answer.text) if answer else []
    if len(spoken) < probe.sampling.max_tokens - 1 or set(spoken) - set(words):
        return None
    times = [step for step, word in enumerate(spoken) if word == timer]
    if not times or times[0] > 2 or spoken.count(filler) < len(spoken) // 2:
        return None
    prompt_counts = marker not in spoken[:3]
    if len(times) == 1:
        return MeasuredWindow(len(spoken) - 1 - times[0], None, prompt_counts)
    size = times[1] - times[0] - 1
    return MeasuredWindow(
        size, size, prompt_counts if prompt_counts or size > _TEMPLATE_END else None
    )
