"""A server started by the user's own command line: `cmd:COMMAND {port}`."""

import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from harness.checkpoints.gguf import gguf_files
from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.errors import UsageError, unknown_name
from harness.engines.base import Engine
from harness.engines.http.credentials import api_key
from harness.engines.http.local import HOST, LocalServer, Recipe, flags, spelled

_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    words = _words(setup.engine.removeprefix("cmd:"))
    card = setup.card
    makers: dict[str, Callable[[], object]] = {
        "host": lambda: HOST,
        "key": api_key,
        "model": lambda: checkpoint(card) if card.weights or card.twin else card.name,
        "gguf": lambda: gguf_files(card)[0],
        "mmproj": lambda: gguf_files(card)[1],
    }
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    for name in used - {"port", *makers}:
        raise unknown_name("placeholder", f"{{{name}}}", [f"{{{n}}}" for n in ("port", *makers)])
    if "port" not in used:
        raise UsageError(
            f"{setup.engine!r} has no {{port}}. Put it where the server is told its port."
        )
    values = {name: str(makers[name]()) for name in used - {"port"}}
    extra = spelled(flags(setup, {}))

    def arguments(port: int) -> list[str]:
        known = values | {"port": str(port)}
        return [_PLACEHOLDER.sub(lambda found: known[found[1]], word) for word in words] + extra

    return Recipe(arguments, key=api_key())


def _words(line: str) -> list[str]:
    try:
        words = [str(Path(w).expanduser()) if w.startswith("~/") else w for w in shlex.split(line)]
    except ValueError as error:
        raise UsageError(f"Cannot read the command {line!r}: {error}. Check its quotes.") from error
    if operators := _SHELL_WORDS.intersection(words):
        raise UsageError(
            f"The command is not run by a shell, so {min(operators)!r} means nothing in it. "
            "Write cmd:sh -c '...'."
        )
    program = next((word for word in words if not _ASSIGNMENT.match(word)), "")
    sets_path = any(word.startswith("PATH=") for word in words)
    if not (sets_path or shutil.which(program)):
        raise UsageError(f"The program {program!r} was not found. Give its path after cmd:.")
    return words if program == words[0] else ["env", *words]
