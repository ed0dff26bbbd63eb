"""Assertions whose failures say what went wrong and where."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.core.check import Evidence
from harness.core.errors import UsageError
from harness.core.generation import Exchange, Generation
from harness.core.request import Request
from harness.core.text import quoted
from harness.judge.claims.claim import Context
from harness.judge.claims.soundness import Sound
from harness.judge.loops.detect import detect_loop
from harness.judge.scores import align, score
from harness.testing.explain import explain

if TYPE_CHECKING:
    from harness.testing.fixture import EngineFixture

_DIFFERENCES = 5
_CONTEXT = 20


def assert_cer(answer: Generation | str, reference: str, *, at_most: float) -> None:
    """The answer's character error rate against the reference is no higher than `at_most`."""
    __tracebackhide__ = True
    text = _text(answer)
    result = score(text, reference)
    edits = result.characters
    assert edits
    if edits.rate <= at_most:
        return
    lines = [
        f"CER is {edits.rate:.4f}, over the limit of {at_most:g}: {edits.substitutions} wrong, "
        f"{edits.deletions} missing and {edits.insertions} extra, "
        f"in {edits.reference_length} characters."
    ]
    if isinstance(answer, Generation) and answer.finish_reason == "length":
        lines.append("The answer was cut off at max_tokens.")
    if result.loop:
        lines.append(f"It loops: {result.loop}.")
    evidence = Evidence(expected=reference, actual=text, facts=_differences(reference, text))
    raise AssertionError(explain(" ".join(lines), evidence))


def assert_no_loop(answer: Generation | str, reference: str | None = None) -> None:
    """The answer repeats no passage, beyond what the reference itself repeats."""
    __tracebackhide__ = True
    text = _text(answer)
    loop, repeats = detect_loop(text, reference)
    if loop:
        reason = f"The answer loops from character {loop.onset:,} of {len(text):,}: " + (
            f"{loop.copies} copies of one passage, {repeats} too many."
            if loop.periodic
            else f"{loop}."
        )
        facts = {
            "before it": quoted(text[max(0, loop.onset - 60) : loop.onset], 60),
            "passage": quoted(loop.passage, 300),
        }
        raise AssertionError(explain(reason, Evidence(facts=facts)))
    if isinstance(answer, Generation) and answer.reasoning:
        loop, _ = detect_loop(answer.reasoning, reference)
        if loop and loop.periodic:
            raise AssertionError(explain(f"The reasoning loops, with {loop}.", Evidence()))


def assert_sound(answer: Generation | str, reference: str | None = None) -> None:
    """The answer is not empty or undecoded, has no special token, and its reasoning has no loop.

    What the page's `reference` text shows is no fault, and an empty one means a blank page.
    """
    __tracebackhide__ = True
    generation = Generation(text=answer) if isinstance(answer, str) else answer
    exchange = Exchange(request=Request(messages=()), generation=generation)
    found = Sound(exchange, may_be_empty=reference == "").test(Context(expected=reference))
    if found.status == "fail":
        raise AssertionError(explain(f"{found.reason}.", Evidence(actual=exchange.said)))


def assert_history_independent(
    engine: "EngineFixture", requests: Sequence[Request] | None = None
) -> None:
    """Sent in order to one new process, each request is answered as a fresh process answers it.

    The default is four generated images of two sizes, and then the first again.
    """
    __tracebackhide__ = True
    from harness.cases.codes import draw_code
    from harness.checks.common.consistency import consistent, run_history
    from harness.checks.scenario import Subject, attempt
    from harness.core.request import prompt

    subject = Subject(engine.driver)
    if requests is None:
        images = [draw_code("A"), draw_code("B"), draw_code("C", (640, 384)), draw_code("D")]
        requests = [prompt(one, subject.card.prompt, max_tokens=12) for one in (*images, images[0])]
    if len(requests) < 2:
        raise UsageError("A history needs at least two requests.")
    if len({engine.driver.key(request) for request in requests}) > 1:
        raise UsageError("One process has one longest_edge. Give every request the same.")
    finding = attempt(subject, lambda: consistent(subject, run_history(subject, requests), ""))
    if finding.status != "pass":
        prefix = "" if finding.status == "fail" else "The history could not be judged. "
        raise AssertionError(explain(f"{prefix}{finding.reason}.", finding.evidence))


def _text(answer: Generation | str) -> str:
    return answer if isinstance(answer, str) else answer.text


def _differences(reference: str, text: str) -> dict[str, str]:
    """The longest differences, in the order in which they come."""
    found, before = [], ""
    for span in align(reference, text):
        if span.kind != "correct":
            wanted, got = quoted(span.reference), quoted(span.hypothesis)
            what = {"wrong": f"{got} for {wanted}", "missing": wanted, "extra": got}[span.kind]
            place = f"after {quoted(before[-_CONTEXT:])}" if before else "at the start"
            size = max(len(span.reference), len(span.hypothesis))
            found.append((size, len(before), f"{span.kind} at {len(before)}", f"{what} {place}"))
        before += span.reference
    longest = sorted(found, key=lambda one: -one[0])[:_DIFFERENCES]
    return {name: what for _, _, name, what in sorted(longest, key=lambda one: one[1])}
