"""A stream is the whole answer in pieces; stop strings, finish reasons and usage are honest."""

from collections.abc import Callable, Iterator
from functools import partial

from harness.checks import scripts
from harness.checks.common.comparing import judged_same
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask, code_image, fitted, in_depth, past_thinking
from harness.checks.common.usage import Count, trusted
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.core.answer_text import trimmed
from harness.core.generation import Exchange
from harness.core.request import Request, prompt
from harness.core.text import quoted
from harness.judge.claims.claim import Claim
from harness.judge.claims.contract import (
    FinishReason,
    MaxCompletionTokens,
    MinCompletionTokens,
    SameFinishReason,
    SamePromptTokens,
)
from harness.judge.claims.reading import Lacks
from harness.judge.claims.sameness import SameText

WORDY = "Describe this card in detail: its colours, its shapes and its text."
MULTIBYTE = (
    "Repeat exactly: 東京 → Zürich 🙂 naïve café",
    "你好，请用中文介绍一下你自己。",  # noqa: RUF001
    "Напиши по-русски: добрый день",
    "Reply with three emoji.",
    "Écris une phrase en français sur l'été.",
    "こんにちは、元気ですか",
)


def plan(subject: Subject) -> Iterator[Planned]:
    tests: dict[str, Callable[[Subject, Ask], Finding]] = {
        "joined": _joined,
        "utf-8": _multibyte,
        "finish-reason": _finish_reason,
        "usage": _usage,
        "stop": partial(_stop, stream=False),
        "stop-streamed": partial(_stop, stream=True),
    }
    for name, test in tests.items():
        yield name, partial(isolated, subject, partial(test, subject))
    yield from scripts.plan(subject)


def _request(subject: Subject, max_tokens: int | None = None) -> Request:
    usual = 32 if in_depth(subject) else 20
    return fitted(subject, prompt(code_image(subject, "A"), WORDY, max_tokens=max_tokens or usual))


def _both(ask: Ask, request: Request) -> tuple[Exchange, Exchange]:
    return ask(request, "the whole answer"), ask(request.replace(stream=True), "the stream")


def _compare(subject: Subject, whole: Exchange, streamed: Exchange, fault: str) -> Finding:
    says = f"{fault}: the stream joins to $got, the whole answer is $wanted"
    return judged_same(subject, SameText(streamed, whole, says=says, trimmed=True, may_refuse=True))


def _joined(subject: Subject, ask: Ask) -> Finding:
    whole, streamed = _both(ask, _request(subject))
    passed = f"{len(streamed.answer.chunks or ())} chunks join to the whole answer"
    return _compare(subject, whole, streamed, "Streaming changes the text").reworded(passed)


def _multibyte(subject: Subject, ask: Ask) -> Finding:
    # Not every such character is split across tokens, so a few answers are looked at.
    length, wanted = (96, 3) if in_depth(subject) else (24, 2)
    finding = skipped("The model wrote no multi-byte character")
    for text in MULTIBYTE:
        whole, streamed = _both(ask, prompt(text, max_tokens=length))
        if not trimmed(whole.said + streamed.said).isascii():
            finding = _compare(subject, whole, streamed, "Streaming breaks multi-byte characters")
            wanted -= 1
            if not (finding.passed and wanted):
                break
    return finding.reworded("Multi-byte characters arrive whole in a stream")


def _finish_reason(subject: Subject, ask: Ask) -> Finding:
    whole, streamed = _both(ask, _request(subject, 4))
    passed = f"The stream and the whole answer both end with {whole.answer.finish_reason!r}"
    says = "The stream ends with $got where the whole answer ends with $wanted"
    return judged(subject, passed, SameFinishReason(streamed, whole, says=says))


def _usage(subject: Subject, ask: Ask) -> Finding:
    limit = 6
    whole, streamed = _both(ask, _request(subject, limit))
    says = f"Usage is wrong: $of counts $got tokens at max_tokens={limit}"
    claims: list[Claim] = []
    for exchange in (whole, streamed):
        if exchange is whole or exchange.answer.completion_tokens is not None:
            claims.append(MaxCompletionTokens(exchange, limit, says=says))
            if exchange.answer.finish_reason == "length":
                claims.append(MinCompletionTokens(exchange, limit, says=says))
    if streamed.answer.prompt_tokens is not None:
        says = "Usage is wrong: the stream counts $got prompt tokens, the whole answer $wanted"
        claims.append(SamePromptTokens(streamed, whole, says=says))
    finding = judged(subject, "Token counts agree with the limit and with each other", *claims)
    counted: Count = "text" if finding.code == "same_prompt_tokens" else "completion"
    if finding.failed and not trusted(subject, counted):
        return skipped("The engine's token counts do not follow its requests", "usage")
    return finding


def _stop(subject: Subject, ask: Ask, *, stream: bool) -> Finding:
    request = _request(subject).replace(stream=stream)
    control = past_thinking(ask, request, "the answer with no stop string")
    stop = _stop_string(control)
    if stop is None:
        return skipped("The answer is too short to take a stop string from")
    stopped = ask(control.request.sampled(stop=[stop]), f"the answer with stop={quoted(stop)}")
    if stopped.said == control.said:
        says = "stop is accepted and ignored: $detail"
        return judged(subject, "", Lacks(stopped, value=stop, says=says))
    says = "$of ends in $got, not just before the stop, in $wanted"
    finding = judged_same(
        subject, SameText(stopped, control, says=says, until=stop, may_refuse=True)
    )
    # An answer that took another turn need not have met the stop string.
    is_cut = trimmed(stopped.said) == trimmed(control.said.partition(stop)[0])
    if finding.passed and is_cut and stopped.answer.finish_reason:
        says = "A stop string ends the answer with $got, not 'stop'"
        claim = FinishReason(stopped, value="stop", says=says)
        finding = judged(subject, "", claim, context=[control])
    return finding.reworded(f"The answer ends just before the stop string {quoted(stop)}")


def _stop_string(control: Exchange) -> str | None:
    """A passage that first occurs mid-answer, after any thinking, long enough to span tokens."""
    text, answered = control.said, len(control.content)
    for length in (9, 5, 3):
        for start in range(len(text) - answered + max(answered // 3, 2), len(text) - length - 1):
            passage = text[start : start + length]
            plain = passage.isascii() and passage.isprintable() and passage == passage.strip()
            if plain and text.index(passage) == start:
                return passage
    return None


SCENARIO = Scenario("stream", plan)
