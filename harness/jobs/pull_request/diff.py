"""How a working tree, uncommitted edits included, differs from its merge base with a revision."""

import hashlib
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
# The last flag overrides a repository's own setting, which can hide a bumped submodule.
_CHANGED_FILES = (
    "--name-only",
    "--relative",
    "--no-renames",
    "-z",
    "--ignore-submodules=untracked",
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
        expires=True,
    )
    base = (cloned / "tree" / prefix).resolve()
    listed = git(checkout, "diff", *_CHANGED_FILES, commit, "--")
    listed += git(checkout, "ls-files", "--others", "--exclude-standard", "-z")
    edits, others = {}, {}
    for name in sorted(set(filter(None, listed.split("\0")))):
        is_ours = checkout in out.parents and (checkout / name).is_relative_to(out)
        if is_ours or _INERT.search(name):
            continue
        others[name] = _fingerprint(checkout / name)
        if follow_lines and name.endswith(".py"):
            with suppress(OSError, SyntaxError, ValueError, RecursionError):  # the engine will say
                edits[name] = edit_between(_source(base / name), _source(checkout / name))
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


def _source(path: Path) -> bytes:
    """Empty on the side that lacks the file. Raises `ValueError` for a link, which has no lines."""
    if path.is_symlink():
        raise ValueError(path)
    return path.read_bytes() if path.exists() else b""


def _fingerprint(path: Path) -> str:
    """Of what git would store for the path. A link is not followed, nor a file held in memory."""
    if path.is_symlink():
        return digest(str(path.readlink()))
    if path.is_dir():  # a submodule, or a repository that is not one yet
        asked = (("rev-parse", "HEAD"), ("diff", "--no-ext-diff", "HEAD", "--", "."))
        return digest([git(path, *words, check=False) for words in asked])
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # deleted, or not ours to read
        return ""
