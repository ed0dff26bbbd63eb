"""The `mlx` engine, and plug-ins, which start the same way."""

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.engines.base import Engine
from harness.engines.process import Launch
from harness.engines.worker import WorkerEngine

_PRELOAD = ("harness.workers.plugin", "harness.workers.bundled")


def start(setup: Setup) -> Engine:
    # Here and not in the worker, so that a download does not count against the time limit.
    checkpoint(setup.card)
    return start_plugin(setup, "harness.workers.bundled:Bundled")


def start_plugin(setup: Setup, plugin: str) -> Engine:
    """`plugin` is a `Plugin` subclass, as "module:Class"."""
    # Someone else's engine must not find our stack, and its BLAS, already imported.
    preload = _PRELOAD if plugin.startswith("harness.") else _PRELOAD[:1]
    launch = Launch(worker="harness.workers.plugin:PluginWorker", preload=preload)
    return WorkerEngine(setup, launch, {"plugin": plugin})
