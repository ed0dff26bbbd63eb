"""A judgement and the evidence for it."""

from typing import Literal

from pydantic import JsonValue

from harness.core.generation import Exchange
from harness.core.record import Record
from harness.core.score import Score

Status = Literal["pass", "fail", "error", "skip", "known"]
# Among the facts of a failure: the simplest check that fails with it. Reports group by it.
CAUSE = "Simplest failing case"
# Among the facts of a skip: a tool call that the engine returned as text.
UNPARSED = "The call, as it came back"
# Why a skip is expected of any engine, unless its baseline had the check.
OPTIONAL = "The engine need not offer this."


class StoredClaim(Record):
    """A claim of `harness.judge.claims` as a file holds it. The numbers index the exchanges."""

    kind: str
    of: int
    other: int | None = None
    value: JsonValue = None
    passage: str | None = None
    margin: int | None = None
    controls: tuple[int, ...] = ()
    repeats: tuple[int, ...] = ()
    tries: tuple[int, ...] = ()
    details: dict[str, JsonValue] = {}  # the claim's other fields
    says: str = ""
    stage: str | None = None


class Table(Record):
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float | None, ...], ...]


class TokenGap(Record):
    """One step of an answer, as the engine and the reference see it."""

    text: str  # the token that both were given
    kl: float | None = None
    gap: float | None = None  # how far the engine's choice lies below the reference's best
    engine_best: str | None = None  # set where the two would choose differently
    reference_best: str | None = None


class Evidence(Record):
    exchanges: tuple[Exchange, ...] = ()  # all that is needed to see it again, in order
    focus: int | None = None  # the exchange that went wrong
    claims: tuple[StoredClaim, ...] = ()  # the one that decided a check that did not pass
    expected: str | None = None
    actual: str | None = None
    facts: dict[str, str] = {}
    tables: tuple[Table, ...] = ()
    tokens: tuple[TokenGap, ...] = ()
    stage: str | None = None  # the first stage at which two engines differ
    # Those that differ even given the reference's input. None where that was not tried.
    later_stages: tuple[str, ...] | None = None
    log: str = ""


class Parting(Record):
    """What a run found out about an answer that differed from an earlier one."""

    before: str  # a digest of the earlier text
    excuse: str = ""  # a sentence, if the change is no fault
    proof: str = ""  # or one, if it lies beyond rounding


class Check(Record):
    id: str  # "scenario/name": the same in every run, and unique for one engine and model
    scenario: str
    status: Status
    reason: str  # one sentence
    code: str = ""  # why it did not pass, for programs: "crashed", "unsupported", "loop", ...
    severity: float | None = None  # how bad the failure is; comparable only under one code
    engine: str = ""  # as the user named it, with any @VERSION
    model: str = ""  # as the user named it; baselines pair checks by this
    stand_in: str = ""  # the scripted twin that ran in its place, if one did
    options: str = ""  # the engine's, as in "dtype=float32"; one engine may run with several sets
    score: Score | None = None  # gated against the baseline's
    inputs: str | None = None  # a digest; scores are comparable only where it is equal
    parting: Parting | None = None  # from the baseline's answer
    listed: str | None = None  # the reason that harness.toml gives for expecting a failure
    # In a run with --base:
    base: "Check | None" = None  # the same check there
    fixed: str | None = None  # how its outputs came closer to the reference's
    lines: dict[str, tuple[int, ...]] = {}  # the changed lines that it ran, by file
    reached: tuple[int, ...] = ()  # the changed places that it used, as numbers in `Base.places`
    judged: bool = False  # on both sides, so that those places count
    untracked: tuple[str, ...] = ()  # the files that it loaded, and that git does not know yet
    evidence: Evidence = Evidence()

    @property
    def model_run(self) -> str:
        return self.stand_in or self.model
