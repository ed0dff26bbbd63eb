"""The body of a pasted request, for a server that has its route."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

from harness.core.plain import Json, PlainRequest, PlainWritten
from harness.core.secrets import how_to_give, revealed
from harness.engines.http.settings import ServerSettings
from harness.engines.workers.protocol import FailedError
from harness.engines.workers.requests import images_of

_CONVERSATION = ("model", "messages", "input", "prompt", "system", "images", "image_data", "tools")


def written_body(request: PlainRequest, server: ServerSettings, urls: Sequence[str]) -> Json:
    """It gains the model's name, and nothing else unless the user's options ask for it."""
    written = request["written"]
    assert written
    assert written["body"] is not None
    body: Json = {"model": server["model"], **revealed(written["body"])}
    images = images_of(request)
    for place in written["places"]:
        *keys, last = place["keys"]
        holder: Any = body
        for key in keys:
            holder = holder[key]
        image, url = images[place["image"]], urls[place["image"]]
        if place["is_data"]:
            holder[last] += base64.b64encode(image["data"]).decode()
        elif server["replaces_addresses"]:
            holder[last] = url.partition("base64,")[2] if keys[-1:] == ["images"] else url
    if advice := how_to_give(body):
        raise FailedError(advice, "unreachable")
    is_ollama, think = written["route"].startswith("ollama"), server["think"]
    added = {"options": server["body"]} if is_ollama and server["body"] else dict(server["body"])
    if think is not None:
        switch = {"chat_template_kwargs": {"enable_thinking": think}}
        added |= {"think": think} if is_ollama else switch
    for name, value in added.items():
        own = body.setdefault(name, value)
        if isinstance(own, dict) and isinstance(value, dict):
            body[name] = value | own
    return body


def settings_in(body: Json, written: PlainWritten) -> Json:
    """For the record, where a pasted field keeps its placeholders."""
    stored = {name: value for name, value in (written["body"] or {}).items() if how_to_give(value)}
    return {name: value for name, value in (body | stored).items() if name not in _CONVERSATION}
