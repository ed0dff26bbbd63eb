"""Reading the versioned files that users keep: JSON records, and TOML that they edit."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from harness.core.encoding import EncodingError, open_text
from harness.core.errors import UsageError, describe_invalid
from harness.core.old_secrets import without_secrets
from harness.core.record import Record

MAX_DEPTH = 64

R = TypeVar("R", bound=Record)


def read_json(path: Path, record: type[R], noun: str, *, images: Path | None = None) -> R:
    """`images` is the folder that holds the bytes of the record's images."""
    try:
        data = json.loads(_read(path, noun))
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise UsageError(f"{path} is not a {noun}: its JSON is broken ({error}).") from error
    if not isinstance(data, dict) or "format" not in data:
        raise UsageError(f"{path} is not a {noun}: it has no 'format' key.")
    refuse_deep_nesting(data, path)
    return validate(without_secrets(data), record, path, images)


def read_toml(path: Path, record: type[R], noun: str) -> R:
    try:
        return validate(tomllib.loads(_read(path, noun)), record, path)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, "
            "and a path with backslashes needs single ones."
        ) from error


def validate(data: dict[str, Any], record: type[R], path: Path, images: Path | None = None) -> R:
    """`record` has a `format` field whose default is the newest format that we can read."""
    refuse_deep_nesting(data, path)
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


def refuse_deep_nesting(data: dict[str, Any], source: object) -> None:
    """What a parser still takes can be too deep to validate, to show or to save again."""
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        inner = (one.values() if isinstance(one, dict) else one for one in level)
        level = [value for one in inner for value in one if isinstance(value, dict | list)]
        if not level:
            return
    raise too_deep(source)


def too_deep(source: object) -> UsageError:
    return UsageError(f"{source} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _read(path: Path, noun: str) -> str:
    try:
        with open_text(path) as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"Cannot read the {noun} {path}: {error.strerror}.") from error
    except EncodingError as error:  # TOML and JSON have no other encoding to name
        raise UsageError(f"{path}: {error.cause} Save the file as UTF-8.") from error
