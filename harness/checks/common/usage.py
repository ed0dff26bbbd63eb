"""Whether an engine's token counts are evidence. Ask only when a count looks wrong.

Servers and proxies leave out image tokens, count only what missed their cache, or send constants.
A count is distrusted when it stands still although the answer shows that the input moved.
"""

from typing import Literal

from harness.checks.common.comparing import different
from harness.checks.common.requests import TEXT_ONLY, image_request, text_only
from harness.checks.scenario import Subject
from harness.core.generation import Exchange
from harness.core.request import Request, prompt

Count = Literal["text", "images", "completion"]
_LONGER = "Forget that. List the planets in order, from the nearest to the sun, with their moons."


def trusted(subject: Subject, *counts: Count) -> bool:
    """By default, whether prompt tokens count both text and images."""
    return not any(distrust(subject, count) for count in counts or ("text", "images"))


def distrust(subject: Subject, count: Count) -> str | None:
    """Why the count cannot be trusted, as a sentence."""

    def ask(request: Request) -> Exchange:
        return subject.driver.first_answer(request, "testing the token counts")

    if count == "text":
        less = ask(text_only(subject))
        more = ask(prompt(f"{TEXT_ONLY} {_LONGER}", max_tokens=less.request.sampling.max_tokens))
        shown = (less, more)
    elif count == "images":
        less = ask(prompt(subject.card.prompt, max_tokens=1))
        more = ask(image_request(subject, "A"))
        shown = (more, ask(image_request(subject, "B")))
    else:
        more = ask(image_request(subject, "A"))
        less = ask(more.request.sampled(max_tokens=2))
        shown = (less, more)
    if any(exchange.failure for exchange in (less, *shown)):
        return None
    field = "completion_tokens" if count == "completion" else "prompt_tokens"
    before, after = (getattr(exchange.answer, field) for exchange in (less, more))
    if not after or before is None:
        return f"The engine does not count {field.replace('_', ' ')}"
    if count == "text":
        again = subject.driver.control(more.request, "testing the token counts again").generation
        if again and again.prompt_tokens != after:
            return f"One request counts {after} prompt tokens, and then {again.prompt_tokens}"
    if after > before or not different(subject, *shown).passed:
        return None
    more_of = {"text": "a longer prompt", "images": "an image", "completion": "a longer answer"}
    return f"With {more_of[count]} the engine's {field} go from {before} to {after}"


def longer_than(subject: Subject, exchange: Exchange, tokens: int) -> bool:
    """Whether the answer surely has more than so many tokens."""
    if len(exchange.said.split()) > tokens:
        return True
    return (exchange.answer.completion_tokens or 0) > tokens and trusted(subject, "completion")
