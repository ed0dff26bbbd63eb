"""A server started by the user's own command line: `cmd:COMMAND {port}`."""

import re
import shlex
import shutil
from pathlib import Path

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.errors import UsageError, unknown_name
from harness.engines.http.client import HOST
from harness.engines.http.flags import flags, spelled
from harness.engines.llama_cpp.files import gguf_files
from harness.engines.spec import ServerRecipe

_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


def recipe(setup: Setup) -> ServerRecipe:
    words, card = _words(setup.engine.removeprefix("cmd:")), setup.card
    values = {name: f"<{name}>" for name in ("port", "key", "gguf", "mmproj")}
    values |= {"host": HOST, "model": "<weights>" if card.weights or card.twin else card.name}
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    for name in used - values.keys():
        raise unknown_name("placeholder", f"{{{name}}}", [f"{{{known}}}" for known in values])
    if "port" not in used:
        raise UsageError(
            f"{setup.engine!r} has no {{port}}. Put it where the server is told its port."
        )
    files = gguf_files(card)._asdict() if used & {"gguf", "mmproj"} else {}
    if "model" in used and (card.weights or card.twin):
        files["weights"] = checkpoint(card, layout="original" if card.script else "transformers")
    command = [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
    return ServerRecipe(command + spelled(flags(setup, {})), files=files)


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
