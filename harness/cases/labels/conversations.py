"""Training conversations: ShareGPT, LLaVA, and `messages` with `images`.

The last answer is the reference. What comes before it is what the engine is asked.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from harness.cases.columns import Columns, as_text, structure
from harness.core.errors import UsageError

Role = Literal["system", "user", "assistant"]
TURNS = " turns"  # the cell that this reader adds; no header has a space in it

_HEADERS = ("conversations", "conversation", "messages")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
}
_PLACE = re.compile(r"\n?(<image>|(?:Picture \d+: )?<img>[^<>]+</img>)\n?")


@dataclass
class Picture:
    source: object  # as a table's image cell has it; None until the row's images are placed


class Turn(NamedTuple):
    role: Role
    parts: list[str | Picture]


def conversation(cells: dict[str, Any], columns: Columns) -> dict[str, Any] | None:
    """None for any other row, such as a request that is to be sent as it stands."""
    header = next((one for one in _HEADERS if cells.get(one)), None)
    if header is None or not isinstance(written := _parsed(cells[header]), list):
        return None
    attached = structure(columns.value("image", cells)) or []
    attached = attached if isinstance(attached, list) else [attached]
    has_reference = bool(columns.value("reference", cells))
    last = written[-1] if written else None
    is_answered = isinstance(last, dict) and _role(last) == "assistant"
    if header == "messages" and not attached and (has_reference or not is_answered):
        return None
    if other := next((one for one in ("video", "videos", "audios") if cells.get(one)), None):
        raise UsageError(f"It has {other}, and only images are sent. Remove the row.")
    turns = [_turn(one) for one in written]
    answer = turns.pop().parts if is_answered else []
    if cells.get("system") and all(turn.role != "system" for turn in turns):
        turns.insert(0, Turn("system", [as_text(cells["system"], "system")]))
    _place(attached, turns)
    rest = {name: cell for name, cell in cells.items() if name != header} | {TURNS: turns}
    if not has_reference:
        text = "\n".join(part for part in answer if isinstance(part, str))
        rest[columns.find("reference", cells) or "reference"] = (text,) if is_answered else ()
    return rest


def _parsed(cell: object) -> object:
    if isinstance(cell, str):
        with suppress(ValueError):
            cell = json.loads(cell)
    # A Hugging Face sequence of records is stored as a record of lists.
    if isinstance(cell, dict) and all(isinstance(one, list) for one in cell.values()):
        return [dict(zip(cell, one, strict=True)) for one in zip(*cell.values(), strict=False)]
    return cell


def _role(turn: dict[str, Any]) -> Role | None:
    return _ROLES.get(str(turn.get("role") or turn.get("from")).strip("<|> ").lower())


def _turn(turn: object) -> Turn:
    if not isinstance(turn, dict) or (role := _role(turn)) is None:
        raise UsageError(
            f"The turn {turn!r:.60} is not from the system, the user or the assistant. "
            "Give it one of these as its 'role', or remove the row."
        )
    content = turn.get("content", turn.get("value"))
    parts = content if isinstance(content, list) else [content]
    return Turn(role, [one for part in parts for one in _parts(part, role)])


def _parts(part: object, role: Role) -> Iterator[str | Picture]:
    if isinstance(part, dict):
        kind = part.get("type") or ("image" if part.get("image") else "text")
        if kind in ("image", "image_url", "input_image"):
            names = ("image", "image_url", "url", "path", "value")
            yield Picture(next((part[name] for name in names if part.get(name)), None))
            return
        if kind not in ("text", "input_text", "output_text"):
            raise UsageError(f"A part of type {kind!r:.40} cannot be sent. Remove the row.")
        part = part.get("text", part.get("value"))
    text = as_text(part, "turn's text")
    for number, piece in enumerate([text] if role == "assistant" else _PLACE.split(text)):
        if number % 2:
            yield Picture(piece.partition("<img>")[2].removesuffix("</img>") or None)
        elif piece:
            yield piece


def _place(attached: list[object], turns: list[Turn]) -> None:
    """Put the row's images where the turns mark them, or else at the start of the first."""
    asked = next((turn for turn in turns if turn.role == "user"), None)
    if asked is None:
        raise UsageError("The conversation has no turn from the user. Add one, or remove the row.")
    pictures = [part for turn in turns for part in turn.parts if isinstance(part, Picture)]
    places = [picture for picture in pictures if picture.source is None]
    if not pictures:
        asked.parts[:0] = map(Picture, attached)
    elif places and len(places) != len(attached):
        raise UsageError(
            f"Its turns mark {len(places)} places for images, and it lists {len(attached)}. "
            "Give one image for each <image>, in an 'images' list."
        )
    for place, source in zip(places, attached, strict=False):
        place.source = source
