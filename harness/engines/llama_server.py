"""The `llama-server` engine: llama.cpp's own server, from PATH, a binary or a build folder."""

import shutil
from pathlib import Path

from harness.checkpoints.gguf import gguf_files
from harness.core.engine import Setup
from harness.core.errors import UnavailableError, UsageError
from harness.engines.base import Engine
from harness.engines.environments import named_path
from harness.engines.http.dialects import LLAMA_SERVER
from harness.engines.http.local import HOST, LocalServer, Recipe, flags, spelled

PROGRAM = "llama-server"
CONTEXT = 8192  # a model's own can be so long that its cache does not fit in memory


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    binary = _binary(setup)
    chosen = flags(setup, {"ctx-size": CONTEXT})
    model, mmproj = gguf_files(setup.card, str(chosen.pop("precision", "f16")))
    chosen = {"model": str(model), "mmproj": str(mmproj)} | chosen
    return Recipe(
        lambda port: [str(binary), *spelled(chosen | {"host": HOST, "port": port})],
        dialect=LLAMA_SERVER,
    )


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
