"""Keeping the server's key out of everything that is printed or stored."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote

KEY_VARIABLE = "HARNESS_API_KEY"
HIDDEN = "[hidden]"
# A shorter key, such as "none" or "ollama", is a word that an answer may hold by itself.
_DISTINCT_LENGTH = 8


def hidden(text: str, key: str) -> str:
    secret = _secret(key)
    for spelling in (secret, json.dumps(secret)[1:-1], quote(secret, safe="")) if secret else ():
        text = text.replace(spelling, HIDDEN)
    return text


def hidden_in_data(value: Any, key: str) -> Any:
    """For JSON values that are compared or sent again, which a short key must not garble."""
    if isinstance(value, dict):
        return {name: hidden_in_data(item, key) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [hidden_in_data(item, key) for item in value]
    is_distinct = len(_secret(key)) >= _DISTINCT_LENGTH
    return hidden(value, key) if is_distinct and isinstance(value, str) else value


def _secret(key: str) -> str:
    return key.removeprefix("Basic ").removeprefix("Bearer ")
