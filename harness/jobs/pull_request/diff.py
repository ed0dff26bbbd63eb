"""How a working tree, uncommitted edits included, differs from its merge base with a revision."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.environments.git import clone, commit_of, git
from harness.jobs.pull_request.statements import Edit, edit_between

# What no engine reads while it runs.
_INERT = re.compile(
    r"(^|/)(\.[^/]*|tests?|docs?|examples|benchmarks|reports|__pycache__|[^/]*\.egg-info)(/|$)"
    r"|\.(md|rst|ipynb|png|jpe?g|gif|svg|pyc)$|(^|/)(LICENSE|harness\.toml$|noxfile\w*\.py$)"
)


@dataclass(frozen=True)
class Diff:
    """Paths start from the checkout, which may be a folder inside its repository."""

    checkout: Path
    prefix: str  # that folder, as "python/"
    base: Path  # the same folder at the merge base, in a clone of our own
    commit: str
    date: datetime
    edits: dict[str, Edit]  # the Python files whose code changed
    others: tuple[str, ...]  # changed files whose lines cannot be followed
    digest: str  # of the change itself, so that it outlives a rebase and a new comment

    def packages(self) -> tuple[str, ...]:
        """Patterns for all of the base's own Python code."""
        found = [
            path.relative_to(self.base).as_posix()
            for pattern in ("*.py", "*/__init__.py", "src/*.py", "src/*/__init__.py")
            for path in sorted(self.base.glob(pattern))
        ]
        return tuple(n.replace("__init__.py", "**") for n in found if not _INERT.search(n))


def find_diff(checkout: Path, revision: str, *, follow_lines: bool, out: Path) -> Diff:
    """`out` is the run's own folder, which may lie in the checkout."""
    checkout = checkout.resolve()
    if not (
        checkout.is_dir() and (top := git(checkout, "rev-parse", "--show-toplevel", check=False))
    ):
        raise UsageError(
            f"--base needs a git checkout, and {checkout} is none. Name one, as in --engine NAME@."
        )
    if (out := out.resolve()) == checkout:
        raise UsageError(f"--out {out} is the checkout itself. Name a folder, such as reports/run.")
    commit = _merge_base(checkout, revision)
    prefix = git(checkout, "rev-parse", "--show-prefix")
    cloned = cached(
        "checkouts",
        f"base-{commit}",
        lambda folder: clone(Path(top), commit, folder / "tree"),
        movable=False,
    )
    base = (cloned / "tree" / prefix).resolve()
    listed = git(checkout, "diff", "--name-only", "--relative", "--no-renames", "-z", commit, "--")
    listed += git(checkout, "ls-files", "--others", "--exclude-standard", "-z")
    edits, others = {}, {}
    for name in sorted(set(filter(None, listed.split("\0")))):
        is_ours = checkout in out.parents and (checkout / name).is_relative_to(out)
        if is_ours or _INERT.search(name):
            continue
        before, after = _content(base / name), _content(checkout / name)
        others[name] = digest(after)
        if follow_lines and name.endswith(".py"):
            with suppress(SyntaxError, ValueError, RecursionError):  # the engine will say so
                edits[name] = edit_between(before, after)
                del others[name]
    edits = {name: edit for name, edit in edits.items() if edit.text}
    date = datetime.fromisoformat(
        git(checkout, "show", "-s", "--no-show-signature", "--format=%cI", commit)
    )
    change = digest(([(name, edit.text) for name, edit in edits.items()], others))
    return Diff(checkout, prefix, base, commit, date, edits, tuple(others), change)


def _merge_base(checkout: Path, revision: str) -> str:
    # A CI job's clone has the branch only under its remote's name.
    tip = commit_of(checkout, revision) or commit_of(checkout, f"origin/{revision}")
    fetch = "In a shallow clone, run: git fetch --unshallow (on GitHub, set fetch-depth: 0)."
    if not tip:
        raise UsageError(f"--base {revision!r} is no commit, tag or branch of {checkout}. {fetch}")
    if commit := git(checkout, "merge-base", "HEAD", tip, check=False):
        return commit
    raise UsageError(f"--base {revision!r} shares no commit with the checkout. {fetch}")


def _content(path: Path) -> bytes:
    if path.is_dir():  # a submodule
        return (git(path, "rev-parse", "HEAD", check=False) + git(path, "diff", "HEAD")).encode()
    return path.read_bytes() if path.is_file() else b""
