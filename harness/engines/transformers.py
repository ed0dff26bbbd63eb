"""The `transformers` engine: the authority on what an architecture computes."""

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.errors import missing_extra, unknown_name
from harness.engines.base import Engine, check_options
from harness.engines.environments import environment, is_installed
from harness.engines.process import Launch
from harness.engines.worker import WorkerEngine

_DTYPES = ("float32", "bfloat16", "float16")


def start(setup: Setup) -> Engine:
    check_options(setup, ("dtype", "device", "attn_implementation", "image_backend"))
    if (dtype := str(setup.options.get("dtype", "float32"))) not in _DTYPES:
        raise unknown_name("dtype", dtype, _DTYPES)
    if setup.version is None and not is_installed("torch"):
        raise missing_extra("reference", "The transformers engine")
    folder = checkpoint(setup.card)
    found = environment("transformers", setup, torch=True)
    launch = Launch(
        worker="transformers_worker:Worker",
        python=found.python,
        preload=("torch",) if found.checkout else ("transformers_worker",),
        env=found.env,
    )
    return found.recorded(WorkerEngine(setup, launch, {"folder": str(folder)}))
