"""The server's key, which comes from the environment and goes nowhere but to the server."""

import json
import os
import re
from urllib.parse import quote

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.generation import Generation

KEY_VARIABLE = "HARNESS_API_KEY"
HIDDEN = "[hidden]"
# A shorter key, such as "none" or "ollama", is a word that an answer may hold by itself.
DISTINCT_KEY_LENGTH = 8

_SECRET_NAME = r"(?:(?:api|access|auth|hf)[-_]?(?:key|token)|password|secret)"
_IN_URL = re.compile(
    rf"://(?:[^/\s]*|[^/\s]*:\S*)@|[?&](?:{_SECRET_NAME}|key|token|sig|signature)=",
    flags=re.IGNORECASE,
)
_IN_COMMAND = re.compile(
    rf"(?:{_SECRET_NAME}=|--{_SECRET_NAME}\s+)['\"]?[^\s'\"{{$]", re.IGNORECASE
)


def api_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{KEY_VARIABLE} has a character that no header can carry. Set it again.")
    return key


def authorization(key: str) -> dict[str, str]:
    if not key:
        return {}
    return {"Authorization": key if key.startswith(("Basic ", "Bearer ")) else f"Bearer {key}"}


def refuse_credentials(setup: Setup) -> None:
    """The engine's name and options are written into every run and report."""
    # LM Studio's customary key is also its dialect's name.
    options = [f"{name}={value}" for name, value in setup.options.items() if name != "dialect"]
    written = " ".join([setup.engine, *options])
    key = _secret(api_key())
    if (
        _IN_URL.search(written)
        or _IN_COMMAND.search(written)
        or (len(key) >= DISTINCT_KEY_LENGTH and key in written)
    ):
        raise UsageError(
            "The engine or one of its options holds a credential, which would be saved in the "
            f"run. Put it in {KEY_VARIABLE}, and write {{key}} where a cmd: line needs it."
        )


def hidden(text: str, key: str) -> str:
    secret = _secret(key)
    for spelling in (secret, json.dumps(secret)[1:-1], quote(secret, safe="")) if secret else ():
        text = text.replace(spelling, HIDDEN)
    return text


def hidden_in_data(text: str, key: str) -> str:
    """For text that is compared or sent again, which a short key must not garble."""
    return hidden(text, key) if len(_secret(key)) >= DISTINCT_KEY_LENGTH else text


def hidden_in_answer(answer: Generation, key: str) -> Generation:
    text = hidden_in_data(answer.text, key)
    if text != answer.text:
        # Chunks and tokens would spell the key in pieces.
        chunks = answer.chunks and (text,)
        answer = answer.replace(text=text, chunks=chunks, steps=None, token_ids=None)
    stored = answer.model_dump_json()
    safe = hidden_in_data(stored, key)
    return answer if safe == stored else Generation.model_validate_json(safe)


def _secret(key: str) -> str:
    return key.removeprefix("Basic ").removeprefix("Bearer ")
