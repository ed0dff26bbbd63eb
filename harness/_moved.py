"""Modules that are named from outside this copy of the harness, under the paths that they had.

A stored `reproduce.py` imports them, and so does a harness that drives another commit of itself.
"""

from __future__ import annotations

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

MOVED = {
    "harness.workers": "harness.engines.workers",
    "harness.workers.protocol": "harness.engines.workers.protocol",
    "harness.workers.plugin": "harness.engines.workers.plugin",
    "harness.workers.bundled": "harness.engines.mlx.worker",
    "harness.selftest": "harness.jobs.selftest",
    "harness.selftest.faults": "harness.jobs.selftest.faults",
    "harness.faults": "harness.jobs.selftest.faults",
}


class Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, cast(Any, self), is_package=True) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(import_module(MOVED[module.__name__]))
        vars(module).update({name: v for name, v in names.items() if not name.startswith("_")})
