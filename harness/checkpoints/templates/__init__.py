"""Real chat templates with their tokens: a standard set, or a checkpoint's own."""

import re
import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from harness.checkpoints.templates.template import ChatTemplate
from harness.checkpoints.twins.generic.source import find_source
from harness.core.cards import TWIN
from harness.core.checkpoint import Checkpoint
from harness.core.errors import UsageError, unknown_name
from harness.core.releases import source_files
from harness.stack.tokenizer import Tokenizer

_MARKER = re.compile(r"""<\|[\w"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z][A-Z_]+\]""")  # noqa: RUF001


def standard_names() -> list[str]:
    return list(_table()["templates"])


def find_template(name: str) -> ChatTemplate:
    """One of the standard set, or with `twin:` that of a hub id or a folder."""
    if not name.startswith(TWIN):
        return _standard(name)
    if (folder := find_source(name).folder) is None:
        raise UsageError(f"{name} has no template of its own. Name a hub id or a folder.")
    return read_template(folder)


def read_template(folder: Path) -> ChatTemplate:
    checkpoint = Checkpoint(folder)
    if (source := checkpoint.chat_template) is None:
        raise UsageError(f"{folder} has no chat template. Add chat_template.jinja.")
    settings = checkpoint.read("special_tokens_map.json") | checkpoint.read("tokenizer_config.json")
    added = {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
    added |= {t["id"]: t for t in checkpoint.read("tokenizer.json").get("added_tokens", ())}
    named = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    listed = checkpoint.read("generation_config.json").get("eos_token_id")
    ids = listed if isinstance(listed, list) else [listed]
    ends = [named.get("eos_token"), *(added[n]["content"] for n in ids if n in added)]
    if not any(ends):
        raise UsageError(f"{folder} names no end token. Set eos_token in tokenizer_config.json.")
    used = source + " ".join(named.values())
    return ChatTemplate(
        source,
        named,
        ends=tuple(dict.fromkeys(filter(None, ends))),
        tokens={t["content"]: t["special"] for t in added.values() if t["content"] in used},
        response_template=settings.get("response_template"),
    )


def read_encoder(folder: Path, trust_remote_code: bool) -> Callable[[str], list[int]]:
    """From a rendered prompt to its ids, by the checkpoint's own tokenizer."""
    return Tokenizer(Checkpoint(folder, trust_remote_code)).encode


@cache
def _standard(name: str) -> ChatTemplate:
    if name not in standard_names():
        raise unknown_name("template", name, standard_names())
    row = _table()["templates"][name]
    package, _, stem = row["file"].partition(":")
    archive = _table()["archives"][package]
    unpacked = source_files(package, archive["version"], f"/{archive['folder']}/")
    [path] = unpacked.glob(f"*/{archive['folder']}/{stem}.jinja")
    source, ends = path.read_text("utf-8"), row["ends"].split()
    special = [*_MARKER.findall(source), *row.get("special", "").split()]
    return ChatTemplate(
        source,
        {"eos_token": ends[0]} | ({"bos_token": row["bos"]} if "bos" in row else {}),
        ends=tuple(ends),
        tokens=dict.fromkeys(special, True) | dict.fromkeys(row.get("plain", "").split(), False),
    )


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("standard.toml").read_text("utf-8"))
