"""What `harness replay` is given: a reproduction, a run or a request body."""

import codecs
import re
from pathlib import Path
from typing import Any

from harness.core.check import Check
from harness.core.errors import UsageError, unknown_name
from harness.jobs.reproduce.worse import as_failure
from harness.jobs.run.store import load_run
from harness.results.reproduction import (
    REPRODUCTION_FILE,
    REPRODUCTION_FOLDER,
    Reproduction,
    read_reproduction,
)
from harness.results.run import RUN_FILE, Run, target_of

# Our records begin with their format, and no chat body does.
_RECORD = re.compile(rb'\s*\{\s*"format"\s*:\s*\d')


def read_source(path: Path) -> Reproduction | Run | None:
    """None for any other file, which is then taken for a request body."""
    if path.is_dir():
        files = [path / name for name in (REPRODUCTION_FILE, RUN_FILE) if (path / name).exists()]
        files = files or list(path.glob(f"{REPRODUCTION_FOLDER}/{REPRODUCTION_FILE}"))
        if not files:
            raise UsageError(f"{path} holds no {REPRODUCTION_FILE} or {RUN_FILE}. Name a file.")
        path = files[0]
    try:
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not (_RECORD.match(data) or path.name in (REPRODUCTION_FILE, RUN_FILE)):
        return None
    if re.search(rb'"transitions"\s*:\s*\[', data):
        raise UsageError(f"{path} is a bisect. Replay the reproduction folder beside it.")
    return load_run(path) if re.search(rb'"checks"\s*:\s*\[', data) else read_reproduction(path)


def chosen_checks(
    run: Run,
    wanted: str | None,
    engine: str | None,
    model: str | None,
    options: dict[str, Any] | None = None,
) -> list[Check]:
    """The check with this id or, with none named, every failed one.

    `engine`, `model` and `options` choose among them, if any check matches.
    """
    changes = run.verdict.changes if run.verdict else ()
    worse = {(target_of(c), c.check): c for c in changes if c.kind == "worse"}
    judged = [
        as_failure(c, change, run.thresholds) if (change := worse.get((target_of(c), c.id))) else c
        for c in run.checks
    ]
    if wanted:
        checks = [check for check in judged if check.id == wanted]
        if not checks:
            raise unknown_name("check", wanted, {check.id for check in run.checks})
    else:
        checks = [check for check in judged if check.status == "fail"]
        if not checks:
            raise UsageError("No check of that run failed. Name one with --check.")
    checks = [check for check in checks if check.engine == engine] or checks
    checks = [check for check in checks if check.model == model] or checks
    checks = [check for check in checks if check.status in ("fail", "known")] or checks
    checks = [c for c in checks if run.tested_by(c).setup.options == (options or {})] or checks
    if len(targets := dict.fromkeys(map(target_of, checks))) > 1:
        raise UsageError(
            f"The run has several engines or models: {'; '.join(map(str, targets))}. "
            "Choose one with --engine, --model and --engine-option."
        )
    return checks
