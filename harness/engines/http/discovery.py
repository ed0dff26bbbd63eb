"""Which kind of server is at an address, where its chat route is, and what it calls the model."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from harness.core.cards import Card
from harness.core.declared import Declared
from harness.core.engine import EngineInfo, Wire
from harness.core.errors import UsageError
from harness.core.written import OLLAMA_ROUTES, PATHS, RouteName
from harness.engines.http.bodies import HISTORY
from harness.engines.http.dialects import MODES, OPENAI, Dialect
from harness.engines.http.transport import Transport
from harness.engines.spec import dialects

CHAT = "/chat/completions"
SCHEMA = "/openapi.json"


def discover(
    transport: Transport, card: Card, dialect: Dialect | None, model: str | None
) -> EngineInfo:
    """The transport's URL is the server's root, its /v1, or the chat route itself."""
    site = _Site(transport)
    dialect = dialect or site.dialect()
    if dialect.has_schema and site.documented:
        dialect = dialect.narrowed(site.documented)
    route, model = site.route(dialect), model or site.model(card, dialect)
    facts = dialect.describe(site, model)
    return EngineInfo(
        features=dialect.features,
        sampling=tuple(dict.fromkeys([*dialect.names, *HISTORY])),
        shows=facts.get("shows", dialect.shows),
        restartable=False,
        strongest_penalty=dialect.strongest_penalty,
        modes=MODES | dialect.modes,
        fields=_fields(site.documented if dialect.has_schema else {}, facts.get("defaults") or {}),
        precision=(facts.get("precision") or "").lower() or None,
        context=facts.get("context"),
        prefill_step=facts.get("prefill_step"),
        versions={dialect.name: str(facts["version"])} if facts.get("version") else {},
        notes=(f"Spoken to as {dialect.name} at {route}, model {model!r}.",),
        wire=Wire(
            dialect=dialect.name,
            route=route,
            model=model,
            names=dialect.names,
            fields=dialect.fields,
            routes=_routes(dialect, route, site.root),
            own_window=dialect.own_window,
            root=site.root,
            bos_text=facts.get("bos_text") or "",
        ),
    )


def _fields(schemas: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Declared]:
    found = {name: Declared.of_default(value) for name, value in defaults.items()}
    for name, schema in schemas.items():
        with suppress(AttributeError, TypeError, ValueError):  # a server may publish anything
            found[name] = Declared.of_schema(schema)
    return {name: declared for name, declared in found.items() if declared}


def _routes(dialect: Dialect, route: str, root: str) -> dict[RouteName, str]:
    """Any server may have OpenAI's routes and those beside them. One that lacks one will say so."""
    base = route.removesuffix(CHAT) if route.endswith(CHAT) else f"{root}/v1"
    at_root = ("completion", *OLLAMA_ROUTES)
    return {
        name: (root if name in at_root else base) + path
        for name, path in PATHS.items()
        if dialect.wire == "ollama" or name not in OLLAMA_ROUTES
    }


class _Site:
    """What a server says of itself. Each page is fetched when it is first needed."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._pages: dict[str, Any] = {}
        self._path = base = transport.url.path.rstrip("/")
        for route in (CHAT, *(dialect.route for dialect in dialects().values())):
            base = base.removesuffix(route)
        self.root = base.removesuffix("/v1")
        self._base = base or "/v1"

    def at(self, path: str, *keys: str, kind: type = object) -> Any:
        if path not in self._pages:
            status, page = self._transport.look_up(self.root + path)
            self._pages[path] = page if status == 200 else {}
        return _at(self._pages[path], *keys, kind=kind)

    def listed(self, model: str, key: str, kind: type) -> Any:
        return _at(self.models, model, key, kind=kind)

    @cached_property
    def base(self) -> str:
        """The path, below the root, that holds /models and the chat route."""
        # A URL with a prefix may have been given with its /v1 or without.
        given = self._base.removeprefix(self.root)
        return given or ("/v1" if "data" in self.at("/v1/models") else "")

    @cached_property
    def models(self) -> dict[str, Any]:
        entries = self.at(f"{self.base}/models", "data", kind=list) or []
        return {entry["id"]: entry for entry in entries if _at(entry, "id", kind=str)}

    @cached_property
    def chat_paths(self) -> list[str]:
        return [path for path in self.at(SCHEMA, "paths", kind=dict) or () if path.endswith(CHAT)]

    @cached_property
    def documented(self) -> dict[str, Any]:
        """The fields of the chat body in the server's schema, if it publishes one."""
        for path in self.chat_paths:
            keys = ("post", "requestBody", "content", "application/json", "schema")
            body = self.at(SCHEMA, "paths", path, *keys)
            if reference := _at(body, "$ref", kind=str):
                body = self.at(SCHEMA, *reference.split("/")[1:])
            return dict(_at(body, "properties", kind=dict) or {})
        return {}

    def dialect(self) -> Dialect:
        def title() -> str:
            return self.at(SCHEMA, "info", "title", kind=str) or ""

        # The surest sign first.
        for shows in (
            lambda d: d.route and self._path.endswith(d.route),
            lambda d: d.title and d.title in title(),
            lambda d: d.owner and d.owner in [m.get("owned_by") for m in self.models.values()],
            lambda d: d.pages and all(key in self.at(path) for path, key in d.pages.items()),
        ):
            if found := next(filter(shows, dialects().values()), None):
                return found
        return OPENAI

    def route(self, dialect: Dialect) -> str:
        if dialect.route:
            return self.root + dialect.route
        if self._path.endswith(CHAT):
            return self._path
        if self.chat_paths and self.base + CHAT not in self.chat_paths:
            return self.root + self.chat_paths[0]
        return self.root + self.base + CHAT

    def model(self, card: Card, dialect: Dialect) -> str:
        if card.served:
            return card.served
        if dialect.loaded_model:
            return card.weights or dialect.loaded_model(self) or card.name
        listed = list(self.models)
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


def _at(value: Any, *keys: str, kind: type = object) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, kind) else None
