"""Requests at the edges: each declared field, each form of a message, and extreme images."""

import base64
import re
from collections.abc import Iterator
from functools import partial

import PIL.Image
from pydantic import JsonValue

from harness.cases.images import png
from harness.checkpoints.weights import checkpoint
from harness.checks.common.comparing import same
from harness.checks.common.consistency import run_history
from harness.checks.common.requests import code_image, image_request, text_only
from harness.checks.inputs.edges import harmless
from harness.checks.modes.compare import answered
from harness.checks.scenario import Finding, Planned, Subject, judged, skipped
from harness.core.checkpoint import Checkpoint
from harness.core.declared import Declared
from harness.core.errors import HarnessError
from harness.core.generation import Exchange
from harness.core.request import Request, assistant, system, user
from harness.judge.claims.contract import Refuses

_SIZES = {"one-pixel": (1, 1), "thin": (600, 4), "very-large": (4000, 3000)}
_OF_THE_CLIENT = ("model", "stream")
# A large value of these asks for a long answer, or for many.
_COSTLY = re.compile(r"(^|_)n$|best_of|n_predict|n_cmpl|(max|min)_\w*(tokens|steps|length)")
# With these on, the fields that tune a sampler or a penalty are read.
_ACTIVE = {"temperature": 1.0, "repetition_penalty": 1.1, "presence_penalty": 0.1}
_ASKED = "Name three rivers."
_TURNS = (system("Be brief."), user("Name a hill."), assistant("The north hill."), user(_ASKED))


def plan(subject: Subject) -> Iterator[Planned]:
    for name, size in _SIZES.items():
        yield f"image-{name}", partial(_image, subject, size)
    info = subject.driver.info
    if info.wire and info.wire.route.endswith("/chat/completions"):
        for name in _SPELLINGS:
            yield f"spelling-{name}", partial(_spelling, subject, name)
        for name in ("empty", "odd", "image-forms") if subject.sees else ("empty", "odd"):
            yield f"messages-{name}", partial(_messages, subject, name)
    for name, declared in info.fields.items():
        if name not in _OF_THE_CLIENT and (declared.kind != "string" or declared.choices):
            yield f"field-{name}", partial(_field, subject, name, declared)


def _sent(subject: Subject, usual: Request, requests: dict[str, Request]) -> list[Exchange]:
    answered(subject.driver.first_answer(usual))
    return run_history(subject, [*requests.values(), usual], [*requests, "a usual one after them"])


def _image(subject: Subject, size: tuple[int, int]) -> Finding:
    picture = PIL.Image.linear_gradient("L").resize(size).convert("RGB")
    words = f"an image of {size[0]} by {size[1]} pixels"
    request = image_request(subject, png(picture, label="X")).sampled(max_tokens=2)
    history = _sent(subject, image_request(subject, "A"), {words: request})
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
    history = _sent(subject, usual, asked)
    finding = harmless(subject, history, f"It takes or refuses {len(asked)} values of {name}")
    taken = [one for one in history[len(values) : -1] if one.generation]
    return judged(subject, "", Refuses(taken[0])) if finding.passed and taken else finding


def _vocabulary_size(subject: Subject) -> tuple[int, ...]:
    """A server's own model is never downloaded to learn this."""
    try:
        config = Checkpoint(checkpoint(subject.card)).config if subject.card.twin else {}
    except HarnessError:
        config = {}
    return (config.get("text_config", config).get("vocab_size") or 10**6,)


def _written(content: str) -> list[JsonValue]:
    """`_TURNS`, with the first role and all contents in another spelling."""
    return [
        {
            "role": "developer" if content == "developer" and turn.role == "system" else turn.role,
            "content": [{"type": "text", "text": turn.texts[0]}]
            if content == "parts"
            else turn.texts[0],
        }
        for turn in _TURNS
    ]


# Two bodies that OpenAI's reference says mean the same.
_SPELLINGS: dict[str, tuple[dict[str, JsonValue], dict[str, JsonValue]]] = {
    "content": ({"messages": _written("text")}, {"messages": _written("parts")}),
    "stop": ({"stop": ["e"]}, {"stop": "e"}),
    "max_completion_tokens": ({"max_tokens": 3}, {"max_completion_tokens": 3}),
    "tools": ({}, {"tools": None, "stop": None, "logit_bias": None, "response_format": None}),
    "response_format": ({}, {"response_format": {"type": "text"}}),
}


def _spelling(subject: Subject, name: str) -> Finding:
    info, (one, other) = subject.driver.info, _SPELLINGS[name]
    if name.startswith("max_") and name not in info.fields:
        return skipped(f"The server does not declare {name}", "unsupported")
    usual = text_only(subject).replace(messages=_TURNS)
    usual = usual.replace(overrides={"max_tokens": None}) if name.startswith("max_") else usual
    first = answered(subject.driver.first_answer(usual.replace(extra=one), "one spelling"))
    second = subject.driver.first_answer(usual.replace(extra=other), "the other spelling")
    says = f"Two spellings of {name} get different answers: $of said $got, and $other $wanted"
    return same(subject, second, first, says).reworded(f"Two spellings of {name} agree")


def _messages(subject: Subject, kind: str) -> Finding:
    data = base64.b64encode(code_image(subject, "A").read()).decode()
    url, text = f"data:image/png;base64,{data}", {"type": "text", "text": _ASKED}

    def said(content: object, role: str = "user") -> dict[str, object]:
        return {"role": role, "content": content}

    def shown(part: dict[str, object], role: str = "user") -> list[object]:
        return [said([part, text], role), *[said(_ASKED)] * (role != "user")]

    forms: dict[str, dict[str, object]] = {
        "empty": {
            "no message": [],
            "an empty text": [said("")],
            "no content": [said(None)],
            "no part": [said([])],
            "an empty part": [said([text | {"text": ""}, text])],
            "an empty turn of the assistant": [said("Go."), said(None, "assistant"), said(_ASKED)],
        },
        "odd": {
            "a developer's message": _written("developer"),
            "only a system message": [said(_ASKED, "system")],
            "a late system message": [said("Go."), said("Be brief.", "system"), said(_ASKED)],
            "two turns of the user": [said("Go."), said(_ASKED)],
            "a turn to be continued": [said(_ASKED), said("The", "assistant")],
            "a named user": [said(_ASKED) | {"name": "one"}],
            "a part of an unknown type": shown({"type": "nothing"}),
        },
        "image-forms": {
            "a URL as a string": shown({"type": "image_url", "image_url": url}),
            "a detail": shown({"type": "image_url", "image_url": {"url": url, "detail": "low"}}),
            "an input_image": shown({"type": "input_image", "image_url": url}),
            "an image with no text": [said([{"type": "image_url", "image_url": {"url": url}}])],
            "an image in a system message": shown(
                {"type": "image_url", "image_url": {"url": url}}, "system"
            ),
        },
    }
    usual = text_only(subject)
    asked = {words: usual.replace(extra={"messages": one}) for words, one in forms[kind].items()}
    passed = f"It takes or refuses {len(asked)} forms of a conversation"
    return harmless(subject, _sent(subject, usual, asked), passed)
