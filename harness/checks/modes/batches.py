"""Each member of a batch is answered as it is alone. The members of one check differ in one way."""

from collections.abc import Callable
from functools import partial

from harness.checks.common.consistency import together
from harness.checks.common.requests import (
    answer_length,
    code_image,
    filler,
    image_request,
    in_depth,
    text_only,
)
from harness.checks.modes.compare import Checks, answered, need_mode
from harness.checks.scenario import Finding, Subject, skipped
from harness.core.request import Request, prompt

_LONG_WORDS = 600  # on a twin, more tokens than the usual prefill step


def _lengths(subject: Subject, labels: str = "") -> list[Request]:
    lengths = (8, _LONG_WORDS if subject.card.twin or subject.thorough else 100, 2, 40)
    return [
        prompt(
            *[code_image(subject, label) for label in labels[place % 2 :][:1]],
            filler(subject, words),
            max_tokens=answer_length(subject),
        )
        for place, words in enumerate(lengths)
    ]


def _images(subject: Subject, labels: str) -> list[Request]:
    return [image_request(subject, label) for label in labels]


def _with_text(subject: Subject) -> list[Request]:
    first, second = _images(subject, "AB")
    return [first, text_only(subject), second]


def _counts(subject: Subject) -> list[Request]:
    two = prompt(*(code_image(subject, label) for label in "CE"), subject.card.prompt)
    return [*_images(subject, "AB"), two.sampled(max_tokens=answer_length(subject))]


def _samplers(subject: Subject) -> list[Request]:
    first, second = _images(subject, "AB")
    hot_but_certain = second.sampled(temperature=2.0, top_k=1)
    penalty = subject.driver.info.penalty_up_to(3.0)
    return [first, hot_but_certain, first.sampled(repetition_penalty=penalty), second]


def _seeds(subject: Subject) -> list[Request]:
    first, second = _images(subject, "AB")
    return [second, *(first.sampled(temperature=1.0, seed=seed) for seed in (1, 2))]


def _early_end(subject: Subject) -> list[Request]:
    first, second = _images(subject, "AB")
    return [first, first.sampled(max_tokens=2), second, second.sampled(max_tokens=7)]


def _cancelled(subject: Subject) -> list[Request]:
    first, second = _images(subject, "AB")
    return [first, second.replace(stream=True, cancel_after=2), second]


def _batch(make: Callable[[Subject], list[Request]], subject: Subject) -> Finding:
    need_mode(subject, "batch")
    driver, requests = subject.driver, make(subject)
    for request in (one for one in requests if not one.cancel_after):
        alone = answered(driver.first_answer(request, "the request alone"))
        if request.sampling.temperature and driver.control(request).said != alone.said:
            return skipped("A sampled request does not repeat its answer even alone")
    members = [request.replace(mode="batch") for request in requests]
    # On a server, who shares a step with whom depends on the order of arrival.
    is_timed = in_depth(subject) and driver.info.wire
    return together(subject, [members, members[::-1]] if is_timed else [members])


_MEMBERS: dict[str, Callable[[Subject], list[Request]]] = {
    "text-lengths": _lengths,
    "prompt-lengths": partial(_lengths, labels="AB"),
    "image-sizes": partial(_images, labels="ACED"),
    "text-and-images": _with_text,
    "image-counts": _counts,
    "samplers": _samplers,
    "seeds": _seeds,
    "early-end": _early_end,
    "cancelled": _cancelled,
}
CHECKS: Checks = {f"batch-{name}": partial(_batch, members) for name, members in _MEMBERS.items()}
