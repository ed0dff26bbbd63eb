"""The saved record of a bisect. It is written after every trial, and a resume starts from it."""

from typing import Literal

from harness.core.check import Check, Status
from harness.core.engine import EngineInfo, Setup
from harness.core.record import Record

BISECT_FILE = "bisect.json"

Side = Literal["good", "bad", "skip"]


class Revision(Record):
    id: str  # a release's version, or a commit's whole hash
    name: str  # what to show: the version, or the short hash
    title: str = ""  # a commit's subject; untrusted text
    date: str = ""  # YYYY-MM-DD


class Trial(Record):
    """How the followed check went at one revision."""

    revision: Revision
    side: Side  # "skip": it would not build or load, or the check could not be made
    reason: str  # one sentence
    attempts: tuple[Status, ...] = ()  # every time that the check was made here, in order
    check: Check | None = None  # an attempt that agrees with `side`; its evidence has the outputs
    answers: bool = True  # False if even a plain first request got no answer
    versions: dict[str, str] = {}
    info: EngineInfo | None = None
    log: str = ""  # of a failed build or start


class Transition(Record):
    """A change of side between two tested revisions, with none tested between them."""

    kind: Literal["broke", "fixed"]
    before: Trial  # the older
    after: Trial
    # The change is one of these, oldest first: `after` alone, unless skips hide the answer.
    suspects: tuple[Revision, ...]


class Bisection(Record):
    format: int = 1
    created: str = ""  # ISO 8601, in UTC
    command: tuple[str, ...] = ()
    question: str = ""  # a digest of what was asked; only the same question is resumed
    setup: Setup  # the engine with no revision
    over: str  # "ENGINE releases", or "commits of REPOSITORY"
    check: str | None = None  # the id of the followed check
    scan: bool = False  # every revision is tried
    revisions: tuple[Revision, ...] = ()  # all from one end to the other, oldest first
    trials: tuple[Trial, ...] = ()  # one a revision, in the order first tried
    transitions: tuple[Transition, ...] = ()  # oldest first; several only from a scan
    outcome: Literal["found", "range", "no regression", "not judged", "unfinished"] = "unfinished"
    headline: str = "The bisect has not finished."  # one sentence
    notes: tuple[str, ...] = ()
    thumbnails: dict[str, str] = {}  # data URIs by image digest

    @property
    def exit_status(self) -> int:
        """As with `git bisect run`, naming the change is a success."""
        return 0 if self.outcome in ("found", "range", "no regression") else 3

    def timeline(self) -> list[tuple[Revision, Trial | None]]:
        """Every revision, oldest first, with its trial if it had one."""
        tried = {trial.revision.id: trial for trial in self.trials}
        return [(revision, tried.get(revision.id)) for revision in self.revisions]
