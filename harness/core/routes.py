"""How other routes spell a chat. Servers are spoken to, and pasted requests read, by this table.

It needs only the standard library, so that `reproduce.py` can embed it.
"""

from __future__ import annotations

from typing import NamedTuple

from harness.core.plain import Json


class Route(NamedTuple):
    path: str  # in place of /chat/completions
    turns: str  # the field that holds the conversation
    system: str  # the field that holds the system prompt
    names: dict[str, str]  # for the chat route's fields, where they differ


ROUTES = {
    "messages": Route("/messages", "messages", "system", {"stop": "stop_sequences"}),
    "responses": Route("/responses", "input", "instructions", {"max_tokens": "max_output_tokens"}),
}


def to_chat(body: Json, route: Route) -> Json:
    """With the turns in their usual place. Their parts keep the route's own spelling."""
    fields = dict(body)
    system, turns = fields.pop(route.system, None), fields.pop(route.turns)
    opening = [{"role": "system", "content": system}] if system else []
    return fields | {"messages": opening + turns}
