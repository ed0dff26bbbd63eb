"""The bodies of other routes, as OpenAI chat bodies."""

from collections.abc import Callable

from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.routes import ROUTES, to_chat

_RAW = (
    "It has a raw prompt, which already holds one model's template and cannot be replayed as a "
    'chat. Write it as {"messages": [{"role": "user", "content": ...}]}, with images as image_url '
    "parts."
)


def as_chat(body: Json, url: str = "") -> Json:
    """`url` is where the body was sent, if that is known."""
    for key, translate in _ROUTES.items():
        if key in body:
            return translate(dict(body), url)
    return body


def _messages(body: Json, _: str) -> Json:
    """Anthropic's Messages keep the system prompt beside the turns, as other clients do too."""
    return to_chat(body, ROUTES["messages"]) if isinstance(body["messages"], list) else body


def _responses(body: Json, _: str) -> Json:
    for name in ("previous_response_id", "conversation"):
        if body.get(name):
            raise UsageError(f"{name} names turns that a server holds. Put them into input.")
    items = body.pop("input")
    is_turns = isinstance(items, list) and any(isinstance(i, dict) and "role" in i for i in items)
    turns = items if is_turns else [{"role": "user", "content": items}]
    spoken = [t for t in turns if not (isinstance(t, dict) and t.get("type") == "reasoning")]
    return to_chat(body | {"input": spoken}, ROUTES["responses"])


def _prompt(body: Json, url: str) -> Json:
    """Ollama's /api/generate applies the template. Every other route with a prompt does not."""
    is_ollama = "/api/generate" in url if url else body.keys() & {"images", "options", "system"}
    if not is_ollama or body.pop("raw", False) or body.get("template"):
        raise UsageError(_RAW)
    if body.get("context"):
        raise UsageError("context holds earlier turns as tokens. Write them as messages.")
    turn = {"role": "user", "content": body.pop("prompt"), "images": body.pop("images", None)}
    return _messages(body | {"messages": [turn]}, url)


# By the field that tells each route's body from the others.
_ROUTES: dict[str, Callable[[Json, str], Json]] = {
    "messages": _messages,
    "input": _responses,
    "prompt": _prompt,
}
