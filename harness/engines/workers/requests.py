"""Reading a request in the protocol's plain form."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from typing import Any

from harness.engines.workers.protocol import Json

DEFAULT_PENALTY_WINDOW = 64
# How the files of each type start. A broken one, which scenarios send on purpose, goes as a PNG.
_IMAGE_TYPES = {
    "jpeg": rb"\xff\xd8",
    "gif": rb"GIF8",
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM",
    "tiff": rb"II\*\0|MM\0\*",
    "avif": rb"....ftypavi",
    "heic": rb"....ftyp",
}


def is_streamed(request: Json) -> bool:
    return bool(request["stream"] or request["cancel_after"])


def penalty_window(sampling: Json) -> int:
    window: int | None = sampling["penalty_window"]
    return DEFAULT_PENALTY_WINDOW if window is None else window


def image_url(image: Json) -> Json:
    """An image as a part of an OpenAI chat message."""
    kinds = (k for k, start in _IMAGE_TYPES.items() if re.match(start, image["data"], re.DOTALL))
    url = f"data:image/{next(kinds, 'png')};base64,{base64.b64encode(image['data']).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def is_penalised(sampling: Json) -> bool:
    return bool(
        sampling["repetition_penalty"] != 1
        or sampling["frequency_penalty"]
        or sampling["presence_penalty"]
    )


def images_of(request: Json) -> list[Json]:
    parts = (part for message in request["messages"] for part in message["parts"])
    return [part for part in parts if not isinstance(part, str)]


def text_of(request: Json) -> str:
    """For a call that takes one text beside its images."""
    return "".join(p for m in request["messages"] for p in m["parts"] if isinstance(p, str))


def chat_messages(request: Json, image_part: Callable[[Json], Json]) -> list[Json]:
    """The conversation as typed parts. Only a user's turn needs them, so others are plain text."""

    def content(message: Json) -> Any:
        parts = message["parts"]
        if message["role"] != "user" and all(isinstance(part, str) for part in parts):
            return "".join(parts)
        return [{"type": "text", "text": p} if isinstance(p, str) else image_part(p) for p in parts]

    return [{"role": m["role"], "content": content(m)} for m in request["messages"]]


def overridden(sent: Json, request: Json, names: dict[str, str] | None = None) -> Json:
    """With the request's overrides, under the engine's `names` where they differ from ours."""
    changes = {(names or {}).get(name, name): v for name, v in request["overrides"].items()}
    return {name: v for name, v in (sent | changes).items() if v is not None or name not in changes}


def drafted(answer: list[int], done: int, count: int) -> list[int]:
    """A good draft after `done` tokens: the answer's next ones, with every seventh one wrong."""
    places = range(done, done + count)
    return [answer[min(place + (place % 7 == 6), len(answer) - 1)] for place in places]
