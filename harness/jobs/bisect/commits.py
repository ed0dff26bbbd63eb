"""The commits between two revisions, each built in a clone of its own."""

import contextlib
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.core.engine import Setup, StartError
from harness.core.errors import UsageError
from harness.core.files import cache_root, cached
from harness.core.harmless import shown_command
from harness.core.record import digest
from harness.core.secrets import revealed
from harness.engines.environments.git import REPOSITORY_VARIABLES, clone, commit_of, git
from harness.engines.process import Launch, Process
from harness.jobs.bisect.revisions import RevisionRange
from harness.results.bisect import Revision

BUILD_SECONDS = 2 * 3600


class CommitRange(RevisionRange):
    noun = "commit"

    def __init__(self, setup: Setup, repo: Path, good: str, bad: str, build: str | None) -> None:
        _check_engine(setup, build)
        self.setup, self.build = setup, build and shown_command(build)
        self._repo = _top_of(repo)
        self.over = f"commits of {self._repo.name}"
        ends = [self._resolve("--good", good), self._resolve("--bad", bad)]
        if ends[0] == ends[1]:
            raise UsageError(f"--good {good} and --bad {bad} are one commit. Name two.")
        path = self._path(*ends) or self._path(*reversed(ends))
        if not path:
            raise UsageError(
                f"Neither of {good} and {bad} descends from the other. "
                f"Use their merge base as one end: git merge-base {good} {bad}"
            )
        self.revisions = self._describe(path)
        self.good, self.bad = self._describe(ends)
        self._section = f"checkouts/{digest((self._repo, ends, self.build, setup.fingerprint()))}"

    @contextlib.contextmanager
    def at(self, revision: Revision) -> Iterator[Setup]:
        folder = cached(
            self._section, revision.id, lambda work: self._make(revision, work), movable=False
        )
        tree = folder.resolve() / "tree"
        if self.setup.is_server:
            with contextlib.chdir(tree):
                yield self.setup
        else:
            yield self.setup.replace(
                engine=f"{self.setup.name}@{tree / (self.setup.version or '')}"
            )

    def merged(self, before: Revision, after: Revision) -> tuple[Revision, ...]:
        others = set(git(self._repo, "rev-parse", f"{after.id}^@").split()) - {before.id}
        if len(others) != 1:
            return ()
        [tip] = others
        fork = git(self._repo, "merge-base", before.id, tip, check=False)
        return self._describe(self._path(fork, tip)) if fork else ()

    def tidy(self, keep: Collection[Revision]) -> None:
        kept = {revision.id for revision in keep}
        for folder in (cache_root() / self._section).glob("[0-9a-f]*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _resolve(self, flag: str, name: str) -> str:
        # Release tags usually start with a "v", which users leave out.
        for spelling in (name, f"v{name}"):
            if commit := commit_of(self._repo, spelling):
                return commit
        raise UsageError(
            f"{flag} {name!r} is no commit, tag or branch of {self._repo}. "
            "Check the name, or fetch it: git fetch --tags"
        )

    def _path(self, older: str, newer: str) -> list[str]:
        """The commits from `older` to `newer`, along first parents where there is a choice."""
        listed = git(self._repo, "rev-list", "--parents", "--ancestry-path", f"{older}..{newer}")
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        if newer not in parents:
            return []
        path = [newer]
        while path[-1] != older:
            path.append(next(p for p in parents[path[-1]] if p in parents or p == older))
        return path[::-1]

    def _describe(self, commits: Sequence[str]) -> tuple[Revision, ...]:
        if not commits:
            return ()
        asked = ("--no-walk=unsorted", "--no-show-signature", "--format=%H %cs %s", "--stdin")
        rows = git(self._repo, "log", *asked, given="\n".join(commits)).split("\n")
        return tuple(
            Revision(id=commit, name=commit[:8], date=date, title=" ".join(title))
            for commit, date, *title in (row.split(" ") for row in rows)
        )

    def _make(self, revision: Revision, work: Path) -> None:
        tree = work.resolve() / "tree"
        clone(self._repo, revision.id, tree)
        if not self.build:
            return
        script = f"unset {' '.join(REPOSITORY_VARIABLES)}\n{revealed(self.build)}"
        with contextlib.chdir(tree):
            process = Process(Launch(command=("sh", "-c", script)), BUILD_SECONDS)
        with contextlib.closing(process):
            if process.exit_status(wait=BUILD_SECONDS) != 0:
                raise StartError(f"The build {process.ending()}", process.log_tail())


def _check_engine(setup: Setup, build: str | None) -> None:
    if setup.is_server and not setup.engine.startswith("cmd:"):
        raise UsageError(
            f"A running server ({setup.engine}) cannot be moved to another commit. "
            "Give its command: --engine 'cmd:COMMAND {port}', with --build if it needs one."
        )
    if setup.version and (not build or Path(setup.version).is_absolute()):
        raise UsageError(
            f"--engine {setup.engine} is the same at every commit. Write --engine {setup.name}, "
            "or, with --build, give a path inside the repository after the @."
        )


def _top_of(repo: Path) -> Path:
    repo = repo.expanduser().resolve()
    if not repo.is_dir() or not git(repo, "rev-parse", "--git-dir", check=False):
        raise UsageError(f"--repo {repo} is not a git repository. Give the path of a clone.")
    return Path(git(repo, "rev-parse", "--show-toplevel", check=False) or repo)
