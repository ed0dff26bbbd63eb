"""How an engine that is a `Plugin` is started."""

import re
import sys
from dataclasses import replace
from pathlib import Path

from harness.core.engine import Setup
from harness.engines.environments import checkouts
from harness.engines.environments.environments import Environment, Package, environment
from harness.engines.spec import WorkerRecipe

PLUGIN_WORKER = "harness.engines.workers.plugin:PluginWorker"
STACK_PRELOAD = (PLUGIN_WORKER, "harness.engines.mlx.worker", "harness.engines.mlx.preload")


def plugin_recipe(setup: Setup, plugin: str) -> WorkerRecipe:
    """`plugin` is a `Plugin` subclass, as "module:Class"."""
    # Someone else's engine must not find our stack, and its BLAS, already imported.
    preload = STACK_PRELOAD if plugin.startswith("harness.") else (PLUGIN_WORKER,)
    # The worker may be an older harness's, which refuses what it does not know.
    given = setup.model_dump(mode="json", exclude_defaults=True, exclude={"packages", "as_of"})
    found = Environment(Path(sys.executable), preload=preload)
    return WorkerRecipe(PLUGIN_WORKER, given | {"plugin": plugin}, environment=found)


def checkout_recipe(setup: Setup, plugin: str, checkout: Path) -> WorkerRecipe:
    """A plug-in as it stands in a checkout, with what that declares added to our own packages."""
    package = Package(
        checkouts.own_engines(checkout)[0], re.split("[.:]", plugin)[0], published=False
    )
    declared = [one for one in checkouts.requirements(checkout, ()) if "vlm-harness" not in one]
    found = environment(package, setup.replace(packages=(*declared, *setup.packages)))
    return replace(
        plugin_recipe(setup, plugin), environment=replace(found, preload=(PLUGIN_WORKER,))
    )
