"""From `--engine-option` values to a server's command line and environment."""

import json
from typing import Any

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.engines.http.client import HOST

BODY_OPTION = "body."
ENV_OPTION = "env."
# For the harness, and not the server's flags.
CLIENT_OPTIONS = ("dialect", "think", "precision", "route", "way", "images", "restart", "after")
# What a release says of a flag that came after it.
UNKNOWN_FLAG = "unrecognized arguments|invalid argument: -|invalid choice"
ADDRESS: dict[str, object] = {"host": HOST, "port": "<port>"}


def flags(
    setup: Setup, defaults: dict[str, object], *, underscores: bool = False
) -> dict[str, object]:
    """The engine's options over `defaults`, spelled as the server's own flags."""
    chosen = dict(defaults)
    for key, value in setup.options.items():
        if key in CLIENT_OPTIONS or key.startswith((BODY_OPTION, ENV_OPTION)):
            continue
        name = key.lstrip("-").replace(*("-_" if underscores else "_-"))
        if name in ("host", "port", "config_file"):
            raise UsageError(
                f"The option {key!r} is not yours to set: the server gets a free port on {HOST}. "
                "To choose an address, start the server yourself and give its URL as --engine."
            )
        chosen[key if key.startswith("-") and not key.startswith("--") else name] = value
    return chosen


def spelled(chosen: dict[str, object], *, switches: bool = True) -> list[str]:
    """With `switches`, true is a bare flag and false is no flag at all."""
    words = []
    for name, value in chosen.items():
        flag = name if name.startswith("-") else f"--{name}"
        if switches and isinstance(value, bool):
            words += [flag] * value
        elif value is not None:
            words += [flag, *map(_word, value if isinstance(value, list) else [value])]
    return words


def variables(setup: Setup) -> dict[str, str]:
    """What the `env.NAME` options add to the server's environment."""
    return {name: _word(value) for name, value in prefixed(setup, ENV_OPTION).items()}


def prefixed(setup: Setup, prefix: str) -> dict[str, Any]:
    """The options that are written PREFIX.NAME, by name."""
    return {k.removeprefix(prefix): v for k, v in setup.options.items() if k.startswith(prefix)}


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
