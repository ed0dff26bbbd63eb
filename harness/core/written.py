"""A pasted request as its author sent it, for a server that has the same route."""

from typing import Any, Literal, Self

from pydantic import JsonValue

from harness.core.record import Record

RouteName = Literal[
    "chat", "messages", "responses", "completions", "completion", "ollama", "ollama-generate"
]
# How each route's path ends. The first four lie below a server's /v1, and the others at its root.
PATHS: dict[RouteName, str] = {
    "chat": "/chat/completions",
    "messages": "/messages",
    "responses": "/responses",
    "completions": "/completions",
    "completion": "/completion",  # llama-server's
    "ollama": "/api/chat",
    "ollama-generate": "/api/generate",
}
OLLAMA_ROUTES = ("ollama", "ollama-generate")


class ImagePlace(Record):
    """Where a body has one of the request's images."""

    keys: tuple[str | int, ...]
    image: int  # its place among them
    is_data: bool  # its base64 belongs at the end of the string there; or else that is its address


class Written(Record):
    route: RouteName
    # Without the model's name. None in a request that the harness has made out of this one.
    body: dict[str, JsonValue] | None
    places: tuple[ImagePlace, ...]
    uncarried: tuple[str, ...]  # what the rest of the request lacks, so that it is no translation
    unread: tuple[str, ...]  # why images that it gives by address could not be read here

    @property
    def values(self) -> dict[str, Any]:
        """The fields among which its route looks for sampling values."""
        body = self.body or {}
        values = body.get("options") if self.route in OLLAMA_ROUTES else body
        return values if isinstance(values, dict) else {}

    @property
    def settings(self) -> dict[str, Any]:
        """For a report: the route, and each field but those of the conversation."""
        talk = ("messages", "input", "prompt", "system", "instructions", "images", "image_data")
        fields = {name: v for name, v in (self.body or {}).items() if name not in talk}
        return {"route": PATHS[self.route], **fields}

    def at_temperature_zero(self) -> Self:
        if self.body is None or self.values.get("temperature") == 0:
            return self
        # Servers refuse to give several greedy answers.
        values = {name: v for name, v in self.values.items() if name not in ("n", "best_of")}
        values["temperature"] = 0
        is_nested = self.route in OLLAMA_ROUTES
        return self.replace(body=self.body | {"options": values} if is_nested else values)

    def delivered(self, *, stream: bool, logprobs: int) -> Self:
        """Asking for the same answer in another form, on a route that has one."""
        if self.body is None or (logprobs and self.route not in ("chat", *OLLAMA_ROUTES)):
            return self.replace(body=None, places=())
        old = ("stream_options", "logprobs", "top_logprobs")
        body = {name: v for name, v in self.body.items() if name not in old} | {"stream": stream}
        return self.replace(
            body=body | ({"logprobs": True, "top_logprobs": logprobs} if logprobs else {})
        )
