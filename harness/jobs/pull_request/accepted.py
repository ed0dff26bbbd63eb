"""What a maintainer has accepted of one change. It excuses nothing in any other change."""

from pathlib import Path

from harness.core.check import Check
from harness.core.engine import split_engine
from harness.core.errors import UsageError
from harness.core.files import write_atomically
from harness.core.record import Record, digest
from harness.core.stored import read_json
from harness.jobs.pull_request.diff import Diff
from harness.results.failures import NO_ANSWER, symptom
from harness.results.run import Run, target_of
from harness.results.unjudged import NO_BASE

FOLDER = Path(".harness/accepted")


class Accepted(Record):
    format: int = 1
    # The change, as a digest for each file that git tracks or that the engine loaded.
    files: dict[str, str] = {}
    checks: tuple[str, ...] = ()
    unjudged: dict[str, str] = {}  # by "FILE: FUNCTION", the digest of the change to that file

    def excuses(self, check: Check) -> bool:
        return _name(check) in self.checks and set(check.untracked) <= self.files.keys()

    def merged(self, other: "Accepted") -> "Accepted":
        return Accepted(
            files=self.files | other.files,
            checks=sorted({*self.checks, *other.checks}),
            unjudged=self.unjudged | other.unjudged,
        )


def read_accepted(diff: Diff) -> tuple[Accepted, list[str]]:
    """What holds for this change, and a sentence for each new file that cannot say if it does."""
    found, notes = Accepted(), []
    tracked = diff.digests.keys() - set(diff.untracked)
    for path in sorted((diff.checkout / FOLDER).glob("*.json")):
        one = _read(path)
        same = {
            title: file
            for title, change in one.unjudged.items()
            for file in diff.digests
            if title.startswith(f"{file}: ") and change == diff.digests[file]
        }
        if tracked <= {*one.files, *same.values()} and one.files.items() <= diff.digests.items():
            unjudged = {title: one.unjudged[title] for title in same}
            checks = one.checks if one.files else ()
            found = found.merged(one.replace(checks=checks, unjudged=unjudged))
        if one.checks and not one.files and not (diff.base / FOLDER / path.name).exists():
            notes.append(
                f"{FOLDER / path.name} is from an earlier release, and does not name its change. "
                "Delete it, and run harness accept again."
            )
    return found, notes


def accept(run: Run) -> tuple[Path, int, int]:
    """Returns the file to commit, and how many checks and unjudged places it excuses."""
    assert run.base
    assert run.verdict
    checkout = Path(run.tested[0].setup.version or "").expanduser()
    if not run.finished or not checkout.is_dir():
        raise UsageError(
            "Only a finished run can be accepted, from the folder in which it was made. "
            "Finish it with --resume, or go there."
        )
    blocked, digests = run.blocked(), run.base.files
    checks = [c for c in run.checks if (target_of(c), c.id) in blocked or c.code == NO_BASE]
    places = [change.place for change in run.verdict.changes if change.place]
    if not (checks or places):
        raise UsageError(
            "Nothing in that run blocks or is unjudged, so there is nothing to accept."
        )
    unused = set(run.base.untracked).difference(*(check.untracked for check in run.checks))
    files = {name: change for name, change in digests.items() if name not in unused}
    if checks and not files:
        raise UsageError(
            "That run names no changed file that the engine uses, so accepting it would excuse "
            "other changes too. Run it again, or list its checks under [[known]] in harness.toml."
        )
    unjudged = {place.title: digests[place.file] for place in places}
    accepted = Accepted(files=files, checks=[*map(_name, checks)], unjudged=unjudged)
    path = checkout / FOLDER / f"{digest(sorted((files or unjudged).items()))}.json"
    accepted = (_read(path) if path.exists() else Accepted()).merged(accepted)
    write_atomically(path, accepted.model_dump_json(indent=1) + "\n")
    return path, len(checks), len(unjudged)


def _name(check: Check) -> str:
    """Accepting another answer does not accept a crash."""
    crashed = check.status != "pass" and symptom(check) in NO_ANSWER
    return f"{split_engine(check.engine)[0]} {check.model} {check.id}" + " (no answer)" * crashed


def _read(path: Path) -> Accepted:
    return read_json(path, Accepted, "list of accepted checks")
