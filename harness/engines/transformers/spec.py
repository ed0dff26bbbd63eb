"""The `transformers` engine: the authority on what an architecture computes."""

from typing import Literal

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.errors import missing_extra
from harness.core.record import Record
from harness.engines.base import Engine
from harness.engines.options import read_options
from harness.engines.process import Launch
from harness.engines.workers.engine import WorkerEngine
from harness.environments.environments import environment, is_installed


class Options(Record):
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str = "cpu"
    attn_implementation: str | None = None
    image_backend: Literal["pil", "torchvision"] | None = None


def start(setup: Setup) -> Engine:
    options = read_options(setup, Options)
    if setup.version is None and not is_installed("torch"):
        raise missing_extra("reference", "The transformers engine")
    folder = checkpoint(setup.card)
    found = environment("transformers", setup, torch=True)
    launch = Launch(
        worker="harness.engines.transformers.worker:Worker",
        python=found.python,
        preload=("torch",) if found.checkout else ("harness.engines.transformers.worker",),
        env=found.env,
    )
    extras = {"folder": str(folder), "options": options.model_dump()}
    return WorkerEngine(setup, launch, extras).recorded(found)
