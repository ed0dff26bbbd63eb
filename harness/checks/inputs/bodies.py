"""Requests at the edges: each declared field, and extreme images."""

import re
from collections.abc import Iterator
from functools import partial

import PIL.Image

from harness.cases.images import png
from harness.checkpoints.weights import checkpoint
from harness.checks.common.comparing import same
from harness.checks.common.requests import image_request, text_only
from harness.checks.inputs.edges import harmless, sent
from harness.checks.modes.compare import answered
from harness.checks.scenario import Finding, Planned, Subject, judged
from harness.core.checkpoint import Checkpoint
from harness.core.declared import Declared
from harness.core.errors import HarnessError
from harness.core.routes import ROUTES
from harness.judge.claims.contract import Refuses

_SIZES = {"one-pixel": (1, 1), "thin": (600, 4), "very-large": (4000, 3000)}
_OF_THE_CLIENT = ("model", "stream")
# A large value of these asks for a long answer, or for many.
_COSTLY = re.compile(r"(^|_)n$|best_of|n_predict|n_cmpl|(max|min)_\w*(tokens|steps|length)")
# With these on, the fields that tune a sampler or a penalty are read.
_ACTIVE = {"temperature": 1.0, "repetition_penalty": 1.1, "presence_penalty": 0.1}


def plan(subject: Subject) -> Iterator[Planned]:
    for name, size in _SIZES.items():
        yield f"image-{name}", partial(_image, subject, size)
    for name, declared in subject.driver.info.fields.items():
        if name not in _OF_THE_CLIENT and (declared.kind != "string" or declared.choices):
            yield f"field-{name}", partial(_field, subject, name, declared)


def _image(subject: Subject, size: tuple[int, int]) -> Finding:
    picture = PIL.Image.linear_gradient("L").resize(size).convert("RGB")
    words = f"an image of {size[0]} by {size[1]} pixels"
    request = image_request(subject, png(picture, label="X")).sampled(max_tokens=2)
    history = sent(subject, image_request(subject, "A"), {words: request})
    return harmless(subject, history, f"It takes or refuses {words}")


def _field(subject: Subject, name: str, declared: Declared) -> Finding:
    driver, usual = subject.driver, text_only(subject)
    plain = answered(driver.first_answer(usual, "the request without it"))
    if name not in plain.answer.sent and declared.default is not None and not _COSTLY.search(name):
        written = usual.replace(extra={name: declared.default})
        says = f"With its default written out, {name}={declared.default} changes the answer"
        finding = same(subject, driver.first_answer(written, f"{name}'s default"), plain, says)
        if finding.failed:
            return finding
    large = () if _COSTLY.search(name) else _vocabulary_size(subject)
    active = {key: value for key, value in _ACTIVE.items() if key in driver.info.sampling}
    sampled = usual.sampled(max_tokens=4, **active)
    values, invalid = declared.values(name, *large), declared.invalid()
    asked = {f"{name}={one!r}": sampled.replace(extra={name: one}) for one in (*values, *invalid)}
    passed = f"It takes or refuses {len(asked)} values of {name}"
    finding = harmless(subject, history := sent(subject, usual, asked), passed)
    if finding.passed and (taken := [one for one in history[len(values) : -1] if one.generation]):
        return judged(subject, "", Refuses(taken[0]))
    # Each route, and its stream, has code of its own that passes a field on.
    for route in (None, *ROUTES) if finding.passed and values else ():
        own, last = usual.replace(mode=route), [*asked.items()][len(values) - 1]
        if driver.first_answer(own).generation:
            ways = {f"{last[0]}, streamed": last[1].replace(mode=route, stream=True)}
            ways |= {last[0]: last[1].replace(mode=route)} if route else {}
            if (other := harmless(subject, sent(subject, own, ways), passed)).failed:
                return other
    return finding


def _vocabulary_size(subject: Subject) -> tuple[int, ...]:
    """A server's own model is never downloaded to learn this."""
    try:
        config = Checkpoint(checkpoint(subject.card)).config if subject.card.twin else {}
    except HarnessError:
        config = {}
    return (config.get("text_config", config).get("vocab_size") or 10**6,)
