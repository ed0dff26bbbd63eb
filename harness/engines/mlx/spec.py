"""The `mlx` engine, and plug-ins, which start the same way."""

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.engines.base import Engine
from harness.engines.process import Launch
from harness.engines.workers.engine import WorkerEngine
from harness.engines.workers.launcher import OTHER_HARNESS
from harness.environments.environments import OURS, environment, named_path

_WORKER = "harness.workers.plugin:PluginWorker"
_BUNDLED = "harness.workers.bundled:Bundled"
PRELOAD = ("harness.workers.plugin", "harness.workers.bundled", "harness.engines.mlx.preload")


def start(setup: Setup) -> Engine:
    # Here and not in the worker, so that a download does not count against the time limit.
    checkpoint(setup.card)
    if setup.version is None and not setup.pins:
        return start_plugin(setup, _BUNDLED)
    if setup.version and not named_path(setup):
        raise UsageError(
            f"{setup.engine!r} names no checkout. The bundled stack has no releases: "
            "after the @, give the path of a vlm-harness checkout."
        )
    found = environment(OURS, setup)
    preload = ("transformers:AutoProcessor", "transformers:AutoTokenizer")
    launch = Launch(
        worker=_WORKER, python=found.python, preload=preload, env=found.env | {OTHER_HARNESS: "1"}
    )
    return WorkerEngine(setup, launch, {"plugin": _BUNDLED}).recorded(found)


def start_plugin(setup: Setup, plugin: str) -> Engine:
    """`plugin` is a `Plugin` subclass, as "module:Class"."""
    # Someone else's engine must not find our stack, and its BLAS, already imported.
    preload = PRELOAD if plugin.startswith("harness.") else PRELOAD[:1]
    launch = Launch(worker=_WORKER, preload=preload)
    return WorkerEngine(setup, launch, {"plugin": plugin})
