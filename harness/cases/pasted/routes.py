"""Which route a pasted body was meant for, and where it has its images."""

import re
from collections.abc import Iterator
from typing import Any

from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.written import PATHS, RouteName

Keys = tuple[str | int, ...]

_OLLAMA_FIELDS = {"options", "format", "think", "keep_alive"}
_MESSAGES_PARTS = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def route_in(url: str) -> RouteName | None:
    """What comes before the route is the author's address, and what follows may hold a key."""
    path = re.split(r"[?#]", url, maxsplit=1)[0].rstrip("/")
    return next((route for route, ending in PATHS.items() if path.endswith(ending)), None)


def is_body(value: object) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"messages", "input", "prompt"})


def route_of(body: Json, url: str) -> RouteName:
    """By the URL or, if there is none, by the fields that only one route has."""
    if route := route_in(url):
        return route
    if path := re.sub(r"^(\w+://)?[^/]*|[?#].*", "", url, flags=re.DOTALL).rstrip("/"):
        raise UsageError(
            f"It goes to {path!r:.80}, and only these routes are replayed: "
            f"{', '.join(PATHS.values())}. Write one of them in its place."
        )
    if "messages" not in body:
        if "input" in body:
            return "responses"
        if body.keys() & {*_OLLAMA_FIELDS, "images", "system", "raw"}:
            return "ollama-generate"
        return "completion" if body.keys() & {"n_predict", "image_data"} else "completions"
    turns = _objects(body["messages"])
    parts = [part for turn in turns for part in _objects(turn.get("content"))]
    if not parts and (body.keys() & _OLLAMA_FIELDS or any("images" in turn for turn in turns)):
        return "ollama"
    is_anthropics = (
        body.keys() & {"system", "stop_sequences"}
        or any("source" in part or part.get("type") in _MESSAGES_PARTS for part in parts)
        or any("input_schema" in tool for tool in _objects(body.get("tools")))
    )
    return "messages" if is_anthropics else "chat"


def image_places(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each value that gives an image, and the keys that lead to it."""
    match keys:
        case (
            (*_, "images", int())
            | (*_, int(), "image_url" | "image" | "url")
            | (*_, "image_url" | "image" | "source", "url" | "data")
            | ("image_data", int(), "data")
        ) if not isinstance(value, dict):
            yield keys, value
        case _ if isinstance(value, list):
            for index, item in enumerate(value):
                yield from image_places(item, (*keys, index))
        case _ if isinstance(value, dict):
            inner: tuple[str, ...] = ("messages", "input", "images", "image_data")
            if keys:
                is_image = "image" in str(value.get("type", "image"))
                inner = ("content", "output", "images", "image_url", "image", "data")
                inner += ("source", "url") if is_image or keys[-1] == "source" else ()
            for name in filter(value.__contains__, inner):
                yield from image_places(value[name], (*keys, name))


def put(body: Any, keys: Keys, value: Any) -> None:
    for key in keys[:-1]:
        body = body[key]
    body[keys[-1]] = value


def _objects(value: object) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []
