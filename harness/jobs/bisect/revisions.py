"""The releases or commits that a bisect searches."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager

from harness.core.engine import Setup
from harness.results.bisect import Revision


class RevisionRange(ABC):
    """Revisions in order, with the user's good one at one end and the bad one at the other."""

    setup: Setup
    over: str  # "ENGINE releases"
    noun: str  # "release" or "commit"
    revisions: tuple[Revision, ...]  # oldest first
    good: Revision
    bad: Revision
    build: str | None = None

    @abstractmethod
    def at(self, revision: Revision) -> AbstractContextManager[Setup]:
        """The engine at a revision. One that will not build raises `StartError`."""

    def merged(self, before: Revision, after: Revision) -> tuple[Revision, ...]:
        """If `after` merges a branch into `before`: its fork point, then its commits."""
        return ()

    def tidy(self, keep: Collection[Revision]) -> None:  # noqa: B027 - releases leave nothing
        """Remove what was built for the other revisions."""
