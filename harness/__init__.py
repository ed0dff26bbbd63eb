"""Regression tests for the correctness of vision-language-model inference engines.

Each name is imported on first use, since pytest loads this package in every project.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from harness._moved import Finder

if TYPE_CHECKING:
    from harness.api import load_run, run, to_frame
    from harness.cases.images import image
    from harness.core.engine import EngineInfo, Mode, Setup, unsupported
    from harness.core.errors import HarnessError, UsageError
    from harness.core.generation import Generation, Probe
    from harness.core.request import Request, prompt
    from harness.engines.workers.plugin import Plugin
    from harness.judge.scores import score
    from harness.results.run import Run
    from harness.testing.assertions import (
        assert_cer,
        assert_history_independent,
        assert_no_loop,
        assert_sound,
    )
    from harness.testing.fixture import EngineFixture

__all__ = [
    "EngineFixture",
    "EngineInfo",
    "Generation",
    "HarnessError",
    "Mode",
    "Plugin",
    "Probe",
    "Request",
    "Run",
    "Setup",
    "UsageError",
    "assert_cer",
    "assert_history_independent",
    "assert_no_loop",
    "assert_sound",
    "image",
    "load_run",
    "prompt",
    "run",
    "score",
    "to_frame",
    "unsupported",
]

sys.meta_path.append(Finder())

_HOMES = {
    "api": ("load_run", "run", "to_frame"),
    "cases.images": ("image",),
    "core.engine": ("EngineInfo", "Mode", "Setup", "unsupported"),
    "core.errors": ("HarnessError", "UsageError"),
    "core.generation": ("Generation", "Probe"),
    "core.request": ("Request", "prompt"),
    "results.run": ("Run",),
    "judge.scores": ("score",),
    "testing.assertions": (
        "assert_cer",
        "assert_history_independent",
        "assert_no_loop",
        "assert_sound",
    ),
    "testing.fixture": ("EngineFixture",),
    "engines.workers.plugin": ("Plugin",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"harness.{home}"), name)
        raise AttributeError(f"module 'harness' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
