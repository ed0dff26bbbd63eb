"""One call works, and the image changes the answer."""

from collections.abc import Iterator

from harness.core.generation import Exchange
from harness.core.request import prompt
from harness.core.text import quoted
from harness.scenarios.inputs import image_request
from harness.scenarios.margins import differ, revealing
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, broken, held, unanswered

LONGER = 96  # tokens


def plan(subject: Subject) -> Iterator[Planned]:
    yield "answers", lambda: _answers(subject)
    yield "image-adds-tokens", lambda: _image_adds_tokens(subject)
    yield "image-changes-answer", lambda: _image_changes_answer(subject)


def _first_call(subject: Subject, label: str) -> Exchange:
    return subject.driver.fresh(image_request(subject, label), f"a first call (image {label})")


def _answers(subject: Subject) -> Finding:
    first = _first_call(subject, "A")
    if first.failure and first.failure.kind == "refused":
        refusal = unanswered(subject, [first])
        return Finding("fail", refusal.reason, refusal.evidence)
    if first.text.strip():
        return held(f"A first call answered {quoted(first.text)}", first)
    # A model may have nothing to say about one image.
    second = _first_call(subject, "B")
    if second.text.strip():
        return held(f"A first call answered {quoted(second.text)}", first, second)
    return broken("Two images both got an empty answer", "different_text", second, first)


def _image_adds_tokens(subject: Subject) -> Finding:
    seeing = _first_call(subject, "A")
    if seeing.answer.prompt_tokens is None:
        return Finding("skip", "The engine does not count prompt tokens")
    bare = prompt(subject.card.prompt, max_tokens=1)
    blind = subject.driver.fresh(bare, "a first call (text only)")
    with_image, without = seeing.answer.prompt_tokens, blind.answer.prompt_tokens or 0
    if with_image > without:
        return held(
            f"An image takes the prompt from {without} to {with_image} tokens", blind, seeing
        )
    reason = f"The image is ignored: {with_image} prompt tokens with it, and {without} without"
    return broken(reason, "more_prompt_tokens", seeing, blind)


def _image_changes_answer(subject: Subject) -> Finding:
    # Another size can change the prompt alone, so each pair is of one size. A weak model may
    # answer one pair alike, so it takes both to fail.
    for labels in ("AB", "CD"):
        one, other = (_first_call(subject, label) for label in labels)
        if one.text != other.text:
            return held(f"Images {' and '.join(labels)} get different answers", one, other)
    # A real model may open every answer alike, or have one word for every card.
    closer = [
        subject.driver.fresh(revealing(subject, e.request.sampled(max_tokens=LONGER)), e.label)
        for e in (one, other)
    ]
    if all(exchange.generation for exchange in closer) and differ(subject, *closer):
        return held("Images C and D change the probabilities, or a longer answer", *closer)
    reason = f"The image is ignored: different images get the same answer, {quoted(one.text)}"
    return broken(reason, "different_text", other, one)


SCENARIO = Scenario("load", plan)
