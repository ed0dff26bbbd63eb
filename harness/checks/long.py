"""Prompts on both sides of the prefill step are read whole, and chunking changes nothing."""

from collections.abc import Iterator
from functools import partial

from harness.checks.common.comparing import different, same, with_logprobs
from harness.checks.common.requests import (
    SAMPLE_WORDS,
    answer_length,
    code_image,
    describe,
    filler,
    fitted,
    in_depth,
)
from harness.checks.common.usage import trusted
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.core.generation import Exchange
from harness.core.request import Image, Request, prompt
from harness.judge.claims.contract import MorePromptTokens

USUAL_STEP = 2048
SMALL_STEPS = (16, 37)  # one that divides the usual sizes, and one that divides nothing


def plan(subject: Subject) -> Iterator[Planned]:
    yield "small-steps", lambda: _small_steps(subject)
    yield "over-step", partial(_around_step, subject, 160, image_last=False)
    yield "under-step", partial(_around_step, subject, -40, image_last=False)
    # The image starts before the first chunk's end and finishes after it.
    yield "image-across-step", partial(_around_step, subject, 0, image_last=True)
    # Many engines cut a prompt here without a word, whatever their prefill step.
    yield "over-2048", partial(_around_step, subject, 600, image_last=False, mark=USUAL_STEP)


def _request(
    subject: Subject, words: int, label: str = "A", *, image_last: bool = False
) -> Request:
    parts: list[str | Image] = [code_image(subject, label), filler(subject, words)]
    parts = parts[::-1] if image_last else parts
    request = prompt(*parts, f"\n{subject.card.prompt}", max_tokens=answer_length(subject))
    return fitted(subject, request)


def _small_steps(subject: Subject) -> Finding:
    request = _request(subject, SAMPLE_WORDS)
    whole = subject.driver.first_answer(request.replace(prefill_step=4 * USUAL_STEP), "one chunk")
    for step in SMALL_STEPS if in_depth(subject) else SMALL_STEPS[1:]:
        chunked = subject.driver.first_answer(
            request.replace(prefill_step=step), f"chunks of {step}"
        )
        says = f"Prefill in chunks of {step} tokens changes the answer"
        if not (finding := same(subject, chunked, whole, says)).passed:
            break
    return finding.reworded("Prefill in small chunks gives the answer of one chunk")


def _around_step(
    subject: Subject, beyond: int, *, image_last: bool, mark: int | None = None
) -> Finding:
    """A prompt that ends `beyond` tokens after the mark, which is the engine's step by default."""
    driver = subject.driver
    step = driver.info.prefill_step or USUAL_STEP
    bare, sample = (
        driver.first_answer(
            _request(subject, words).sampled(max_tokens=1), f"{words} words of filler"
        )
        for words in (1, SAMPLE_WORDS + 1)
    )
    fixed, counted = bare.answer.prompt_tokens, sample.answer.prompt_tokens
    if fixed is None or counted is None or counted <= fixed:
        return skipped("The engine's token counts do not show how long a prompt is", "usage")
    target = (mark or step) + (fixed // 2 if image_last else beyond)
    if target * 1.1 + answer_length(subject) > (driver.info.context or 2 * target):
        context = driver.info.context
        return skipped(f"The context of {context} tokens ends before {target}", "unsupported")
    words = max(round((target - fixed) * SAMPLE_WORDS / (counted - fixed)), 1)

    def ask(label: str, what: str = "", prefill_step: int | None = None) -> Exchange:
        # A text model's window or state may have lost a passage that is far from the end.
        request = _request(subject, words, label, image_last=image_last or not subject.sees)
        request = with_logprobs(subject, request.replace(prefill_step=prefill_step))
        what = what or describe(request)
        return driver.first_answer(request, f"a prompt of about {target} tokens ({what})")

    long = ask("A")
    read = long.answer.prompt_tokens or 0
    # The filler's words differ in length, so the aim is good to a few per cent.
    least = int(0.85 * target) - fixed
    says = f"A long prompt is cut: $got tokens are counted of about {target}"
    finding = judged(subject, "", MorePromptTokens(long, bare, value=least, says=says))
    if least > 0 and finding.failed and trusted(subject, "text"):
        return finding
    if subject.offers("prefill_step") and read > step:
        says = f"A prompt of {read} tokens, past the prefill step of {step}, is answered wrongly"
        whole = ask("A", "in one chunk", 2 * read)
        finding = same(subject, long, whole, f"{says}: one chunk gives another answer")
        if not finding.passed:
            return finding
    shown = "image" if subject.sees else "passage"
    says = f"In a prompt of {read} tokens the {shown} makes no difference"
    seen = different(subject, ask("B"), long, says, may_agree=True)
    finding = finding if finding.passed and seen.code == "inconclusive" else seen
    return finding.reworded(f"A prompt of {read} tokens is read whole (the step is {step})")


SCENARIO = Scenario("long", plan, about_images=("image-*",))
