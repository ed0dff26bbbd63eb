"""A judgement and the evidence for it."""

from typing import Literal

from harness.core.generation import Exchange
from harness.core.record import Record
from harness.core.score import Score

Status = Literal["pass", "fail", "error", "skip", "known"]
ClaimKind = Literal[
    "answers",  # `of` gets an answer
    "survives",  # `of` gets an answer or an error, and the process lives on
    "refuses",  # `of` gets an error and no answer
    "same_text",  # `of` and `other`
    "different_text",
    "same_prompt_tokens",
    "more_prompt_tokens",  # `of` has more than `other`, by at least `value` if given
    "prompt_tokens",  # equal to `value`
    "completion_tokens",  # at most `value`
    "min_completion_tokens",  # at least `value`
    "finish_reason",  # equal to `value`
    "text",  # equal to `value`
    "contains",  # the text has `value` in it
    "lacks",
    "cer",  # at most `value`, against `Evidence.expected`
    "copies",  # the text has at most `value` copies of `passage`
    "memory",  # `of` leaves at most `value` bytes more resident than `other`
]


class Claim(Record):
    """What a correct engine would make true of a check's exchanges.

    Claims let a reproduction judge itself without the scenario. `of` and `other` index
    `Evidence.exchanges`.
    """

    kind: ClaimKind
    of: int
    other: int | None = None
    value: str | int | float | None = None
    passage: str | None = None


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
    claims: tuple[Claim, ...] = ()
    expected: str | None = None
    actual: str | None = None
    facts: dict[str, str] = {}
    tables: tuple[Table, ...] = ()
    tokens: tuple[TokenGap, ...] = ()
    stage: str | None = None  # the first stage at which two engines differ
    log: str = ""


class Check(Record):
    id: str  # "scenario/name": the same in every run, and unique for one engine and model
    scenario: str
    status: Status
    reason: str  # one sentence
    code: str = ""  # why it did not pass, for programs: "crashed", "unsupported", "loop", ...
    severity: float | None = None  # how bad the failure is; comparable only under one code
    engine: str = ""  # as the user named it, with any @VERSION
    model: str = ""
    options: str = ""  # the engine's, as in "dtype=float32"; one engine may run with several sets
    score: Score | None = None  # gated against the baseline's
    inputs: str | None = None  # a digest; scores are comparable only where it is equal
    listed: str | None = None  # the reason that harness.toml gives for expecting a failure
    evidence: Evidence = Evidence()
