"""Reading a request in the protocol's plain form."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from harness.core.plain import (
    DEFAULT_PENALTY_WINDOW,
    Json,
    PlainImage,
    PlainMessage,
    PlainPart,
    PlainProbe,
    PlainRequest,
    PlainSampling,
)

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


def is_streamed(request: PlainRequest) -> bool:
    return bool(request["stream"] or request["cancel_after"])


def penalty_window(sampling: PlainSampling) -> int:
    window = sampling["penalty_window"]
    return DEFAULT_PENALTY_WINDOW if window is None else window


def data_uri(image: PlainImage) -> str:
    kinds = (k for k, start in _IMAGE_TYPES.items() if re.match(start, image["data"], re.DOTALL))
    return f"data:image/{next(kinds, 'png')};base64,{base64.b64encode(image['data']).decode()}"


def image_url(url: str) -> Json:
    """An image as a part of an OpenAI chat message."""
    return {"type": "image_url", "image_url": {"url": url}}


def is_penalised(sampling: PlainSampling) -> bool:
    return bool(
        sampling["repetition_penalty"] != 1
        or sampling["frequency_penalty"]
        or sampling["presence_penalty"]
    )


def picked(fields: Mapping[str, object], names: Iterable[str]) -> Json:
    return {name: fields[name] for name in names}


def injects(probe: PlainProbe) -> bool:
    return any(value is not None for value in probe["inject"].values())


def images_in(parts: Iterable[PlainPart]) -> list[PlainImage]:
    return [part for part in parts if not isinstance(part, str) and part["kind"] == "image"]


def images_of(request: PlainRequest) -> list[PlainImage]:
    return images_in(part for message in request["messages"] for part in message["parts"])


def text_of(request: PlainRequest) -> str:
    """For a call that takes one text beside its images."""
    return "".join(marked(message["parts"], "") for message in request["messages"])


def marked(parts: Sequence[PlainPart], marker: str) -> str:
    """The text, with `marker` for each image."""
    return "".join(part["text"] for part in typed(parts, lambda: {"text": marker}))


def typed(parts: Sequence[PlainPart], image: Callable[[], Json], text: str = "text") -> list[Json]:
    """As a list of typed parts. `image` gives that of the next image."""

    def spelled(part: PlainPart) -> Json:
        if isinstance(part, str):
            return {"type": text, "text": part}
        return image() if part["kind"] == "image" else _unknown(part)

    return [*map(spelled, parts)]


def _unknown(part: NoReturn) -> NoReturn:
    """`typing.assert_never`, which the oldest Python of a worker lacks."""
    raise TypeError(f"A part of an unknown kind: {part}")


def turns(request: PlainRequest, content: Callable[[PlainMessage], Any]) -> list[Json]:
    return [{"role": one["role"], "content": content(one)} for one in request["messages"]]


def chat_messages(request: PlainRequest, image: Callable[[], Json]) -> list[Json]:
    """The conversation as typed parts. Only a user's turn needs them, so others are plain text."""

    def content(message: PlainMessage) -> Any:
        parts = message["parts"]
        is_typed = message["role"] == "user" or images_in(parts)
        return typed(parts, image) if is_typed else marked(parts, "")

    return turns(request, content)


def template_messages(request: PlainRequest, template: str, marker: str) -> list[Json]:
    """A template that knows only text is given strings, with LLaVA's marker for an image."""
    if "image" not in template:
        return turns(request, lambda message: marked(message["parts"], f"{marker}\n"))
    return turns(request, lambda one: typed(one["parts"] or [""], lambda: {"type": "image"}))


def overridden(sent: Json, request: PlainRequest, names: dict[str, str] | None = None) -> Json:
    """With the request's overrides, under the engine's `names` where they differ from ours."""
    changes = {(names or {}).get(name, name): v for name, v in request["overrides"].items()}
    return {name: v for name, v in (sent | changes).items() if v is not None or name not in changes}


def drafted(answer: list[int], done: int, count: int) -> list[int]:
    """A good draft after `done` tokens: the answer's next ones, with every seventh one wrong."""
    places = range(done, done + count)
    return [answer[min(place + (place % 7 == 6), len(answer) - 1)] for place in places]
