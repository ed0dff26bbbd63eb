"""The modes in which each request simply gets the plain way's answer."""

from harness.checks.common.requests import (
    answer_length,
    code_image,
    filler,
    fitted,
    image_request,
)
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode, usual_requests
from harness.checks.scenario import Finding, Subject, judged
from harness.core.request import Request, prompt
from harness.judge.claims.contract import Answers

PREFILL_STEP = 13  # divides nothing, and is less than any image's tokens
ROTATING_TOKENS = 96  # the window that the mode "kv-rotating" sets
_IMAGE_FORMS = {"path": "a path", "url": "a URL", "data-uri": "a data URI", "pil": "a PIL object"}


def _around_images(subject: Subject) -> list[Request]:
    text, wide, tall = filler(subject, 30), code_image(subject, "C"), code_image(subject, "E")
    layouts = [(wide, text), (text,), (text, wide), (text, tall, text, wide, text)]
    return [fitted(subject, prompt(*parts, max_tokens=answer_length(subject))) for parts in layouts]


def _prefill(subject: Subject) -> Finding:
    by_request = "prefill" not in subject.driver.info.modes and subject.offers("prefill_step")
    mode, changes = (None, {"prefill_step": PREFILL_STEP}) if by_request else ("prefill", {})
    what = f"Prefill in steps of {PREFILL_STEP}"
    return ModeCheck(mode, what, logprobs=True, requests=_around_images, changes=changes)(subject)


def _rotating(subject: Subject) -> Finding:
    """Nothing may change before the window is full, and the answer must go on after that."""
    need_mode(subject, "kv-rotating")
    short = prompt("Say a word.", max_tokens=1)
    first = answered(subject.driver.first_answer(short, "the plain way"))
    room = max(ROTATING_TOKENS - (first.answer.prompt_tokens or ROTATING_TOKENS) - 2, 1)
    longer = {"sampling": short.sampling.replace(max_tokens=2 * ROTATING_TOKENS)}
    asked = [short.sampled(max_tokens=room)]
    check = ModeCheck(
        "kv-rotating", "A rotating KV cache", requests=lambda _: asked, changes=longer, within=True
    )
    if not (finding := check(subject)).passed:
        return finding
    beyond = _around_images(subject)[0]
    if subject.driver.first_answer(beyond).failure:
        return finding
    answer = subject.driver.first_answer(
        beyond.replace(mode=check.mode), "a prompt longer than the window"
    )
    passed = "A rotating KV cache changes nothing until it is full, and answers beyond that"
    return judged(subject, passed, Answers(answer))


def _one_image(subject: Subject) -> list[Request]:
    return [image_request(subject, "A")]


def _two(subject: Subject) -> list[Request]:
    """On a CPU, 16-bit arithmetic is ten times slower."""
    return usual_requests(subject)[:2]


def _with_images(subject: Subject) -> list[Request]:
    return [request for request in usual_requests(subject) if request.images]


_TABLE = (
    ModeCheck("converted", "Converting the checkpoint", logprobs=True),
    ModeCheck("converted-twice", "Converting a converted checkpoint", logprobs=True),
    *(
        ModeCheck(
            f"{n}bit", f"Computing with {n}-bit weights", f"{n}bit-dequantised", logprobs=True
        )
        for n in (8, 4)
    ),
    *(
        ModeCheck(name, f"Computing in {name}", noise=name, logprobs=True, requests=_two)
        for name in ("float16", "bfloat16")
    ),
    ModeCheck("offloaded", "Reading experts from disk", "converted", logprobs=True, requests=_two),
    ModeCheck("kv-8bit", "An 8-bit KV cache", noise="8bit", logprobs=True),
    ModeCheck("kv-bounded", "A bound on the KV cache that is not reached", logprobs=True),
    ModeCheck("batch-cached", "The batch call with a prefix cache", requests=lambda s: _two(s) * 2),
    ModeCheck("thread", "Calling from a second thread"),
    ModeCheck("command-line", "The command line", requests=_one_image, within=True),
    *(
        ModeCheck(f"image-{form}", f"An image given as {words}", requests=_with_images)
        for form, words in _IMAGE_FORMS.items()
    ),
    ModeCheck(
        "declared-dependencies", "An install of only the declared packages", requests=_one_image
    ),
)
ROUNDING = {check.mode for check in _TABLE if check.noise}  # there, any reordering turns a text
CHECKS: Checks = {
    **{str(check.mode): check for check in _TABLE},
    "kv-rotating": _rotating,
    "prefill": _prefill,
}
