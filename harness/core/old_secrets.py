"""Records that were stored before values had placeholders get them as they are read."""

from contextlib import suppress
from typing import Any

from harness.core.harmless import (
    options_label,
    shown_arguments,
    shown_engine,
    shown_options,
    shown_urls,
)
from harness.core.secrets import hidden, hidden_in_answer, hidden_setting

_MESSAGES = ("log", "message", "reason", "headline", "notes", "route", "root")
_ANSWERS = ("text", "reasoning", "actual", "expected", "before")


def without_secrets(record: dict[str, Any], part: Any = None) -> Any:
    """A record's JSON, or a `part` that was stored beside it, as it would be written today."""
    tested = record.get("tested", [])
    holders = [record, *(tested if isinstance(tested, list) else [tested])]
    renamed: dict[str, str] = {}

    def walk(value: Any, key: str = "") -> Any:
        if key in ("request", "modes", "card"):
            return value
        if key == "options" and isinstance(value, dict):
            return shown_options(value)
        if key == "sent" and isinstance(value, dict):
            return {name: hidden_setting(item) for name, item in value.items()}
        if isinstance(value, dict):
            return {name: walk(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return shown_arguments(value) if key == "command" else [walk(one, key) for one in value]
        if isinstance(value, str) and key in _MESSAGES:
            return hidden(value)
        if key in _ANSWERS:
            return hidden_in_answer(value)
        return renamed.get(value, value) if key in ("engine", "options", "packages") else value

    data = record if part is None else part
    with suppress(AttributeError, KeyError, TypeError):  # validation says what is wrong with it
        for setup in filter(None, (one.get(n) for one in holders for n in ("setup", "reference"))):
            options = setup.get("options", {})
            renamed[setup["engine"]] = shown_engine(setup["engine"])
            renamed[options_label(options)] = options_label(shown_options(options))
            renamed |= {one: shown_urls(one) for one in setup.get("packages", ())}
        if any(old != new for old, new in renamed.items()):
            return walk(data)
    return data
