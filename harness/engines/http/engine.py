"""An engine that is reached over HTTP."""

import os
from collections.abc import Iterable
from typing import cast
from urllib.parse import urlsplit

from harness.core.engine import EngineInfo, Setup, StartError
from harness.core.errors import UsageError, unknown_name
from harness.core.generation import Probe
from harness.core.plain import Json
from harness.core.request import Request, Sampling
from harness.core.routes import ROUTES
from harness.core.secrets import KEY_VARIABLE
from harness.engines.base import PlainEngine, plain, plain_probe
from harness.engines.http.client import Client
from harness.engines.http.dialects import STANDARD, Dialect
from harness.engines.http.discovery import CHAT, discover, is_name_of
from harness.engines.http.flags import BODY_OPTION, CLIENT_OPTIONS, prefixed
from harness.engines.http.settings import ServerSettings
from harness.engines.http.transport import Transport
from harness.engines.spec import dialects
from harness.engines.workers.protocol import FailedError

_IMAGE_FORMS = ("data-uri", "url", "path")
_WAYS = {"counted": tuple(ROUTES), "stored": ("responses",)}  # with the routes that have each
_FOR_THE_CLIENT = (
    *("wire", "max_logprobs", "stream_usage", "top_k_off", "whole_history", "own_window"),
    *("penalizes_prompt", "seeds", "penalty_note", "media_marker", "not_crashes"),
)


class HttpEngine(PlainEngine):
    def __init__(self, setup: Setup, transport: Transport, info: EngineInfo) -> None:
        server = client_settings(setup, info)
        self._client = Client(transport, server)
        if info.wire and not server["routes"]:
            info = info.replace(wire=info.wire.replace(routes={}))
        info = info.replace(takes=_takes(server["wire"], server["fields"]))
        self.info = info.replace(
            precision=str(setup.options.get("precision") or "") or info.precision
        )

    def reply(self, request: Request, probe: Probe) -> Json:
        sent = plain(request)
        if sent["written"] and self.info.speaks(request):  # the server may yet lack the route
            sent["written"]["uncarried"] = self.info.untaken(request.translated())
        return self._client.reply(sent, plain_probe(probe))

    def close(self) -> None:
        """No connection outlives its request."""


def _takes(wire: str, fields: Iterable[str]) -> list[str]:
    """What the server's chat route takes, as far as this route has a place for it."""
    taken = {*fields, "model", "extra"}
    if wire == "messages":
        taken = taken - {"json_mode", "grammar"} | {"thinking", "thinking_budget"}
    return sorted(taken | {"thinking"} if wire == "ollama" else taken)


def connect(setup: Setup) -> HttpEngine:
    """To a server that someone else runs, named by its URL."""
    for key in setup.options:
        if key not in CLIENT_OPTIONS and not key.startswith(BODY_OPTION):
            raise unknown_name("option for a URL", key, [*CLIENT_OPTIONS, f"{BODY_OPTION}{key}"])
    try:
        address = urlsplit(setup.engine)
        is_address = address.hostname and address.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise UsageError(
            f"{setup.engine!r} is not a server's address. Write it as http://127.0.0.1:8080/v1."
        )
    transport = Transport(setup.engine, api_key(), setup.time_limit)
    return HttpEngine(setup, transport, describe_server(setup, transport))


def api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY_VARIABLE} has a character that no header can carry. Set it again.")
    return key


def describe_server(
    setup: Setup, transport: Transport, dialect: Dialect | None = None, model: str | None = None
) -> EngineInfo:
    """`dialect` and `model` are found out where they are not given."""
    if (name := setup.options.get("dialect")) is not None:
        if str(name) not in dialects():
            raise unknown_name("dialect", str(name), dialects())
        dialect = dialects()[str(name)]
    try:
        return discover(transport, setup.card, dialect, model)
    except FailedError as error:
        raise StartError(f"No answer from {setup.engine}: {error}") from None


def client_settings(setup: Setup, info: EngineInfo) -> ServerSettings:
    wire, think = info.wire, setup.options.get("think")
    assert wire
    if not isinstance(think, bool | None):
        raise UsageError(f"The option think is {think!r}. Set it to true or false.")
    # A server can be told the card's settings only if it holds the card's model.
    from_card = set(wire.names) & set(Request.model_fields)
    is_ours = is_name_of(setup.card, wire.model)
    route, images = setup.options.get("route"), setup.options.get("images", "data-uri")
    if route not in (None, "chat", *ROUTES):
        raise unknown_name("route", str(route), ["chat", *ROUTES])
    if images not in _IMAGE_FORMS:
        raise unknown_name("form of images", str(images), _IMAGE_FORMS)
    if (way := str(setup.options.get("way", ""))) and way not in _WAYS:
        raise unknown_name("way", way, _WAYS)
    if way and route not in _WAYS[way]:
        raise UsageError(f"The option way={way} needs route={' or '.join(_WAYS[way])}. Add that.")
    other_route = {}
    if route:
        base = wire.route.removesuffix(CHAT) if wire.route.endswith(CHAT) else f"{wire.root}/v1"
        path = CHAT if route == "chat" else ROUTES[str(route)].path
        names = {ours: (ours,) if ours in STANDARD else v for ours, v in wire.names.items()}
        other_route = {"route": base + path, "wire": route, "names": names, "routes": {}}
    settings = {
        **{name: getattr(dialects()[wire.dialect], name) for name in _FOR_THE_CLIENT},
        **wire.model_dump(mode="json", exclude_none=True),
        "shows": list(info.shows),
        "from_card": setup.card.model_dump(include=from_card) if is_ours else {},
        "body": prefixed(setup, BODY_OPTION),
        "neutral": Sampling().model_dump(mode="json"),
        "think": think,
        "images": images,
        "way": way,
        "after": str(setup.options.get("after", "")),
        "places_images": None,
        "replaces_addresses": "images" in setup.options,
        **other_route,
    }
    return cast(ServerSettings, settings)
