"""Whether two answers that should be equal part at a tie, and whether two really differ."""

from dataclasses import dataclass

from harness.core.generation import Exchange
from harness.core.request import Request
from harness.core.text import quoted
from harness.scenarios.scenario import Finding, Subject, broken

CANDIDATES = 5
# The lead, in nats, that another batch shape or a cache hit can overturn: a few units in the last
# place of a logit near 16. Quantised and 16-bit brain-float engines take the last value.
_TIE_MARGINS = {"float32": 1e-3, "f32": 1e-3, "f16": 0.03, "float16": 0.03}
_COARSE_TIE_MARGIN = 0.25


@dataclass(frozen=True)
class Margin:
    best: str
    taken: str
    lead: float
    is_tie: bool

    def __str__(self) -> str:
        kind = "a tie" if self.is_tie else "no tie"
        return f"{kind}: {quoted(self.best)} leads {quoted(self.taken)} by {self.lead:.2g} nats"


def margin_between(subject: Subject, expected: Exchange, actual: str) -> Margin | None:
    """How far ahead `expected` was where `actual` left it; None where that cannot be seen."""
    info = subject.driver.info
    if "logprobs" not in info.features or expected.request.sampling.temperature:
        return None
    request = expected.request.replace(logprobs=CANDIDATES, stream=False)
    probed = subject.driver.fresh(request, "measuring the margin").generation
    if probed is None or not probed.steps:
        return None
    # Tokens that hold part of a character have no text of their own, so only ASCII is matched.
    rest = _ascii(actual)
    for step in probed.steps:
        piece = _ascii(step.chosen.text)
        if rest.startswith(piece):
            rest = rest[len(piece) :]
            continue
        rivals = [
            rival
            for rival in step.top
            if rival.text != step.chosen.text and _leads_into(_ascii(rival.text), rest)
        ]
        if not rivals:
            return None
        # A blank rival leads into any text, so it counts only where no other does.
        taken = next((rival for rival in rivals if _ascii(rival.text)), rivals[0])
        lead = abs(step.chosen.logprob - taken.logprob)
        limit = _TIE_MARGINS.get(info.precision or "", _COARSE_TIE_MARGIN)
        return Margin(step.chosen.text, taken.text, lead, lead <= limit)
    return None


def mismatch(subject: Subject, expected: Exchange, actual: Exchange, reason: str) -> Finding | None:
    """A failure if the two texts differ by more than a tie."""
    if expected.text == actual.text:
        return None
    margin = margin_between(subject, expected, actual.text)
    if margin and margin.is_tie:
        return None
    return broken(reason, "same_text", actual, expected)


def revealing(subject: Subject, request: Request) -> Request:
    """The request, asking for log-probabilities where the engine has them."""
    has_logprobs = "logprobs" in subject.driver.info.features
    return request.replace(logprobs=CANDIDATES) if has_logprobs else request


def differ(subject: Subject, one: Exchange, other: Exchange) -> bool | None:
    """Whether the model saw different inputs. None where equal text does not settle it."""
    if one.text != other.text:
        return True
    ours, theirs = (
        [c.logprob for step in exchange.answer.steps or () for c in (step.chosen, *step.top)]
        for exchange in (one, other)
    )
    # Certain tokens round to zero whatever the input was.
    if not any(logprob < -0.01 for logprob in ours):
        return None
    if ours == theirs or subject.driver.info.restartable:
        return ours != theirs
    # A warm cache moves the numbers a little even when the input is the same.
    shift = max((abs(one - other) for one, other in zip(ours, theirs, strict=False)), default=0)
    return True if shift > _COARSE_TIE_MARGIN else None


def _ascii(text: str) -> str:
    return "".join(text.encode("ascii", "ignore").decode().split())


def _leads_into(piece: str, rest: str) -> bool:
    return rest.startswith(piece) or piece.startswith(rest)
