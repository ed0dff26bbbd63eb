"""The `nexa` engine: NexaSDK's Python API on its MLX backend."""

import sys
from dataclasses import replace

from packaging.version import Version

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup, StartError
from harness.engines.environments.environments import (
    Package,
    environment,
    installed_version,
    named_path,
)
from harness.engines.spec import Options, Spec, WorkerRecipe, read_options

# Later ones are installers that download a native library, which holds the backend.
LAST_IN_PYTHON = "1.0.36"
PACKAGE = Package(
    "nexaai",
    # Its wheels are for macOS and Python 3.10 alone, but the MLX backend in them is pure Python.
    foreign=("--python-platform", "x86_64-apple-darwin", "--python-version", "3.10"),
    undeclared=(
        "mlx",
        *("mlx-lm", "transformers", "pillow", "scipy", "soundfile", "requests", "httpx"),
        *("opencv-python-headless", "jinja2"),
    ),
)


class _Options(Options):
    reset: bool = False  # call `reset()` before each request


def _recipe(setup: Setup) -> WorkerRecipe:
    from harness.checkpoints.float32 import as_float32

    options = read_options(setup, _Options)
    if not (setup.version or installed_version(PACKAGE.name)):
        setup = setup.replace(engine=f"{setup.name}@{LAST_IN_PYTHON}")
    release = "" if named_path(setup) else setup.version or ""
    if release[:1].isdigit() and Version(release) > Version(LAST_IN_PYTHON):
        raise StartError(
            f"NexaSDK {release} has its MLX backend in a native library, which the harness cannot "
            f"drive. The last release that it can is {LAST_IN_PYTHON}."
        )
    found, weights = (
        environment(PACKAGE, setup, blas=True),
        checkpoint(setup.card, layout="original"),
    )
    return WorkerRecipe(
        "harness.engines.nexa.worker:Nexa",
        {"reset": options.reset},
        files={"weights": as_float32(weights) if sys.platform == "linux" else weights},
        environment=replace(found, preload=("transformers:AutoProcessor", "scipy.signal", "cv2")),
    )


ENGINES = [
    Spec(
        "nexa",
        _recipe,
        PACKAGE,
        lacks_model=r"Model type \S+ not supported",
        not_generation=("cookbook", "demos"),
    )
]
