"""What a maintainer has accepted of one change. It excuses nothing in any other change."""

from pathlib import Path

from harness.core.check import Check
from harness.core.engine import split_engine
from harness.core.errors import UsageError
from harness.core.files import write_atomically
from harness.core.record import Record
from harness.core.stored import read_json
from harness.results.run import Run, target_of

FOLDER = Path(".harness/accepted")


class Accepted(Record):
    format: int = 1
    checks: tuple[str, ...] = ()


def acceptance(check: Check) -> str:
    return f"{split_engine(check.engine)[0]} {check.model} {check.id}"


def read_accepted(checkout: Path, change: str) -> tuple[str, ...]:
    path = checkout / FOLDER / f"{change}.json"
    return read_json(path, Accepted, "list of accepted checks").checks if path.exists() else ()


def accept(run: Run) -> tuple[Path, list[Check]]:
    """Returns the file to commit, and the checks that no longer block."""
    assert run.base
    checkout = Path(run.tested[0].setup.version or "").expanduser()
    if not run.finished or not checkout.is_dir():
        raise UsageError(
            "Only a finished run can be accepted, from the folder in which it was made. "
            "Finish it with --resume, or go there."
        )
    blocked = run.blocked()
    checks = [check for check in run.checks if (target_of(check), check.id) in blocked]
    if not checks:
        raise UsageError("No check of that run blocks, so there is nothing to accept.")
    listed = {*read_accepted(checkout, run.base.change), *map(acceptance, checks)}
    path = checkout / FOLDER / f"{run.base.change}.json"
    write_atomically(path, Accepted(checks=sorted(listed)).model_dump_json(indent=1) + "\n")
    return path, checks
