"""The server's key, which comes from the environment and goes nowhere but to the server."""

import os
import re

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.engines.http.keys import KEY_VARIABLE, hidden_in_data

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


def refuse_credentials(setup: Setup) -> None:
    """The engine's name and options are written into every run and report."""
    # LM Studio's customary key is also its dialect's name.
    options = [f"{name}={value}" for name, value in setup.options.items() if name != "dialect"]
    written = " ".join([setup.engine, *options])
    holds_key = hidden_in_data(written, api_key()) != written
    if holds_key or _IN_URL.search(written) or _IN_COMMAND.search(written):
        raise UsageError(
            "The engine or one of its options holds a credential, which would be saved in the "
            f"run. Put it in {KEY_VARIABLE}, and write {{key}} where a cmd: line needs it."
        )
