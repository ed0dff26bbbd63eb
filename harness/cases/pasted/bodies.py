"""A pasted body as a request: kept as it was written, and translated for other engines."""

import base64
import json
from pathlib import Path
from typing import Any

from harness.cases.chat_messages import ImageAccess, is_image_data, read_image
from harness.cases.pasted.routes import image_places, is_body, put, route_of
from harness.cases.pasted.translation import translated
from harness.cases.pasted.values import Budget
from harness.core.errors import HarnessError, UsageError
from harness.core.harmless import shown_field, shown_image_address
from harness.core.request import Image, Request
from harness.core.written import ImagePlace, Written

# The user's own model and key take their place.
_THE_AUTHORS = ("model", "api_key", "api-key", "x-api-key", "authorization")


def parse_pasted(body: object, *, folder: Path = Path(), url: str = "") -> Request:
    """A body meant for any engine. `url` is where it was sent, if that is known.

    Image paths are relative to `folder`. A line of a batch file gives the body inside it.
    """
    if isinstance(body, dict) and not is_body(body):
        url, body = url or str(body.get("url", "")), body.get("body", body.get("params"))
    if not isinstance(body, dict) or not is_body(body):
        raise UsageError("A chat body is a JSON object with a 'messages' list.")
    Budget().leaves(body)
    body = _as_json({k: v for k, v in body.items() if str(k).lower() not in _THE_AUTHORS})
    route = route_of(body, url)
    sources = [(keys, one) for keys, one in image_places(body) if one and isinstance(one, str)]
    found, unread = _images([source for _, source in sources], folder)
    request, uncarried = translated(body, route, found)
    places, kept = [], {image.digest: index for index, image in enumerate(request.images)}
    for keys, source in sources:
        if (image := found.get(source)) is None or image.digest not in kept:
            continue
        # A record keeps each image once, beside it, and not in every request.
        data, is_data = base64.b64encode(image.read()).decode(), is_image_data(source)
        if source.endswith(data) or not is_data:
            put(body, keys, source.removesuffix(data))
            places.append(ImagePlace(keys=keys, image=kept[image.digest], is_data=is_data))
    for keys, source in sources:
        if "://" in source and not is_image_data(source):
            put(body, keys, shown_image_address(source))
    written = Written(
        route=route,
        body={name: shown_field(name, value) for name, value in body.items()},
        places=tuple(places),
        uncarried=tuple(uncarried),
        unread=tuple(unread),
    )
    return request.replace(written=written)


def _as_json(body: dict[str, Any]) -> Any:
    """A copy, as a client would send it."""
    try:
        return json.loads(json.dumps(body, ensure_ascii=False, allow_nan=False).encode())
    except UnicodeEncodeError as error:
        raise UsageError("Its text has half a surrogate pair. Remove that.") from error
    except (TypeError, ValueError) as error:
        raise UsageError(f"It cannot be sent as JSON: {error}. Mend that value.") from error


def _images(sources: list[str], folder: Path) -> tuple[dict[str, Image], list[str]]:
    """An address that cannot be read here may yet mean something to a server."""
    found, unread = {}, []
    for source in dict.fromkeys(sources):
        try:
            found[source] = read_image(source, ImageAccess(urls=True, folder=folder))
        except HarnessError as error:
            if is_image_data(source):
                raise
            unread.append(str(error))
    return found, unread
