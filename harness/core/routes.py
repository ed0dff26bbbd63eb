"""How other routes spell a chat. Servers are spoken to, and pasted requests read, by this table.

It needs only the standard library, so that `reproduce.py` can embed it.
"""

from __future__ import annotations

from typing import NamedTuple


class Route(NamedTuple):
    path: str  # in place of /chat/completions
    names: dict[str, str]  # for the chat route's fields, where they differ
    counting: str  # after its path, for the route that only counts a request's tokens


ROUTES = {
    "messages": Route("/messages", {"stop": "stop_sequences"}, "/count_tokens"),
    "responses": Route("/responses", {"max_tokens": "max_output_tokens"}, "/input_tokens"),
}
