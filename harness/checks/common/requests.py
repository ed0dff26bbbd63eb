"""The images and requests that scenarios share, so that they share fresh answers too."""

import random
import re
from collections.abc import Callable

from harness.cases.codes import draw_code, passage
from harness.checks.scenario import Subject
from harness.core.generation import Exchange
from harness.core.plain import MAX_OUTPUT_TOKENS
from harness.core.request import Image, Part, Request, prompt

Ask = Callable[[Request, str], Exchange]

# A and B are of one size, and C and D of another.
SIZES = {"A": (512, 512), "B": (512, 512), "C": (512, 320), "D": (512, 320), "E": (256, 448)}
TEXT_ONLY = "Name three rivers and say where each one ends."
ANSWER_TOKENS = 24
TWIN_TOKENS = 12  # a twin has no usual opening, so its first words already depend on everything
THINKING_TOKENS = 2048
FAST_SECONDS = 1.5  # a request
SAMPLE_WORDS = 64
_PIXELS_A_WORD = 128 * 128
_WORDS = "stone river lamp field north bread glass winter horse paper green small house road"


def in_depth(subject: Subject) -> bool:
    """Whether checks may send many requests. The checks are the same either way."""
    if subject.thorough or subject.card.twin:
        return True
    return _opening(subject, "A").seconds <= FAST_SECONDS


def answer_length(subject: Subject) -> int:
    """Short, unless the model thinks and its thinking opens alike whatever the image is."""
    if subject.card.twin:
        return TWIN_TOKENS
    if not thinks(first := _opening(subject, "A")):
        return ANSWER_TOKENS
    second = _opening(subject, "B")
    # An engine that varies may change a word or two.
    words = zip(first.said.split(), second.said.split() if second.generation else (), strict=False)
    alike = sum(ours == theirs for ours, theirs in words) * 3 > len(first.said.split())
    return ANSWER_TOKENS + THINKING_TOKENS * alike


def thinks(exchange: Exchange) -> bool:
    return exchange.generation is not None and exchange.said != exchange.content


def past_thinking(ask: Ask, request: Request, label: str) -> Exchange:
    """The answer, asked for again with more room if thinking used up the token limit."""
    exchange = ask(request, label)
    if request.is_pasted or not (thinks(exchange) and exchange.answer.finish_reason == "length"):
        return exchange
    limit = min(request.sampling.max_tokens + THINKING_TOKENS, MAX_OUTPUT_TOKENS)
    roomier = ask(request.sampled(max_tokens=limit), label)
    return roomier if roomier.generation else exchange


def _opening(subject: Subject, label: str) -> Exchange:
    request = prompt(code_image(subject, label), subject.card.prompt, max_tokens=ANSWER_TOKENS)
    request = fitted(subject, request)
    return subject.driver.first_answer(request, f"a first call ({describe(request)})")


def fitted(subject: Subject, request: Request) -> Request:
    """For a model that takes no image, each one becomes a passage, longer for a larger image."""

    def written(part: Part) -> str:
        if not isinstance(part, Image):
            return str(part)
        words = min(4 + part.width * part.height // _PIXELS_A_WORD, SAMPLE_WORDS)
        return f"Passage {part.label or part.name}: {passage(part.digest, words)}"

    if subject.sees or not request.images:
        return request
    # In one part, since engines join a message's parts in different ways.
    turns = [
        turn
        if turn.parts == turn.texts
        else turn.replace(parts=[" ".join(map(written, turn.parts))])
        for turn in request.messages
    ]
    return request.replace(messages=turns, longest_edge=None)


def code_image(subject: Subject, label: str) -> Image:
    width, height = (int(side * subject.image_scale) for side in SIZES[label])
    return draw_code(label, (width, height), seed=subject.seed).replace(name=f"{label}.png")


def image_request(subject: Subject, image: Image | str, *, text_first: bool = False) -> Request:
    """The card's prompt, with an image or the label of a code image."""
    parts = (code_image(subject, image) if isinstance(image, str) else image, subject.card.prompt)
    request = prompt(*(parts[::-1] if text_first else parts), max_tokens=answer_length(subject))
    return fitted(subject, request)


def text_only(subject: Subject) -> Request:
    return prompt(TEXT_ONLY, max_tokens=answer_length(subject))


def filler(subject: Subject, words: int) -> str:
    """Its first `SAMPLE_WORDS` repeat, so that their token count predicts that of any length."""
    sample = random.Random(subject.seed).choices(_WORDS.split(), k=SAMPLE_WORDS)
    return " ".join(sample[index % SAMPLE_WORDS] for index in range(words))


def corrupt(subject: Subject) -> Request:
    """A request that no engine can answer: its image is a PNG signature and then noise."""
    data = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    return image_request(subject, Image.of(data, name="corrupt.png", label="corrupt"))


def describe(request: Request) -> str:
    labels = [image.label or image.name for image in request.images]
    if not labels:
        texts = " ".join(text for turn in request.messages for text in turn.texts)
        passages = re.findall("Passage ([^:]+):", texts)
        return f"passage {' and '.join(passages)}" if passages else "text only"
    return f"image {labels[0]}" if len(labels) == 1 else f"images {' and '.join(labels)}"
