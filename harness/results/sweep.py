"""The saved record of a sweep. Its tables, plots and CSV are drawn from this alone."""

from typing import Literal

from harness.core.engine import EngineInfo
from harness.core.record import Record
from harness.core.score import Score

SWEEP_FILE = "sweep.json"

Value = bool | int | float
# "unanswered" is a failed or unsupported request, which is never scored.
EffectKind = Literal["applied", "too weak", "misapplied", "ignored", "unknown"]
TextVerdict = Literal["clean", "loops", "truncated", "garbled", "unanswered"]


class Axis(Record):
    name: str
    values: tuple[Value, ...]  # mildest first


class SweptCase(Record):
    name: str
    reference: str | None = None


class Output(Record):
    """One case's answer under one setting and seed."""

    case: str
    seed: int = 0
    verdict: TextVerdict
    reason: str = ""  # one sentence
    false_cure: bool = False  # the control's loop is gone, and so is text that should be there
    text: str = ""  # as scored: without what the card strips
    score: Score | None = None  # None if unanswered
    finish_reason: str | None = None
    completion_tokens: int | None = None
    same_as_control: bool | None = None  # None for the control itself


class Spread(Record):
    """A figure over all the cases: its mean, lowest and highest over the seeds."""

    mean: float
    low: float
    high: float


class Setting(Record):
    """One point of the grid, on one engine. Figures are None where they cannot be had."""

    values: dict[str, Value]  # by axis, in the axes' order
    control: bool = False  # the setting that the others are judged against
    verdict: TextVerdict  # the worst of its outputs'
    false_cure: bool = False
    cer: Spread | None = None
    wer: Spread | None = None
    repeats: Spread | None = None  # summed over the cases
    length: Spread | None = None  # characters, summed over the cases
    outputs: tuple[Output, ...] = ()  # by case, then by seed

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={shown(value)}" for name, value in self.values.items())


class Recommendation(Record):
    values: dict[str, Value] | None  # None if no setting works
    reason: str  # one or two sentences, with the cost on the healthy cases
    healthy_cost: float | None = None  # the rise in CER on the cases that the control reads cleanly


class Threshold(Record):
    """The smallest penalty that changes a token of the greedy answer, and the engine's response."""

    value: float
    step: int  # the token that changes first, counted from 0
    under: float
    over: float
    unchanged_under: bool
    changed_over: bool


class Effect(Record):
    """Whether one parameter reaches the engine's sampler, studied on one case."""

    parameter: str
    case: str
    outcome: EffectKind
    reason: str  # one sentence
    threshold: Threshold | None = None  # None without logits
    period: int | None = None  # of the case's loop, in tokens
    window: int | None = None  # as asked for, in tokens; 0 is the whole history
    measured_window: tuple[int, int | None] | None = None  # at least, at most (None: no bound seen)
    prompt_counts: bool | None = None  # None if behaviour does not tell
    details: tuple[str, ...] = ()  # all of the above as sentences, ready to show under `reason`


class EngineSweep(Record):
    engine: str
    info: EngineInfo | None = None
    # The control first, then the grid with the last axis fastest.
    settings: tuple[Setting, ...] = ()
    recommendation: Recommendation
    effects: tuple[Effect, ...] = ()
    notes: tuple[str, ...] = ()  # where a value means something else on this engine
    stopped: bool = False  # the engine was lost on the way, and the rest is unanswered


class Sweep(Record):
    format: int = 1
    created: str = ""  # ISO 8601, in UTC
    command: tuple[str, ...] = ()
    model: str
    axes: tuple[Axis, ...]
    cases: tuple[SweptCase, ...]
    engines: tuple[EngineSweep, ...]


def shown(value: Value) -> str:
    return str(value).lower() if isinstance(value, int) else f"{value:g}"
