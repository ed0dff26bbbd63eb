"""Which kind of server is at an address, where its chat route is, and what it calls the model."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from harness.core.cards import Card
from harness.core.errors import UsageError
from harness.engines.http import dialects
from harness.engines.http.dialects import Dialect
from harness.engines.http.transport import Transport

Json = dict[str, Any]

CHAT = "/chat/completions"
OLLAMA_CHAT = "/api/chat"
IMAGE_MARKER = "<image>"

_TITLES = {"MLX-VLM": dialects.MLX_VLM, "llama.cpp Python": dialects.LLAMA_CPP_PYTHON}
_OWNERS = {
    "vlm-harness": dialects.HARNESS,
    "llamacpp": dialects.LLAMA_SERVER,
    "vllm": dialects.VLLM,
    "organization_owner": dialects.LM_STUDIO,
}
_PRECISION = re.compile(r"(?<![a-z0-9])(b?f16|f32|i?q\d(?:_[a-z0-9]{1,3}){1,2})(?![a-z0-9])")


@dataclass(frozen=True)
class Server:
    dialect: Dialect
    root: str  # the path that the server's own routes hang from
    route: str
    model: str
    context: int | None = None
    precision: str | None = None
    prefill_step: int | None = None
    opening: str = ""  # text that starts the template, which the server shows it without
    versions: dict[str, str] = field(default_factory=dict)


def discover(
    transport: Transport, path: str, card: Card, *, dialect: Dialect | None, model: str | None
) -> Server:
    """`path` is that of the user's URL: the server's root, its /v1, or the chat route itself."""
    site = _Site(transport, path)
    dialect = dialect or site.dialect()
    if dialect is not dialects.HARNESS and dialect.wire == "openai" and site.documented:
        dialect = dialect.narrowed(site.documented)
    server = Server(dialect, site.root, site.route(dialect), model or site.model(card, dialect))
    return _described(server, site)


class _Site:
    """What a server says of itself. Each page is fetched when it is first needed."""

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport = transport
        self._pages: dict[str, Json] = {}
        self._path = path.rstrip("/")
        base = self._path.removesuffix(CHAT).removesuffix(OLLAMA_CHAT)
        self.root = base.removesuffix("/v1")
        self._base = base or "/v1"

    def page(self, path: str) -> Json:
        path = self.root + path
        if path not in self._pages:
            status, page = self._transport.look_up(path)
            self._pages[path] = page if status == 200 else {}
        return self._pages[path]

    @cached_property
    def base(self) -> str:
        """The path, below the root, that holds /models and the chat route."""
        given = self._base.removeprefix(self.root)
        # A URL with a prefix may have been given with its /v1 or without.
        return given or ("/v1" if "data" in self.page("/v1/models") else "")

    @cached_property
    def models(self) -> list[Json]:
        listed = _at(self.page(f"{self.base}/models"), "data", kind=list) or []
        return [model for model in listed if _at(model, "id", kind=str)]

    @cached_property
    def chat_paths(self) -> dict[str, Any]:
        paths = _at(self.page("/openapi.json"), "paths", kind=dict) or {}
        return {path: entry for path, entry in paths.items() if path.endswith(CHAT)}

    @cached_property
    def documented(self) -> set[str]:
        """The fields of the chat body in the server's schema, if it publishes one."""
        for entry in self.chat_paths.values():
            body = _at(entry, "post", "requestBody", "content", "application/json", "schema")
            if reference := _at(body, "$ref", kind=str):
                body = _at(self.page("/openapi.json"), *reference.split("/")[1:])
            return set(_at(body, "properties", kind=dict) or ())
        return set()

    def dialect(self) -> Dialect:
        if self._path.endswith(OLLAMA_CHAT):
            return dialects.OLLAMA
        title = _at(self.page("/openapi.json"), "info", "title", kind=str) or ""
        for words, dialect in _TITLES.items():
            if words in title:
                return dialect
        for model in self.models:
            if (owner := _at(model, "owned_by", kind=str)) in _OWNERS:
                return _OWNERS[owner]
        is_ollama = "version" in self.page("/api/version") and "models" in self.page("/api/tags")
        return dialects.OLLAMA if is_ollama else dialects.OPENAI

    def route(self, dialect: Dialect) -> str:
        if dialect.wire == "ollama":
            return self.root + OLLAMA_CHAT
        if self._path.endswith(CHAT):
            return self._path
        if self.chat_paths and self.base + CHAT not in self.chat_paths:
            return self.root + next(iter(self.chat_paths))
        return self.root + self.base + CHAT

    def model(self, card: Card, dialect: Dialect) -> str:
        if card.served:
            return card.served
        # mlx-vlm lists whatever is in the download cache, and loads any name that it is sent.
        if dialect.name == dialects.MLX_VLM.name:
            loaded = _at(self.page("/health"), "loaded_model", kind=str)
            return str(loaded or card.weights or card.name)
        listed: list[str] = [model["id"] for model in self.models]
        for name in listed:
            if is_name_of(card, name):
                return name
        if len(listed) > 1:
            raise UsageError(
                f"The server has no model named {card.name!r}. Give one of its own as --model, "
                f"or as `served` in the card: {', '.join(listed[:20])}."
            )
        return listed[0] if listed else card.weights or card.name


def is_name_of(card: Card, name: str) -> bool:
    return name.removesuffix(":latest") in (card.name, card.weights, card.served)


def _described(server: Server, site: _Site) -> Server:
    name = server.dialect.name
    version = context = precision = step = None
    if name == dialects.OLLAMA.name:
        version = site.page("/api/version").get("version")
        for tag in _at(site.page("/api/tags"), "models", kind=list) or []:
            if _at(tag, "name") in (server.model, f"{server.model}:latest"):
                precision = _at(tag, "details", "quantization_level", kind=str)
    elif name == dialects.LLAMA_SERVER.name:
        props = site.page("/props")
        version = props.get("build_info")
        context = _at(props, "default_generation_settings", "n_ctx", kind=int)
        precision = precision_in(_at(props, "model_path", kind=str) or "")
        template = _at(props, "chat_template", kind=str) or ""
        if "bos_token" in template:
            server = replace(server, opening=_at(props, "bos_token", kind=str) or "")
        if IMAGE_MARKER not in template:  # its prompt could not be put in the model's own terms
            server = replace(server, dialect=replace(server.dialect, shows=()))
    elif name == dialects.VLLM.name:
        version = site.page("/version").get("version")
    elif name in (dialects.MLX_VLM.name, dialects.LLAMA_CPP_PYTHON.name):
        version = _at(site.page("/openapi.json"), "info", "version")
    if name == dialects.MLX_VLM.name:
        context = _at(site.page("/health"), "effective_context_limit", kind=int)
    elif name in (dialects.VLLM.name, dialects.HARNESS.name):
        entry = next((model for model in site.models if model["id"] == server.model), {})
        context = _at(entry, "max_model_len", kind=int)
        precision = _at(entry, "precision", kind=str)
        step = _at(entry, "prefill_step", kind=int)
    return replace(
        server,
        context=context,
        prefill_step=step,
        precision=precision.lower() if precision else None,
        versions={name: str(version)} if version else {},
    )


def precision_in(gguf: str) -> str | None:
    """As the file's name gives it, which is all that a server shows."""
    found = _PRECISION.findall(PurePosixPath(gguf).stem.lower())
    return str(found[-1]) if found else None


def _at(value: Any, *keys: str, kind: type = object) -> Any:
    """What lies under `keys` in JSON of any shape, if it is of this kind."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else None
