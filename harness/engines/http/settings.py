"""All that the client needs to know of a server, as plain data that `reproduce.py` can hold."""

from __future__ import annotations

from typing import TypedDict

from harness.core.plain import Json


class ServerSettings(TypedDict):
    # As in `Wire`, for the route in use:
    dialect: str
    route: str
    model: str
    names: dict[str, list[str]]
    fields: dict[str, str]
    routes: dict[str, str]
    own_window: int | None
    root: str
    bos_text: str
    # As in `Dialect`:
    wire: str
    max_logprobs: int | None
    stream_usage: bool
    top_k_off: int
    whole_history: int
    penalizes_prompt: bool | None
    seeds: int
    penalty_note: str
    media_marker: str
    not_crashes: dict[str, str]
    # The user's options:
    body: Json
    think: bool | None
    images: str
    way: str  # "counted" asks a route for the prompt's tokens, and "stored" leaves it the history
    after: str  # a path that is posted to after each answer, such as one that unloads the model
    replaces_addresses: bool  # whether `images` was given, and so holds for a pasted body too

    shows: list[str]
    from_card: Json  # the card's values for the request's fields
    neutral: Json  # each sampling value that has no effect
    places_images: bool | None  # whether Ollama's template knows its marker; None until asked
