"""The `mlx-server` engine: the bundled stack behind `harness serve`."""

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.engines.base import Engine
from harness.engines.http.credentials import api_key
from harness.engines.http.dialects import HARNESS
from harness.engines.http.local import HOST, MODULE_WORKER, LocalServer, Recipe, flags, spelled
from harness.engines.mlx.spec import PRELOAD
from harness.engines.process import Launch
from harness.environments.environments import OURS, environment

_PRELOAD = (*PRELOAD, "harness.serve.app", "harness.serve.listen", "typer")


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    found = environment(OURS, setup)
    defaults = {
        "model": str(checkpoint(setup.card)),
        "dtype": "float32",  # as for the mlx engine, so that one baseline holds on every platform
        "trust-remote-code": setup.card.trust_remote_code,
    }
    chosen = flags(setup, defaults)
    chosen["no-prompt-cache"] = chosen.pop("prompt-cache", True) is False
    other = [str(found.python), "-P", "-m"] if setup.version or setup.pins else []
    return Recipe(
        lambda port: [*other, "harness", "serve", *spelled(chosen | {"host": HOST, "port": port})],
        Launch(env=found.env) if other else Launch(worker=MODULE_WORKER, preload=_PRELOAD),
        dialect=HARNESS,
        key=api_key(),  # the server reads the same variable
        versions=found.versions,
        notes=found.notes,
    )
