"""The harness's side of the worker protocol."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.core.engine import (
    EngineInfo,
    LoadCrashedError,
    Setup,
    StartError,
    StartRefusedError,
    UnsupportedModelError,
)
from harness.core.generation import Probe
from harness.core.request import Request
from harness.engines.base import Outcome, PlainEngine
from harness.engines.process import Launch, Process
from harness.engines.spec import WorkerRecipe
from harness.engines.workers.protocol import Json, decode, encode
from harness.environments import checkouts
from harness.environments.environments import Environment, Package, environment

# The name that every commit of the harness knows it by, so that another checkout can be driven.
PLUGIN_WORKER = "harness.workers.plugin:PluginWorker"
STACK_PRELOAD = (PLUGIN_WORKER, "harness.workers.bundled", "harness.engines.mlx.preload")
_START_ERRORS = {
    "crashed": LoadCrashedError,
    "refused": StartRefusedError,
    "unsupported": UnsupportedModelError,
}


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


def start_worker(setup: Setup, recipe: WorkerRecipe) -> "WorkerEngine":
    try:
        return WorkerEngine(setup, recipe)
    except StartError as error:
        if another := recipe.retry(error):
            return WorkerEngine(setup, another)
        raise


class WorkerEngine(PlainEngine):
    def __init__(self, setup: Setup, recipe: WorkerRecipe) -> None:
        found, self._time_limit = recipe.environment, setup.time_limit
        # A plug-in's worker fills in the defaults, and an older one refuses fields that are new.
        self._with_defaults = recipe.worker != PLUGIN_WORKER
        self._process = Process(Launch((), recipe.worker, found), setup.time_limit)
        self._lines = self._process.channel.makefile("rb")
        try:
            files = {name: str(path) for name, path in recipe.files.items()}
            reply = self._call({"op": "start", "setup": recipe.settings | files})
            if failure := reply.get("failure"):
                is_missing = failure["message"].startswith(("ImportError", "ModuleNotFoundError"))
                raise _START_ERRORS.get("" if is_missing else failure["kind"], StartError)(
                    f"{setup.engine} could not load {setup.card.name}: {failure['message']}",
                    failure["log"],
                )
            self.info = EngineInfo.model_validate(reply["info"])
            self.record(found)
        except BaseException:
            self.close()
            raise

    def reply(self, request: Request, probe: Probe) -> Json:
        plain = self.plain(request, with_defaults=self._with_defaults)
        asked = {**vars(probe), "inject": vars(probe.inject)}
        return self._call({"op": "generate", "request": plain, "probe": asked})

    def overlap(self, requests: Sequence[Request]) -> list[Outcome]:
        return self._many("overlap", requests)

    def sweep(self, requests: Sequence[Request]) -> list[Outcome]:
        if "sweep" not in self.info.features or self.unknown_field(requests):
            return super().sweep(requests)
        return self._many("sweep", requests)

    def alive(self) -> bool:
        return self._process.exit_status() is None

    def memory(self) -> int | None:
        return self._process.memory()

    def log(self) -> str:
        return self._process.log_tail()

    def close(self) -> None:
        self._lines.close()
        self._process.close()

    def _many(self, op: str, requests: Sequence[Request]) -> list[Outcome]:
        if unknown := self.unknown_field(requests):
            return [unknown] * len(requests)
        plain = [self.plain(request, with_defaults=self._with_defaults) for request in requests]
        reply = self._call({"op": op, "requests": plain}, len(requests))
        return [self.outcome(one) for one in reply.get("replies", [reply] * len(requests))]

    def _call(self, message: Json, requests: int = 1) -> Json:
        reply = self._exchange(message, self._time_limit * requests)
        for one in reply.get("replies", [reply]):
            if failure := one.get("failure"):
                failure["message"] = failure["message"].encode(errors="replace").decode()
                failure["log"] = self._process.log_tail()
        return reply

    def _exchange(self, message: Json, limit: float) -> Json:
        self._process.channel.settimeout(limit)
        try:
            self._process.channel.sendall(encode(message))
            line = self._lines.readline()
        except TimeoutError:
            self._process.kill()
            return {"failure": {"kind": "hung", "message": f"no answer within {limit:g} s"}}
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            ending = f"the process {self._process.ending()}"
            self._process.kill()
            return {"failure": {"kind": "crashed", "message": ending, "fatal": True}}
        return decode(line)
