"""The flags that a Python program of an engine declares."""

import json
from pathlib import Path

from harness.core.declared import Declared
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.environments.environments import Environment
from harness.engines.process import run_to_end

_TIME_LIMIT = 120


def declared_flags(found: Environment, module: str) -> dict[str, Declared]:
    def read(folder: Path) -> None:
        words = ["-m", "harness.engines.workers.arguments", str(folder / "flags.json"), module]
        run_to_end(found, [str(found.python), *words], _TIME_LIMIT, f"Reading {module}'s flags")

    key = digest((module, found.python, found.versions, found.env))
    file = cached("surveys", f"flags-{key}", read, expires=bool(found.checkout)) / "flags.json"
    listed = json.loads(file.read_text()) if file.exists() else {}
    return {flag: Declared(**fields) for flag, fields in listed.items()}
