"""The `llama-server` engine: llama.cpp's own server, from PATH, a binary or a build folder."""

import os
import shutil
from pathlib import Path

from harness.checkpoints.gguf import gguf_files
from harness.core.engine import Setup
from harness.core.errors import UnavailableError, UsageError
from harness.engines.base import Engine
from harness.engines.http.dialects import LLAMA_SERVER
from harness.engines.http.local import HOST, LocalServer, Recipe, flags, spelled
from harness.environments.environments import named_path

PROGRAM = "llama-server"
CONTEXT = 8192  # a model's own can be so long that its cache does not fit in memory


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    binary = _binary(setup)
    chosen = flags(setup, {"ctx-size": CONTEXT, "threads": thread_limit()})
    model, mmproj = gguf_files(setup.card, str(chosen.pop("precision", "f16")))
    chosen = {"model": str(model), "mmproj": str(mmproj)} | chosen
    return Recipe(
        lambda port: [str(binary), *spelled(chosen | {"host": HOST, "port": port})],
        dialect=LLAMA_SERVER,
    )


def thread_limit() -> int | None:
    """llama.cpp counts the machine's cores, however few of them a job has been given."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) or None if asked.isdecimal() else None


def _binary(setup: Setup) -> Path:
    if setup.version is None:
        if found := shutil.which(PROGRAM):
            return Path(found)
        raise UnavailableError(
            f"{PROGRAM} is not on PATH. Install llama.cpp (brew install llama.cpp), "
            f"or name the binary as {PROGRAM}@PATH."
        )
    path = named_path(setup)
    places = [path, *(path / sub / PROGRAM for sub in ("", "bin", "build/bin"))] if path else []
    for place in places:
        if shutil.which(place):
            return place
    raise UsageError(
        f"{setup.version!r} holds no {PROGRAM}. After the @, name the binary or its build folder."
    )
