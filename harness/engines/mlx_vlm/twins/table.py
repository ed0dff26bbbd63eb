"""What types.toml says. Its head explains each entry."""

import tomllib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from harness.core.plain import Json

RULES = ("usual", "switches", "names", "most")  # the parts that hold for every folder


@dataclass(frozen=True)
class Row:
    config: Json = field(default_factory=dict)
    final: Json = field(default_factory=dict)
    image: str = ""
    has_template: bool = True
    tokens: dict[str, str] = field(default_factory=dict)
    pixels: Json = field(default_factory=dict)
    processor: Json = field(default_factory=dict)
    tokenizer: Json = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    ids: dict[str, int] = field(default_factory=dict)
    rename: dict[str, str] = field(default_factory=dict)
    is_large: bool = False
    needs_torch: bool = False
    has_sentencepiece: bool = False


def row(name: str) -> Row:
    own = dict(table()["types"].get(name, {}))
    return replace(row(own.pop("like")), **own) if "like" in own else Row(**own)


def babbles(name: str) -> bool:
    return name in table()["babbling"]


def reasons() -> dict[str, str]:
    """Why a folder has no twin."""
    return {name: reason for reason, names in table()["without"].items() for name in names}


@cache
def table() -> Json:
    return tomllib.loads(Path(__file__).with_name("types.toml").read_text(encoding="utf-8"))
