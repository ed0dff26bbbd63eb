"""Reading the versioned files that users keep: JSON records, and TOML that they edit."""

import codecs
import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from harness.core.errors import UsageError, describe_invalid
from harness.core.record import Record

R = TypeVar("R", bound=Record)


def read_json(path: Path, record: type[R], noun: str, *, images: Path | None = None) -> R:
    """`images` is the folder that holds the bytes of the record's images."""
    try:
        data = json.loads(_read(path, noun))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not a {noun}: its JSON is broken ({error}).") from error
    if not isinstance(data, dict) or "format" not in data:
        raise UsageError(f"{path} is not a {noun}: it has no 'format' key.")
    return validate(data, record, path, images)


def read_toml(path: Path, record: type[R], noun: str) -> R:
    try:
        return validate(tomllib.loads(_read(path, noun)), record, path)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, "
            "and a path with backslashes needs single ones."
        ) from error


def validate(data: dict[str, Any], record: type[R], path: Path, images: Path | None = None) -> R:
    """`record` has a `format` field whose default is the newest format that we can read."""
    newest = record.model_fields["format"].default
    found = data.get("format", newest)
    if isinstance(found, int) and found > newest:
        raise UsageError(
            f"{path} has format {found}, and this version of vlm-harness reads up to format "
            f"{newest}. Upgrade vlm-harness to open it."
        )
    try:
        return record.model_validate(data, context={"images": images} if images else None)
    except ValidationError as error:
        schema = record.model_json_schema()
        tables = [schema, *schema.get("$defs", {}).values()]
        keys = {key for table in tables for key in table.get("properties", ())}
        raise UsageError(f"{path}: {describe_invalid(error, keys)}") from error


def _read(path: Path, noun: str) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the {noun} {path}: {error.strerror}.") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from error
