"""Runs tests of one side's file on the engine of either side."""

import json
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.core.engine import Setup
from harness.core.files import cached
from harness.core.plain import Json
from harness.core.record import digest
from harness.core.secrets import hidden
from harness.engines.environments import checkouts
from harness.engines.process import run_in
from harness.engines.registry import find_spec
from harness.jobs.pull_request.diff import fingerprint
from harness.jobs.pull_request.recording import Ran, saved_in

SECONDS, MOST_LOST = 10, 3  # for one test, and the tests that may overrun or crash in one file
_TO_COLLECT = 120
_OFFLINE = {"HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@dataclass(frozen=True)
class Outcome:
    """Of one test. It has "failed" by its own assertion, or "crashed" inside the engine."""

    name: str
    status: str
    said: str = ""
    log: str = ""
    plain: Json = field(default_factory=dict)
    arrays: dict[str, NDArray[np.generic]] = field(default_factory=dict)
    is_whole: bool = False  # every array could be computed
    ran: Ran = field(default_factory=Ran)


def run_tests(setup: Setup, root: Path, file: Path, tests: list[str]) -> dict[str, Outcome]:
    """`root` is the checkout of `setup`. A file that it cannot import gives nothing."""
    own = find_spec(setup).own_tests
    assert own
    found = own.environment(setup)
    # With --fail-fast, the run may end while a test still writes there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        work, copy = Path(temporary).resolve(), _copied(file.parent)
        job = {"file": str(copy / file.name), "tests": tests, "seconds": SECONDS}
        places = {"engine": f"{root}/", "cwd": str(work), "out": str(work / "out")}
        (work / "job.json").write_text(json.dumps(job | places))
        words = [str(found.python), "-m", "harness.engines.workers.calls", str(work / "job.json")]
        for _ in range(MOST_LOST):
            with closing(run_in(found, words, _TO_COLLECT, _OFFLINE)) as process:
                if process.exit_status(_TO_COLLECT + SECONDS * len(tests)) in (0, None):
                    break
        outcomes = (_read(root, path.parent) for path in sorted(work.glob("out/*/test.outcome")))
        return {one.name: one for one in sorted(outcomes, key=lambda one: one.name)}


def _copied(tests: Path) -> Path:
    """Or they would import the engine that they lie in."""

    def copy(folder: Path) -> None:
        shutil.copytree(tests, folder / "tests", ignore=lambda *_: ["__pycache__"])

    key = digest(sorted((path.name, fingerprint(path)) for path in checkouts.files(tests)))
    return cached("checkouts", f"tests-{key}", copy, expires=True).resolve() / "tests"


def _read(root: Path, folder: Path) -> Outcome:
    saved = json.loads((folder / "test.outcome").read_bytes())
    saved |= {name: hidden(saved.get(name, "")) for name in ("said", "log")}
    if "arrays" not in saved:
        return Outcome(**saved)
    with np.load(folder / "arrays.npz") as arrays:
        saved["arrays"] = {path: arrays[f"arr_{n}"] for n, path in enumerate(saved["arrays"])}
    return Outcome(**saved, ran=saved_in(root, folder)[0])
