"""One call works, and the image changes the answer."""

from collections.abc import Iterator

from harness.checks.common.comparing import different, longer
from harness.checks.common.requests import describe, image_request
from harness.checks.common.soundness import sound, unbroken
from harness.checks.common.usage import distrust
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.core.generation import Exchange
from harness.core.request import prompt
from harness.judge.claims.contract import Answers, MorePromptTokens, NotEmpty


def plan(subject: Subject) -> Iterator[Planned]:
    yield "answers", lambda: _answers(subject)
    yield "image-adds-tokens", lambda: _image_adds_tokens(subject)
    yield "image-changes-answer", lambda: _image_changes_answer(subject)
    if not subject.sees:
        yield "prompt-changes-answer", lambda: _image_changes_answer(subject, "prompt")


def _first_call(subject: Subject, label: str) -> Exchange:
    request = image_request(subject, label)
    return subject.driver.first_answer(request, f"a first call ({describe(request)})")


def _answers(subject: Subject) -> Finding:
    first = _first_call(subject, "A")
    # A model may have nothing to say about one image.
    tries = [] if first.failure or first.said.strip() else [_first_call(subject, "B")]
    speaks = NotEmpty(first, tries=tries, says="Two images both got an empty answer")
    finding = judged(subject, "A first call is answered", Answers(first), speaks)
    if not finding.passed:
        return finding
    spoken = next((one for one in tries if one.generation), first)
    return unbroken(subject, sound(spoken, own_limit=True), finding.reason)


def _image_adds_tokens(subject: Subject) -> Finding:
    seeing = _first_call(subject, "A")
    bare = prompt(subject.card.prompt, max_tokens=1)
    blind = subject.driver.first_answer(bare, "a first call (text only)")
    counts = f"from {blind.answer.prompt_tokens} to {seeing.answer.prompt_tokens}"
    says = "The image is ignored: $got prompt tokens with it, and $wanted without"
    claim = MorePromptTokens(seeing, blind, says=says)
    finding = judged(subject, f"An image takes the prompt {counts} tokens", claim)
    if finding.failed and (why := distrust(subject, "images") or distrust(subject, "text")):
        return skipped(f"The usage cannot be trusted, so other evidence is used. {why}", "usage")
    return finding


def _image_changes_answer(subject: Subject, what: str = "image") -> Finding:
    # Another size can change the prompt alone, so each pair is of one size. A weak model may
    # answer one pair alike, and a real one may open every answer alike, so it takes all to fail.
    says, name = f"The {what} is ignored: different {what}s get $got", f"{what.title()}s"
    for labels in ("AB", "CD"):
        one, other = (_first_call(subject, label) for label in labels)
        finding = different(subject, other, one, says)
        if not finding.failed or one.failure or other.failure:
            return finding.reworded(f"{name} {' and '.join(labels)} get different answers")
    one, other = longer(subject, one), longer(subject, other)
    if one.failure or other.failure:
        return finding
    passed = f"{name} C and D change the probabilities, or a longer answer"
    return different(subject, other, one, says).reworded(passed)


SCENARIO = Scenario("load", plan, about_images=("image-*",))
