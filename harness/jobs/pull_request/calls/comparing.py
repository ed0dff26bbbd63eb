"""Holds what a test gets from the checkout to what it gets from the base."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harness.checks.scenario import Finding, skipped
from harness.core.check import Evidence
from harness.core.secrets import hidden
from harness.core.text import counted, first_line, quoted
from harness.jobs.pull_request.base import on_base
from harness.jobs.pull_request.calls.choosing import tests_in
from harness.jobs.pull_request.calls.running import Outcome, run_tests
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.recording import Ran
from harness.jobs.run.units import Unit

# The relative error that rounding explains, by the bytes of a number.
_ROUNDING = {2: 5e-2, 4: 1e-3, 8: 1e-3}
_RESIDUAL = 0.1  # an array of smaller values may be a test's own difference, and all rounding
Run = Callable[[list[str]], dict[str, Outcome]]


@dataclass(frozen=True)
class Compared:
    finding: Finding
    head: Ran
    base: Ran


def compare_tests(unit: Unit, diff: Diff, file: str, tests: list[str]) -> dict[str, Compared]:
    """Those that reach the change. Where the checkout's version cannot judge, the base's may."""
    head, base = unit.target.setup, on_base(unit, diff).target.setup
    # With libraries of one date, since another release of MLX may start a layer with other weights.
    base = base.replace(measured=head.measured, as_of=head.as_of)
    found = dict[str, Compared]()
    for root in (diff.checkout, diff.base)[: 1 + (file in diff.aside)]:
        kept = dict(tests_in(diff.checkout / file)) if root == diff.base else {}
        settled = {name.partition("[")[0] for name, one in found.items() if not one.finding.code}
        if (root / file).exists() and (left := [one for one in tests if one not in settled]):
            sides = ((head, diff.checkout), (base, diff.base))
            now, before = (partial(run_tests, *side, root / file) for side in sides)
            for name, new, old, moved in _differences(now, before, left, diff):
                is_outdated = name.partition("[")[0] in kept
                finding = _finding(new, old, moved, Path(file), root == diff.base, is_outdated)
                if name not in found or found[name].finding.status == "skip":
                    found[name] = Compared(finding, new.ran, old.ran)
    return found


def _differences(
    now: Run, before: Run, tests: list[str], diff: Diff
) -> Iterator[tuple[str, Outcome, Outcome, list[str]]]:
    """Each test that passes on the base, and the values that differ and are the same each time."""
    old = {
        name: one
        for name, one in before(tests).items()
        if one.status == "passed" and _reaches(one.ran, diff)
    }
    new = now([*old]) if old else {}
    moved = {name: _moved(one, old[name]) for name, one in new.items()}
    doubtful = [name for name, one in new.items() if moved[name] or one.status != "passed"]
    again = (now(doubtful), before(doubtful)) if doubtful else ({}, {})
    for name, one in new.items():
        pairs = [
            (side.get(name, first), first)
            for side, first in zip(again, (one, old[name]), strict=True)
        ]
        if all(second.status == first.status for second, first in pairs):
            varying = {path for pair in pairs for path in _moved(*pair)}
            yield name, one, old[name], [path for path in moved[name] if path not in varying]


def _reaches(ran: Ran, diff: Diff) -> bool:
    edits = diff.edits.items()
    return any(ran.live.get(file, 0) & lines for file, edit in edits for lines in edit.old)


def _moved(new: Outcome, old: Outcome) -> list[str]:
    """Arrays first. A value that only one side has is a new field, or a way of storing it."""
    arrays = (path for path in old.arrays if path in new.arrays)
    plain = (path for path in old.plain if path in new.plain)
    return [
        *(path for path in arrays if _error(new, old, path)),
        *(path for path in plain if not _is_same(new.plain[path], old.plain[path])),
    ]


def _is_same(new: object, old: object) -> bool:
    if isinstance(new, float) and isinstance(old, float):
        return math.isclose(new, old, rel_tol=_ROUNDING[4]) or math.isnan(new) & math.isnan(old)
    return new == old


def _error(new: Outcome, old: Outcome, path: str, floor: float = 0) -> float:
    """Relative, or 0 if rounding explains it. Arrays of two shapes are told apart by those.

    `floor` is the least size of an element against which it is measured.
    """
    if new.plain.get(f"{path}.shape") != old.plain.get(f"{path}.shape"):
        return 0
    pair = new.arrays[path], old.arrays[path]
    limit = max(_ROUNDING[one.itemsize] if one.dtype.kind == "f" else 0 for one in pair)
    ours, theirs = (one.astype(float) for one in pair)
    if limit:  # a mask's huge values would drown the others
        ours, theirs = (np.nan_to_num(one, nan=1e4).clip(-1e4, 1e4) for one in (ours, theirs))
    size = max(float(np.linalg.norm(theirs)), floor * ours.size**0.5, 1e-30)
    error = float(np.linalg.norm(ours - theirs)) / size
    return error if error > limit else 0


def _finding(
    new: Outcome, old: Outcome, moved: list[str], file: Path, is_old: bool, is_outdated: bool
) -> Finding:
    """A test that the change deleted `is_old`, and one that it rewrote `is_outdated` too.

    Either may lean on how the code was arranged, so it blocks only for what it was given.
    """
    whose = "the test as the base has it" if is_old else "the test"
    evidence = Evidence(facts={"To see it": f"pytest '{file}::{new.name}'"}, log=new.log)
    arrays = [path for path in moved if path in old.arrays and path in new.arrays]
    for path in arrays:
        if error := _error(new, old, path, _RESIDUAL):
            said = f"In {whose}, {path} differs from the base's, by {error:.2g} of its size"
            return Finding("fail", said, evidence, code="changed")
    moved = [path for path in moved if path not in arrays]
    went = ""
    if moved:
        before, now = (quoted(hidden(str(one.plain[moved[0]])), 60) for one in (old, new))
        went = f"{hidden(moved[0])} went from {before} to {now}"
    is_broken = new.status == "crashed" or (new.status == "failed" and bool(moved or not is_old))
    if is_broken and not is_outdated:
        said = f"The base passes {whose}, and now it ends in {first_line(new.said)}"
        code = "changed" if is_old else "regression"
        return Finding("fail", ". ".join(filter(None, (said, went))), evidence, code=code)
    if new.status != "passed":
        return skipped(f"With this change, {whose} cannot be run to its end")
    if moved:
        return skipped(f"Both sides pass {whose}, but {went}")
    if arrays:
        return skipped(f"In {whose}, {arrays[0]} differs, but is too small to tell from rounding")
    count = sum(v is not None for v in old.plain.values())
    if not (count and new.is_whole and old.is_whole):
        return skipped("What the test gets from the engine is no value, or cannot be computed here")
    return Finding("pass", f"The test gets {counted(count, 'value')} as it does on the base")
