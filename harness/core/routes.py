"""How other routes spell a chat. Servers are spoken to, and pasted requests read, by this table.

It needs only the standard library, so that `reproduce.py` can embed it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]


class Route(NamedTuple):
    path: str  # in place of /chat/completions
    turns: str  # the field that holds the conversation
    system: str  # the field that holds the system prompt
    names: dict[str, str]  # for the chat route's fields, where they differ
    text: str  # the type of a user's text part
    image: Callable[[str], Json]  # the part for an image's URL
    turn: Json  # what each turn has beside its role and content


def _base64_source(url: str) -> Json:
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


ROUTES = {
    "messages": Route(
        "/messages", "messages", "system", {"stop": "stop_sequences"}, "text", _base64_source, {}
    ),
    "responses": Route(
        "/responses",
        "input",
        "instructions",
        {"max_tokens": "max_output_tokens"},
        "input_text",
        lambda url: {"type": "input_image", "image_url": url},
        {"type": "message"},
    ),
}


def from_chat(body: Json, route: Route) -> Json:
    def part(given: Json) -> Json:
        is_text = given["type"] == "text"
        return given | {"type": route.text} if is_text else route.image(given["image_url"]["url"])

    turns = [
        turn
        if isinstance(turn["content"], str)
        else turn | {"content": [*map(part, turn["content"])]}
        for turn in body["messages"]
    ]
    kept = (name for name in body if name not in ("messages", "stream_options"))
    fields = {route.names.get(name, name): body[name] for name in kept}
    if turns and turns[0]["role"] == "system":
        fields[route.system] = turns.pop(0)["content"]
    return fields | {route.turns: [turn | route.turn for turn in turns]}


def to_chat(body: Json, route: Route) -> Json:
    """With the turns in their usual place. Their parts keep the route's own spelling."""
    fields = dict(body)
    system, turns = fields.pop(route.system, None), fields.pop(route.turns)
    opening = [{"role": "system", "content": system}] if system else []
    return fields | {"messages": opening + turns}
