"""The saved record of a run, and the gate's verdict on it."""

from collections import Counter
from typing import Literal

from harness.core.cards import Card
from harness.core.check import Check, Status
from harness.core.engine import EngineInfo, Setup
from harness.core.record import Record
from harness.core.settings import Thresholds

RUN_FILE = "run.json"

Outcome = Literal["passed", "failed", "not judged"]
ChangeKind = Literal[
    "newly failing",
    "worse",
    "drift",
    "still failing",
    "fixed",
    "better",
    "not comparable",
    "new",
    "missing",
]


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


class Change(Record):
    """How one check differs from the baseline, or, with no `check`, how a whole dataset does."""

    kind: ChangeKind
    reason: str
    engine: str
    model: str
    check: str | None = None
    blocks: bool = False
    before: str | None = None  # the baseline's text


class Verdict(Record):
    outcome: Outcome
    headline: str  # one sentence
    changes: tuple[Change, ...] = ()
    baseline: str | None = None  # the baseline's file name

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "failed": 1, "not judged": 3}[self.outcome]


class Run(Record):
    format: int = 1
    created: str = ""  # ISO 8601, in UTC
    command: tuple[str, ...] = ()
    machine: dict[str, str] = {}
    seed: int = 0
    plan: str = ""  # a digest of the engines, models and inputs, equal for all shards of one run
    units: int = 0  # pieces of work in the whole plan
    narrowed: bool = False  # by --check or --dataset, so its scenarios may have other checks too
    done: dict[int, int] = {}  # the pieces that this record holds, and how many checks each gave
    sources: str = ""  # a digest of the local files that engines and models came from
    shards: tuple[int, ...] = (1,)
    shard_count: int = 1
    seconds: float = 0.0
    engine_seconds: float = 0.0  # of those, spent on engine starts and inference
    thresholds: Thresholds = Thresholds()
    tested: tuple[Tested, ...] = ()
    verdict: Verdict | None = None
    checks: tuple[Check, ...] = ()
    thumbnails: dict[str, str] = {}  # data URIs by image digest, for the checks that need a look

    @property
    def complete(self) -> bool:
        """Whether all the work of this record's own shards is done."""
        mine = (unit for unit in range(self.units) if unit % self.shard_count + 1 in self.shards)
        return all(unit in self.done for unit in mine)

    def counts(self) -> Counter[Status]:
        return Counter(check.status for check in self.checks)

    def tested_by(self, check: Check) -> Tested:
        return next(
            tested
            for tested in self.tested
            if (tested.setup.engine, tested.card.name) == (check.engine, check.model)
        )
