"""The turns of any route's body, with tool calls and their results."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.cases.tool_fields import THOUGHT_FIELDS, read_call
from harness.core.harmless import shown_image_address
from harness.core.plain import Json
from harness.core.request import Image, Message, Part
from harness.core.written import RouteName

# What cannot change an answer.
_BOOKKEEPING = ("type", "id", "status", "cache_control", "signature", "annotations", "index")
_IMAGE_KEYS = ("image_url", "image", "url", "source")


class Conversation:
    def __init__(self, images: Mapping[str, Image]) -> None:
        self._images = images
        self.uncarried: list[str] = []

    def take(self, body: Json, route: RouteName) -> tuple[Message, ...]:
        """The fields that it reads are removed from the body."""
        system = body.pop("instructions" if route == "responses" else "system", None)
        field = next(name for name in ("messages", "input", "prompt") if name in body)
        given = body.pop(field)
        if field == "prompt":
            if route != "ollama-generate" or body.get("raw"):
                self.uncarried.append("raw prompt")  # it holds one model's template already
            pictures = body.pop("image_data", None)
            attached = [one.get("data") for one in _listed(pictures) if isinstance(one, dict)]
            given = [{"role": "user", "content": given, "images": body.pop("images", attached)}]
        elif field == "input" and not any(map(_is_item, _listed(given))):
            given = [{"role": "user", "content": given}]
        opening = [{"role": "system", "content": system}] if system else []
        messages: list[Message] = []
        for index, turn in enumerate([*opening, *_listed(given)], -len(opening)):
            try:
                for message in self._turn(turn, f"{field}[{index}]" if index >= 0 else "system"):
                    _add(messages, message, is_item=route == "responses")
            except ValueError:
                self.uncarried.append(f"{field}[{index}]")
        if not messages:
            self.uncarried.append(f"empty {field}")
        return tuple(messages)

    def _turn(self, turn: Any, where: str) -> Iterator[Message]:
        match turn:
            case {"type": "function_call"}:
                call = read_call(turn | {"id": turn.get("call_id")})
                yield Message(role="assistant", parts=(), tool_calls=(call,))
            case {"type": "function_call_output", "output": output}:
                parts = self._parts(output, where)
                yield Message(role="tool", parts=parts, tool_call_id=turn.get("call_id"))
            case {"type": "reasoning"}:
                said = _listed(turn.get("content") or turn.get("summary"))
                thought = "".join(str(one.get("text")) for one in said if isinstance(one, dict))
                yield Message(role="assistant", parts=(), reasoning=thought or None)
            case {"role": _}:
                yield from self._message(dict(turn), where)
            case _:
                raise ValueError

    def _message(self, turn: Json, where: str) -> Iterator[Message]:
        role, blocks = turn.pop("role"), []
        thoughts = [turn.pop(name, None) for name in THOUGHT_FIELDS]
        calls = [*map(read_call, _listed(turn.pop("tool_calls", None)))]
        for block in _listed(turn.pop("content", None)):
            match block:  # Anthropic's route has these among the parts
                case {"type": "tool_use"}:
                    calls.append(read_call(block))
                case {"type": "thinking", "thinking": thought}:
                    thoughts.append(thought)
                case {"type": "tool_result", "tool_use_id": call}:
                    self._rest(block, where, "tool_use_id", "content")
                    parts = self._parts(block.get("content"), where)
                    yield Message(role="tool", parts=parts, tool_call_id=call)
                case _:
                    blocks.append(block)
        attached = [{"type": "image", "image": one} for one in _listed(turn.pop("images", None))]
        names = [turn.pop(key, None) for key in ("tool_name", "name") if role == "tool"]
        self._rest(turn, where, "tool_call_id")
        if blocks or attached or role != "user":
            yield Message(
                role="system" if role == "developer" else role,
                parts=self._parts([*attached, *blocks], where),
                reasoning=next(filter(None, thoughts), None),
                tool_calls=tuple(calls),
                tool_call_id=turn.get("tool_call_id"),
                tool_name=next(filter(None, names), None),
            )

    def _parts(self, content: Any, where: str) -> tuple[Part, ...]:
        parts: list[Part] = []
        for part in _listed(content):
            match part:
                case str():
                    parts.append(part)
                case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                    self._rest(part, where, "text")
                    parts.append(text)
                case {"type": "image_url" | "input_image" | "image"}:
                    self._rest(part, where, *_IMAGE_KEYS)
                    source = next(filter(None, map(part.get, _IMAGE_KEYS)), None)
                    if isinstance(source, dict):
                        self._rest(source, where, "url", "data", "media_type")
                        source = source.get("url") or source.get("data")
                    if image := self._images.get(str(source)):
                        parts.append(image)
                    else:
                        self.uncarried.append(
                            f"unread image {shown_image_address(str(source))!r:.60}"
                        )
                case _:
                    kind = part.get("type") if isinstance(part, dict) else type(part).__name__
                    self.uncarried.append(f"part of type {kind!r:.40} in {where}")
        return tuple(parts)

    def _rest(self, fields: Json, where: str, *read: str) -> None:
        for name, value in fields.items():
            is_idle = value in (None, []) or (name, value) in (
                ("detail", "auto"),
                ("is_error", False),
            )
            if name not in (*read, *_BOOKKEEPING) and not is_idle:
                self.uncarried.append(f"{name} in {where}")


def _add(messages: list[Message], message: Message, *, is_item: bool) -> None:
    """The Responses route splits an assistant's turn into its reasoning, its text and its calls."""
    last = messages[-1] if messages and is_item else None
    if last and last.role == message.role == "assistant" and not (last.parts and message.parts):
        messages[-1] = last.replace(
            parts=last.parts + message.parts,
            reasoning=(last.reasoning or "") + (message.reasoning or "") or None,
            tool_calls=last.tool_calls + message.tool_calls,
        )
    else:
        messages.append(message)


def _is_item(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "call_id" in value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
