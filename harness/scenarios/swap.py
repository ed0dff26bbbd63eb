"""A new image is answered as itself, whatever came before it."""

from collections.abc import Iterator

import PIL.Image

from harness.cases.images import open_upright, png
from harness.core.request import Request
from harness.scenarios.base import Finding, Planned, Scenario, Subject
from harness.scenarios.consistency import consistent, play
from harness.scenarios.requests import about, card


def plan(subject: Subject) -> Iterator[Planned]:
    # The long orders put each image after several others, of its own size and not.
    first, second = ("ABCDEBADCAEB", "CDABEDCBA") if subject.cheap else ("ABC", "CDA")
    yield "image-first", lambda: _swap(subject, [about(subject, label) for label in first])
    yield (
        "text-first",
        lambda: _swap(subject, [about(subject, label, text_first=True) for label in second]),
    )
    if subject.cheap:
        yield "same-name", lambda: _swap(subject, _under_one_name(subject))
        yield "same-bytes", lambda: _swap(subject, _in_two_shapes(subject))


def _under_one_name(subject: Subject) -> list[Request]:
    return [about(subject, card(subject, label).replace(name="image.png")) for label in "ABCA"]


def _in_two_shapes(subject: Subject) -> list[Request]:
    """Two images with the same pixel bytes, which a hash without the size cannot tell apart."""
    wide = open_upright(card(subject, "C").read())
    tall = PIL.Image.frombytes("RGB", wide.size[::-1], wide.tobytes())
    reshaped = about(subject, png(tall, name="reshaped.png", label="C reshaped"))
    return [about(subject, "C"), reshaped, about(subject, "C")]


def _swap(subject: Subject, requests: list[Request]) -> Finding:
    if not subject.driver.info.restartable:
        # Without fresh processes, only a second order can show that order matters.
        requests = requests + requests[-2::-1]
    history = play(subject, requests)
    images = len({request.images for request in requests})
    passed = f"{len(requests)} requests over {images} images each got that image's own answer"
    finding = consistent(subject, history, passed)
    if finding.status == "pass" and len({exchange.text for exchange in history}) == 1:
        reason = "These images all get one answer, so a mix-up could not be seen"
        return Finding("skip", reason, finding.evidence)
    return finding


SCENARIO = Scenario("swap", plan)
