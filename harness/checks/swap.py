"""A new image is answered as itself, whatever came before it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import PIL.Image

from harness.cases.images import open_upright, png
from harness.checks.common.comparing import different, longer
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import code_image, image_request, in_depth
from harness.checks.common.variants import near_images, near_prompts
from harness.checks.scenario import Finding, Planned, Scenario, Subject
from harness.core.generation import Exchange
from harness.core.request import Request


def plan(subject: Subject) -> Iterator[Planned]:
    if not subject.sees:
        yield "other-prompts", lambda: _other_prompts(subject)
    # The long orders put each image after several others, of its own size and not.
    yield "image-first", lambda: _in_order(subject, "ABCDEBADCAEB", text_first=False)
    yield "text-first", lambda: _in_order(subject, "CDABEDCBA", text_first=True)
    yield "same-name", lambda: _swap(subject, _under_one_name(subject))
    yield "same-bytes", lambda: _swap(subject, _in_two_shapes(subject))
    yield "near-images", lambda: near_images(subject)
    yield "near-prompts", lambda: near_prompts(subject)


def _other_prompts(subject: Subject) -> Finding:
    labels = "ABCDEBADCAEB" if in_depth(subject) else "ABCBA"
    history = run_history(subject, [image_request(subject, label) for label in labels])
    return consistent(subject, history, f"{len(labels)} requests each got their own answer")


def _in_order(subject: Subject, labels: str, *, text_first: bool) -> Finding:
    labels = labels if in_depth(subject) else labels[:3]
    return _swap(subject, [image_request(subject, one, text_first=text_first) for one in labels])


def _under_one_name(subject: Subject) -> list[Request]:
    return [
        image_request(subject, code_image(subject, label).replace(name="image.png"))
        for label in ("ABCA" if in_depth(subject) else "AB")
    ]


def _in_two_shapes(subject: Subject) -> list[Request]:
    """Two images with the same pixel bytes, which a hash without the size cannot tell apart."""
    wide = open_upright(code_image(subject, "C").read())
    tall = PIL.Image.frombytes("RGB", wide.size[::-1], wide.tobytes())
    reshaped = image_request(subject, png(tall, name="reshaped.png", label="C reshaped"))
    return [reshaped, image_request(subject, "C"), *[reshaped] * in_depth(subject)]


def _swap(subject: Subject, requests: list[Request]) -> Finding:
    if not subject.driver.info.restartable:
        # Without fresh processes, only a second order can show that order matters.
        requests = requests + requests[-2::-1]
    history = run_history(subject, requests)
    images = len({request.images for request in requests})
    passed = f"{len(requests)} requests over {images} images each got that image's own answer"
    finding = consistent(subject, history, passed)
    if not finding.passed:
        return finding
    if len({exchange.said for exchange in history}) == 1:
        reason = "These images all get one answer, so a mix-up could not be seen"
        return replace(finding, status="skip", reason=reason, code="inconclusive")
    mixed_up = None if subject.driver.info.restartable else _taken_for_each_other(subject, history)
    return mixed_up or finding


def _taken_for_each_other(subject: Subject, history: list[Exchange]) -> Finding | None:
    """A running server may have mixed up images of one size for good, and so in every order."""
    shown = {one.request.images[0]: one for one in history}
    pairs = [
        (shown[a], shown[b])
        for a, b in combinations(shown, 2)
        if (a.width, a.height) == (b.width, b.height)
    ]
    if not pairs or any(one.said != other.said for one, other in pairs):
        return None
    one, other = (longer(subject, exchange) for exchange in pairs[-1])
    says = "Images of one size are taken for each other: $of and $other get $got"
    # A weak model may answer one pair alike.
    finding = different(subject, other, one, says, may_agree=len(pairs) == 1)
    return None if finding.passed else finding


SCENARIO = Scenario("swap", plan, about_images=("*-first", "same-*", "near-images"))
