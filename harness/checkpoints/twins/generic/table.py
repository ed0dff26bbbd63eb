"""What a twin needs to know about a model type beyond transformers' classes, from types.toml."""

import json
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from harness.core.errors import UsageError, nearest
from harness.core.plain import Json


@dataclass(frozen=True)
class Row:
    """The head of types.toml explains each field."""

    turn: str
    tokens: dict[str, str]
    image: str = ""  # none for a model that takes only text
    start: str = ""
    roles: dict[str, str] = field(default_factory=dict)
    turns: dict[str, str] = field(default_factory=dict)
    more_tokens: str = ""
    sentencepiece: bool = False
    style: list[str] = field(default_factory=list)
    classes: dict[str, str] = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    pixels: Json = field(default_factory=dict)
    processor: Json = field(default_factory=dict)
    final: Json = field(default_factory=dict)
    rename: dict[str, str] = field(default_factory=dict)
    transposed: str = ""
    unused: str = ""
    spare: list[str] = field(default_factory=list)
    variants: dict[str, Json] = field(default_factory=dict)


def row(model_type: str, *, sees: bool = True) -> Row:
    usual = "any" if sees else "text"
    return Row(**_inherited(model_type if model_type in _table()["types"] else usual))


def reasons() -> dict[str, str]:
    """Why a type has no twin."""
    return {name: reason for reason, names in _table()["without"].items() for name in names}


def proved_text_types() -> list[str]:
    return list(_table()["proved"])


def merged(base: Json, over: Json) -> Json:
    result = dict(base)
    for key, value in over.items():
        if isinstance(value, dict):
            result[key] = merged(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            result[key] = value
    return result


def changes(variant: str, model_type: str) -> Json:
    """What a variant's name, or KEY=VALUE, changes in a config."""
    named = row(model_type).variants
    if variant in named:
        return named[variant]
    if not (match := re.fullmatch(r"(\w+(?:\.\w+)*)=(.+)", variant)):
        hint = f"{nearest(variant, named)} Or write" if named else "Write"
        raise UsageError(f"{model_type} has no variant {variant!r}. {hint} +KEY=VALUE.")
    try:
        value = json.loads({"True": "true", "False": "false"}.get(match[2], match[2]))
    except ValueError:
        value = match[2]
    for key in reversed(match[1].split(".")):
        value = {key: value}
    return dict(value)


def _inherited(name: str) -> Json:
    own = dict(_table()["types"][name])
    inherited: Json = {}
    for parent in own.pop("like", "").split():
        inherited = merged(inherited, _inherited(parent))
    inherited.pop("variants", None)
    return merged(inherited, own)


@cache
def _table() -> Json:
    files = (Path(__file__).with_name(name) for name in ("types.toml", "text_types.toml"))
    return merged(*(tomllib.loads(file.read_text(encoding="utf-8")) for file in files))
