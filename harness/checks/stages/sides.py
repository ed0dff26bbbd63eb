"""The two engines of a comparison, and one's answer scored under the other."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.checks.decoding.tokens import Tokens
from harness.core.answer_text import trimmed
from harness.core.engine import EngineInfo
from harness.core.generation import Exchange, Observable, Probe
from harness.core.request import Request
from harness.engines.driver import Driver
from harness.judge.claims.claim import Claim
from harness.judge.distances import Logits


@dataclass(frozen=True)
class Side:
    name: str
    info: EngineInfo
    ask: Callable[[Request, str, Probe], Exchange]
    one_pass: bool = False  # a reference may leave its decode path, and the subject may not
    counts_tokens: Callable[[], bool] = lambda: True  # whether its usage can be trusted
    is_source: bool = False  # it runs the checkpoint that the other side's is a copy of

    @property
    def is_recording(self) -> bool:
        return "recorded" in self.info.features

    @property
    def can_score(self) -> bool:
        return "force" in self.info.features and "logits" in self.info.shows

    def answer(self, request: Request, label: str, observe: tuple[Observable, ...]) -> Exchange:
        """Its own answer, with as much of `observe` as it can show."""
        shown = tuple(name for name in observe if name in self.info.shows)
        return self.ask(request, label, Probe(observe=shown))


@dataclass(frozen=True)
class Difference:
    stage: str
    detail: str  # a clause
    claim: Claim | None = None  # by default, that the answer is the reference's
    expected: str | None = None
    actual: str | None = None
    is_own: bool = False  # the subject is wrong whatever the reference does
    step: int = 0  # the first of the answer's tokens whose logits differ
    source: str = ""  # the engine's file and lines where it begins


@dataclass(frozen=True)
class Scored:
    """An answer's tokens, and the logits that another engine, the scorer, has for each."""

    exchange: Exchange  # the scorer's
    ids: tuple[int, ...]
    logits: Logits


def reference_side(driver: Driver, name: str) -> Side:
    return Side(name, driver.info, driver.ask, one_pass=True)


def score_under(
    scorer: Side, given: Exchange, tokens: Tokens | None, observe: tuple[Observable, ...] = ()
) -> Scored | None:
    """Teacher-force another engine's answer. None if its tokens cannot be found."""
    request, answer = given.request.replace(prefill_step=None), given.answer
    observe = tuple(
        name for name in dict.fromkeys((*observe, "logits")) if name in scorer.info.shows
    )
    # Some servers say "stop" at the token limit too, which is a fault of another stage.
    is_cut = (answer.completion_tokens or 0) >= request.sampling.max_tokens
    stopped = answer.finish_reason == "stop" and not is_cut
    if answer.token_ids:
        ids = _ended(answer.token_ids, tokens) if stopped else answer.token_ids
        return _force(scorer, request, ids, observe)

    free = scorer.answer(request, f"{scorer.name}'s own answer", observe)
    guide = free.answer.token_ids or ()
    if guide and same_text(free.text, answer.text):
        return Scored(free, guide, free.answer.trace.logits)
    if tokens is None:
        return None
    ids = tuple(tokens.retrace(answer.text, guide))
    if stopped and "\ufffd" not in answer.text:
        ids = _ended(ids, tokens)
    if not ids:
        return None
    scored = _force(scorer, request, ids, observe)
    sure = _surely_spelled(scored, answer.text, tokens)
    return Scored(scored.exchange, ids[:sure], scored.logits[:sure]) if sure else None


def same_text(first: str, second: str) -> bool:
    return trimmed(first) == trimmed(second)


def _ended(ids: tuple[int, ...], tokens: Tokens | None) -> tuple[int, ...]:
    if tokens is None or (ids and ids[-1] in tokens.ends):
        return ids
    return (*ids, *tokens.ends[:1])


def _force(
    scorer: Side, request: Request, ids: tuple[int, ...], observe: tuple[Observable, ...]
) -> Scored:
    probe = Probe(observe=observe, force=ids, one_pass=scorer.one_pass)
    longer = request.sampled(max_tokens=max(len(ids), request.sampling.max_tokens))
    exchange = scorer.ask(longer, f"{scorer.name}, given the same tokens", probe)
    return Scored(exchange, ids, exchange.answer.trace.logits)


def _surely_spelled(scored: Scored, text: str, tokens: Tokens) -> int:
    """The steps before the scorer's best token fits the text as well as the one that we guessed."""
    for step, (token, row) in enumerate(zip(scored.ids, scored.logits, strict=False)):
        best = int(row.argmax())
        if best == token:
            continue
        spelled, wanted = tokens.decode([*scored.ids[:step], best]).lstrip(), text.lstrip()
        # A server may strip the space with which the answer ended.
        if wanted.startswith(spelled) or wanted.rstrip() == spelled.rstrip():
            return step
    return len(scored.ids)
