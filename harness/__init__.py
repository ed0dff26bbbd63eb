"""Regression tests for the correctness of vision-language-model inference engines.

Each name is imported on first use, since pytest loads this package in every project.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from harness._moved import Finder

if TYPE_CHECKING:
    from harness.api import run as run
    from harness.api import to_frame as to_frame
    from harness.cases.images import image as image
    from harness.core.engine import EngineInfo as EngineInfo
    from harness.core.engine import Mode as Mode
    from harness.core.engine import Setup as Setup
    from harness.core.engine import unsupported as unsupported
    from harness.core.errors import HarnessError as HarnessError
    from harness.core.errors import UsageError as UsageError
    from harness.core.generation import Generation as Generation
    from harness.core.generation import Probe as Probe
    from harness.core.request import Request as Request
    from harness.core.request import prompt as prompt
    from harness.engines.workers.plugin import Plugin as Plugin
    from harness.jobs.run.store import load_run as load_run
    from harness.judge.scores import score as score
    from harness.results.run import Run as Run
    from harness.testing.assertions import assert_cer as assert_cer
    from harness.testing.assertions import assert_history_independent as assert_history_independent
    from harness.testing.assertions import assert_no_loop as assert_no_loop
    from harness.testing.assertions import assert_sound as assert_sound
    from harness.testing.fixture import EngineFixture as EngineFixture

sys.meta_path.append(Finder())

_HOMES = {
    "api": ("run", "to_frame"),
    "cases.images": ("image",),
    "core.engine": ("EngineInfo", "Mode", "Setup", "unsupported"),
    "core.errors": ("HarnessError", "UsageError"),
    "core.generation": ("Generation", "Probe"),
    "core.request": ("Request", "prompt"),
    "jobs.run.store": ("load_run",),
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
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"harness.{home}"), name)
        raise AttributeError(f"module 'harness' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
