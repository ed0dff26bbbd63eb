"""The saved record of a run, and the gate's verdict on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from pydantic import model_validator

from harness.core.cards import Card
from harness.core.check import Check, Status
from harness.core.engine import EngineInfo, Setup
from harness.core.harmless import options_label
from harness.core.record import Record
from harness.core.settings import Thresholds

ONE_OFF = ("audit", "hunt", "replay")  # commands, and their scenarios, that make no baseline
RUN_FILE = "run.json"
IMAGES_FOLDER = "images"

Outcome = Literal["passed", "failed", "not judged"]
ChangeKind = Literal[
    "newly failing",
    "worse",
    "drift",
    "changed",
    "still failing",
    "fixed",
    "better",
    "not comparable",
    "new",
    "missing",
    "newly skipped",
    "unreadable",
    "untested",
]


class TargetKey(NamedTuple):
    """What tells the targets of a run apart."""

    engine: str
    model: str
    options: str

    def __str__(self) -> str:
        return f"{self.engine}{f' ({self.options})' if self.options else ''} on {self.model}"


def target_of(item: "Check | Change | Setup") -> TargetKey:
    if isinstance(item, Setup):
        return TargetKey(item.engine, item.card.name, options_label(item.options))
    return TargetKey(item.engine, item.model, item.options)


class Result(Record):
    """What one unit of work gave."""

    unit: int
    checks: tuple[Check, ...]
    info: EngineInfo | None = None
    reference_info: EngineInfo | None = None
    engine_seconds: float = 0.0


class Tested(Record):
    """An engine and model as they were run."""

    setup: Setup
    info: EngineInfo | None = None  # None if it never started
    reference: Setup | None = None
    reference_info: EngineInfo | None = None

    @property
    def card(self) -> Card:
        return self.setup.card

    def informed(self, info: EngineInfo | None, reference_info: EngineInfo | None) -> "Tested":
        return self.replace(
            info=self.info or info, reference_info=self.reference_info or reference_info
        )


class Place(Record):
    """Changed lines that run together or not at all, or a changed file that has no lines."""

    file: str
    name: str = ""  # of its function, or of what it defines
    lines: tuple[int, ...] = ()
    kind: Literal["code", "definition", "data", "built"] = "code"
    deleted: bool = False  # so its lines are the base's
    way: bool | None = None  # for a condition, the value that it has to be seen with
    stray: bool = False  # untracked and in no package, so it matters only if the engine loads it
    accepted: bool = False

    @property
    def title(self) -> str:
        return f"{self.file}: {self.name or 'the whole file'}"


def lines_by_file(places: Iterable[Place]) -> dict[str, list[int]]:
    """In the checkout, and so without the deleted ones."""
    found: dict[str, set[int]] = defaultdict(set)
    for place in places:
        found[place.file].update(() if place.deleted else place.lines)
    return {file: sorted(lines) for file, lines in found.items() if lines}


class Change(Record):
    """How one check differs from the baseline, or, with no `check`, how a whole dataset does."""

    kind: ChangeKind
    reason: str
    engine: str
    model: str
    options: str = ""
    check: str | None = None
    blocks: bool = False
    unjudged: bool = False  # it shows no fault, but the run cannot pass with it
    before: str | None = None  # the baseline's text
    place: Place | None = None  # with --base, the part of the change that was not judged


class Verdict(Record):
    outcome: Outcome
    headline: str  # a sentence or two
    changes: tuple[Change, ...] = ()
    baseline: str | None = None  # the baseline's file name

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "failed": 1, "not judged": 3}[self.outcome]


class Base(Record):
    """The revision that a checkout was compared with, and what had changed since."""

    name: str  # as the user gave it
    commit: str
    change: str  # a digest of the changed code
    prefix: str = ""  # the checkout's folder in its repository; files are named from there
    reasons: tuple[str, ...] = ()  # for the choice of models and checks
    lines: dict[str, tuple[int, ...]] = {}  # the changed lines of code
    unfollowed: tuple[str, ...] = ()  # changed files without line coverage
    strict_lines: bool = False
    places: tuple[Place, ...] = ()  # what has to be judged
    files: dict[str, str] = {}  # a digest of the change to each
    untracked: tuple[str, ...] = ()
    out_of_scope: dict[str, str] = {}  # the changed files that serve another job, and that job
    is_release: bool = False  # the run gates an upgrade, and no change to a checkout


class Run(Record):
    format: int = 1
    created: str = ""  # ISO 8601, in UTC
    command: tuple[str, ...] = ()
    machine: dict[str, str] = {}
    seed: int = 0
    plan: str = ""  # a digest of the engines, models and inputs, equal for all shards of one run
    units: int = 0  # in the whole plan
    narrowed: bool = False  # by --check or --dataset, so its scenarios may have other checks too
    whole: bool = False  # the matrix of harness.toml, with no flag that chooses from it
    ad_hoc: bool = False  # flags named an engine or a model in place of the matrix's
    done: dict[int, int] = {}  # the units that this record holds, and how many checks each gave
    sources: str = ""  # a digest of the local files that engines and models came from
    settings: str = ""  # a digest of the settings that decide a check's status
    shards: tuple[int, ...] = (1,)
    shard_count: int = 1
    seconds: float = 0.0
    engine_seconds: float = 0.0  # of those, spent on engine starts and inference
    thresholds: Thresholds = Thresholds()
    tested: tuple[Tested, ...] = ()
    without_twin: dict[str, tuple[str, ...]] = {}  # by engine, after `--model 'twin:*'`
    base: Base | None = None
    verdict: Verdict | None = None
    checks: tuple[Check, ...] = ()
    thumbnails: dict[str, str] = {}  # data URIs by image digest, for the checks that did not pass

    @model_validator(mode="before")
    @classmethod
    def _without_retired_keys(cls, fields: Any) -> Any:
        is_stored = isinstance(fields, dict)
        return {k: v for k, v in fields.items() if k != "has_codes"} if is_stored else fields

    @property
    def exit_status(self) -> int:
        return self.verdict.exit_status if self.verdict else 3

    @property
    def complete(self) -> bool:
        return all(unit in self.done for unit in self.own_units())

    @property
    def finished(self) -> bool:
        """Whether it is complete, and holds every shard."""
        return self.complete and len(self.shards) == self.shard_count

    @property
    def resumable(self) -> bool:
        """Whether the command that made it has --resume."""
        if self.command[1:]:
            return self.command[1] not in ONE_OFF
        return not self.checks or any(check.scenario not in ONE_OFF for check in self.checks)

    def targets(self) -> list[TargetKey]:
        return list(dict.fromkeys(map(target_of, self.checks)))

    def own_units(self) -> list[int]:
        """The numbers of the units in this record's shards."""
        return [unit for unit in range(self.units) if unit % self.shard_count + 1 in self.shards]

    def counts(self) -> Counter[Status]:
        return Counter(check.status for check in self.checks)

    def blocked(self) -> set[tuple[TargetKey, str | None]]:
        """The target and check id of each change that blocks the gate."""
        changes = self.verdict.changes if self.verdict else ()
        return {(target_of(change), change.check) for change in changes if change.blocks}

    def places_to_judge(self) -> dict[int, Place]:
        loaded = {file for check in self.checks for file in check.untracked}
        places = enumerate(self.base.places if self.base else ())
        return {n: p for n, p in places if not p.accepted and (p.file in loaded or not p.stray)}

    def judged_places(self) -> set[int]:
        return {number for check in self.checks if check.judged for number in check.reached}

    def untested(self) -> dict[str, list[int]]:
        """The changed lines that no judged check ran. An unfinished run cannot tell."""
        if not (self.base and self.finished):
            return {}
        if self.base.files:
            judged, places = self.judged_places(), self.places_to_judge().items()
            return lines_by_file(
                p for number, p in places if number not in judged and p.way is None
            )
        # A record from before there were places.
        ran = {(file, n) for check in self.checks for file, ns in check.lines.items() for n in ns}
        left = {f: [n for n in ns if (f, n) not in ran] for f, ns in self.base.lines.items()}
        return {file: lines for file, lines in left.items() if lines}

    def tested_by(self, check: Check) -> Tested:
        same = [t for t in self.tested if target_of(t.setup)[:2] == (check.engine, check.model)]
        return next((t for t in same if options_label(t.setup.options) == check.options), same[0])
