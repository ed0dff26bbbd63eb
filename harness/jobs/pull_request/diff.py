"""How a working tree, uncommitted edits included, differs from its merge base with a revision."""

import hashlib
import shutil
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.environments.git import clone, commit_date, commit_of, git
from harness.jobs.pull_request.relevance import looks_inert
from harness.jobs.pull_request.statements import Edit, edit_between
from harness.jobs.pull_request.uses import Code
from harness.results.folders import is_result

# What a build leaves among the sources, such as _version.py. The base may not start without it.
_GENERATED = (".py", ".so", ".dylib", ".metallib")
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
    date: datetime | None  # a release has its own, and its version stands in `base`
    edits: dict[str, Edit]  # the Python files whose code changed
    others: tuple[str, ...]  # changed files whose lines cannot be followed
    digests: dict[str, str]  # of the change to each of those; it outlives a rebase and a comment
    untracked: tuple[str, ...] = ()  # those among them that git does not know yet
    aside: tuple[str, ...] = ()  # the other changed files, which look like docs or tests


def find_diff(
    checkout: Path, revision: str, *, follow_lines: bool, out: Path, used: Container[str] = ()
) -> Diff:
    """`out` is the run's own folder, which may lie in the checkout.

    `used` has files that the engine is known to load, whatever they look like.
    """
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
    generated = _generated(checkout)

    def make_base(folder: Path) -> None:
        clone(Path(top), commit, folder / "tree")
        for name in generated:
            if not (copy := folder / "tree" / prefix / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(checkout / name, copy)

    key = f"base-{commit}" + f"-{digest((prefix, generated))}" * bool(generated)
    cloned = cached("checkouts", key, make_base, movable=False, expires=True)
    base = (cloned / "tree" / prefix).resolve()
    tracked = git(checkout, "diff", *_CHANGED_FILES, commit, "--").split("\0")
    new = git(checkout, "ls-files", "--others", "--exclude-standard", "-z").split("\0")
    edits, digests, aside, code = {}, {}, [], Code(checkout)
    for name in sorted({*tracked, *new} - {""}):
        is_out = checkout in out.parents and (checkout / name).is_relative_to(out)
        if is_out or is_result(checkout / name):  # another shard's, or an earlier run's
            continue
        if name not in used and looks_inert(checkout, name, code):
            aside.append(name)
            continue
        digests[name] = fingerprint(checkout / name)
        if follow_lines and name.endswith(".py"):
            with suppress(OSError, SyntaxError, ValueError, RecursionError):  # the engine will say
                edit = edit_between(_source(base / name), _source(checkout / name))
                del digests[name]
                if edit.text:
                    edits[name], digests[name] = edit, digest(edit.text)
    date = commit_date(checkout, commit)
    others = tuple(name for name in digests if name not in edits)
    untracked = tuple(name for name in digests if name in new)
    return Diff(checkout, prefix, base, commit, date, edits, others, digests, untracked, (*aside,))


def _generated(checkout: Path) -> dict[str, str]:
    """A fingerprint for each module that git ignores, and that lies among the engine's own."""
    sources = git(checkout, "ls-files", "-z", "--", "*.py").split("\0")
    folders = {name.rpartition("/")[0] for name in sources if name}
    listed = git(checkout, "ls-files", "-z", "-oi", "--exclude-standard", "--directory").split("\0")
    return {
        name: fingerprint(checkout / name)
        for name in listed
        if name.endswith(_GENERATED)
        and name.rpartition("/")[0] in folders
        and (checkout / name).is_file()
    }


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


def fingerprint(path: Path) -> str:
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
