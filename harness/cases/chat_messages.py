"""The `messages` of a chat body. Image bytes are kept as they are."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from harness.cases import images
from harness.cases.tool_fields import THOUGHT_FIELDS, read_call
from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.request import Image, Message
from harness.core.tools import ToolCall

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
_THOUGHTS = ("thinking", "redacted_thinking")  # templates leave those of earlier turns out
# How PNG, JPEG, GIF, WebP and TIFF files begin in base64.
_BASE64_STARTS = ("iVBORw0KGg", "/9j/", "R0lGOD", "UklGR", "SUkqA", "TU0AK")


@dataclass(frozen=True)
class ImageAccess:
    """Where, beyond the body itself, an image may come from."""

    urls: bool
    folder: Path | None  # what paths are relative to; None refuses them


def read_messages(messages: object, access: ImageAccess) -> tuple[Message, ...]:
    if not isinstance(messages, list) or not messages:
        raise UsageError("messages must be a list with at least one message in it.")
    read = []
    for index, message in enumerate(messages):
        try:
            read.append(_message(message, access))
        except UsageError as error:
            raise UsageError(f"messages[{index}]: {error}") from error
    return tuple(read)


def is_inline(source: str) -> bool:
    """Whether a string is an image's data, not its address."""
    return source[:5].lower() == "data:" or source.startswith(_BASE64_STARTS)


def is_image_data(source: str) -> bool:
    """For a string that is known to give an image. Elsewhere, prose could pass for base64."""
    return is_inline(source) or bool(re.fullmatch(r"[A-Za-z0-9+/=\s]{256,}", source))


def inline_bytes(source: str) -> bytes:
    return images.fetch(source) if source[:5].lower() == "data:" else images.from_base64(source)


def _message(message: object, access: ImageAccess) -> Message:
    if not isinstance(message, dict):
        raise UsageError("A message is an object with a role and content.")
    role, content = message.get("role"), message.get("content", message.get("images") and [])
    if not isinstance(role, str) or role not in _ROLES:
        raise UsageError(f"role = {role!r:.40} is not supported. Use one of {', '.join(_ROLES)}.")
    if content is None and message.get("tool_calls"):
        content = []
    if not isinstance(content, str | list):
        raise UsageError(f"content = {content!r:.40}: it must be a string or a list of parts.")
    attached = message.get("images") or []  # Ollama's own form
    if not isinstance(attached, list):
        raise UsageError("images must be a list of base64 strings.")
    parts = [content] if isinstance(content, str) else content
    parts = [one for one in parts if not (isinstance(one, dict) and one.get("type") in _THOUGHTS)]
    return Message(
        role=_ROLES[role],
        parts=(
            *(read_image(one, access) for one in attached),
            *(_part(one, access) for one in parts),
        ),
        reasoning=_text_in(message, *THOUGHT_FIELDS),
        tool_calls=_calls(message.get("tool_calls") or []),
        tool_call_id=_text_in(message, "tool_call_id"),
        tool_name=_text_in(message, "name", "tool_name") if role == "tool" else None,
    )


def _text_in(message: Json, *names: str) -> str | None:
    for name in names:
        if (value := message.get(name)) is not None:
            return _text(name, value)
    return None


def _calls(given: Any) -> tuple[ToolCall, ...]:
    try:
        return tuple(map(read_call, given))
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"tool_calls = {given!r:.80}: it must be a list of functions, each with a name."
        ) from error


def _part(part: object, access: ImageAccess) -> str | Image:
    if isinstance(part, dict):
        kind = part.get("type")
        if kind in ("image_url", "input_image", "image"):
            source = next(
                filter(None, map(part.get, ("image_url", "image", "url", "source"))), None
            )
            if isinstance(source, dict):
                source = source.get("url") or source.get("data")
            return read_image(source, access)
        if kind not in ("text", "input_text", "output_text"):
            raise UsageError(
                f"A part of type {kind!r:.40} is not supported. Use text or image_url."
            )
        part = part.get("text")
    return _text("text", part)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} = {value!r:.40}: it must be a string.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise UsageError(f"The {name} has half a surrogate pair at {error.start}.") from error
    return value


def read_image(source: object, access: ImageAccess) -> Image:
    if not isinstance(source, str) or not source:
        raise UsageError("An image part needs image_url.url: a data URI or a URL.")
    if is_image_data(source):
        data = inline_bytes(source)
    elif images.is_url(source):
        if not access.urls:
            raise UsageError("Image URLs are not fetched here. Send the image as a data URI.")
        data = images.fetch(source)
    elif access.folder is None:
        raise UsageError(f"image_url = {source!r:.60} is not a data URI, and files are not read.")
    else:
        data = images.fetch(source if source.startswith(("file:", "~")) else access.folder / source)
    with images.opened(data) as image:
        suffix = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}.get(str(image.format), image.format)
    return Image.of(data, name=f"image.{suffix}".lower())
