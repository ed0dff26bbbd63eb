"""A stream is the whole answer in pieces; stop strings, finish reasons and usage are honest."""

from collections.abc import Callable, Iterator
from functools import partial

from harness.core.check import ClaimKind
from harness.core.generation import Exchange
from harness.core.request import Request, prompt
from harness.core.text import quoted
from harness.scenarios.consistency import Ask, isolated
from harness.scenarios.inputs import code_image
from harness.scenarios.margins import margin_between
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, broken, held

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
    request = prompt(code_image(subject, "A"), WORDY, max_tokens=32 if subject.in_depth else 20)
    tests: dict[str, Callable[[Ask], Finding]] = {
        "joined": partial(_joined, subject, request),
        "utf-8": partial(_multibyte, subject),
        "finish-reason": partial(_finish_reason, request),
        "usage": partial(_usage, request),
        "stop": partial(_stop, request),
        "stop-streamed": partial(_stop, request.replace(stream=True)),
    }
    for name, test in tests.items():
        yield name, partial(isolated, subject, test)


def _both(ask: Ask, request: Request) -> tuple[Exchange, Exchange]:
    return ask(request, "the whole answer"), ask(request.replace(stream=True), "the stream")


def _visible(text: str) -> str:
    # Engines may trim the ends, and may drop or replace bytes that are no character at all.
    return text.replace("\ufffd", "").strip()


def _compare(subject: Subject, whole: Exchange, streamed: Exchange, fault: str) -> Finding | None:
    joined = "".join(streamed.answer.chunks or [streamed.text])
    if _visible(joined) == _visible(whole.text):
        return None
    margin = margin_between(subject, whole, joined)
    if margin and margin.is_tie:
        return None
    reason = (
        f"{fault}: the stream joins to {quoted(joined)}, the whole answer is {quoted(whole.text)}"
    )
    return broken(reason, "same_text", streamed, whole)


def _joined(subject: Subject, request: Request, ask: Ask) -> Finding:
    whole, streamed = _both(ask, request)
    return _compare(subject, whole, streamed, "Streaming changes the text") or held(
        f"{len(streamed.answer.chunks or ())} chunks join to the whole answer", whole, streamed
    )


def _multibyte(subject: Subject, ask: Ask) -> Finding:
    seen: list[Exchange] = []
    for text in MULTIBYTE:
        whole, streamed = _both(ask, prompt(text, max_tokens=96 if subject.in_depth else 24))
        if _visible(whole.text).isascii() and _visible(streamed.text).isascii():
            continue
        if failure := _compare(subject, whole, streamed, "Streaming breaks multi-byte characters"):
            return failure
        seen += [whole, streamed]
        # Not every such character is split across tokens, so a few answers are looked at.
        if len(seen) >= (6 if subject.in_depth else 4):
            break
    if not seen:
        return Finding("skip", "The model wrote no multi-byte character")
    return held("Multi-byte characters arrive whole in a stream", *seen)


def _finish_reason(request: Request, ask: Ask) -> Finding:
    whole, streamed = _both(ask, request.sampled(max_tokens=4))
    expected, actual = whole.answer.finish_reason, streamed.answer.finish_reason
    if expected is None:
        return Finding("skip", "The engine gives no finish reason")
    if actual != expected:
        reason = f"The stream ends with {actual!r} where the whole answer ends with {expected!r}"
        return broken(reason, "finish_reason", streamed, whole, expected)
    return held(f"The stream and the whole answer both end with {expected!r}", whole, streamed)


def _usage(request: Request, ask: Ask) -> Finding:
    limit = 6
    whole, streamed = _both(ask, request.sampled(max_tokens=limit))
    if whole.answer.completion_tokens is None:
        return Finding("skip", "The engine reports no usage")
    for exchange in (whole, streamed):
        count = exchange.answer.completion_tokens
        cut = exchange.answer.finish_reason == "length"
        if count is not None and (count > limit or (cut and count < limit)):
            reason = f"Usage is wrong: {exchange.label} counts {count} tokens at max_tokens={limit}"
            kind: ClaimKind = "completion_tokens" if count > limit else "min_completion_tokens"
            return broken(reason, kind, exchange, value=limit)
    first, second = whole.answer, streamed.answer
    if second.prompt_tokens is not None and first.prompt_tokens != second.prompt_tokens:
        reason = (
            f"Usage is wrong: the stream counts {second.prompt_tokens} prompt tokens, "
            f"the whole answer {first.prompt_tokens}"
        )
        return broken(reason, "same_prompt_tokens", streamed, whole)
    return held("Token counts agree with the limit and with each other", whole, streamed)


def _stop(request: Request, ask: Ask) -> Finding:
    control = ask(request, "the answer with no stop string")
    stop = _stop_string(control)
    if stop is None:
        return Finding("skip", "The answer is too short to take a stop string from")
    expected = control.text[: control.text.index(stop)]
    stopped = ask(request.sampled(stop=[stop]), f"the answer with stop={quoted(stop)}")
    if stopped.text == control.text:
        reason = f"stop is accepted and ignored: the answer runs on past {quoted(stop)}"
        return broken(reason, "lacks", stopped, value=stop)
    if _visible(stopped.text) != _visible(expected):
        ending = quoted(stopped.text[-30:])
        reason = f"With stop={quoted(stop)} the answer ends in {ending}, not just before the stop"
        return broken(reason, "text", stopped, value=expected)
    if stopped.answer.finish_reason not in ("stop", None):
        reason = f"A stop string ends the answer with {stopped.answer.finish_reason!r}, not 'stop'"
        return broken(reason, "finish_reason", stopped, value="stop")
    return held(f"The answer ends just before the stop string {quoted(stop)}", control, stopped)


def _stop_string(control: Exchange) -> str | None:
    """A passage that first occurs mid-answer, long enough to span tokens."""
    text = control.text
    for length in (9, 5, 3):
        for start in range(max(len(text) // 3, 2), len(text) - length - 1):
            passage = text[start : start + length]
            plain = passage.isascii() and passage.isprintable() and passage == passage.strip()
            if plain and text.index(passage) == start:
                return passage
    return None


SCENARIO = Scenario("stream", plan)
