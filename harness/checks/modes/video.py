"""Video and sound. Frames are read as the reference reads them, and a file as its frames."""

from functools import partial

from harness.checks.common.comparing import different, with_logprobs
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import answer_length, code_image
from harness.checks.crosscheck import crosscheck
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode, supported
from harness.checks.scenario import Finding, Subject, skipped
from harness.core.request import Request, prompt
from harness.core.text import first_line

_QUESTION, _LEAST_TOKENS = "What is it?", 4  # of a sound, with the tokens around it


def _clip(subject: Subject) -> Request:
    frames = (code_image(subject, label) for label in "CDDC")
    request = prompt(*frames, "What does the video show?", max_tokens=answer_length(subject))
    return request.replace(mode="frames")


def _frames(subject: Subject) -> Finding:
    need_mode(subject, "frames")
    if subject.reference is None:
        return skipped(subject.no_reference, "unsupported")
    for driver in (subject.reference, subject.driver):
        failure = driver.first_answer(_clip(subject).sampled(max_tokens=1)).failure
        if failure and (failure.kind == "unsupported" or driver is subject.reference):
            return skipped(f"{driver.setup.engine}: {first_line(failure.message)}", "unsupported")
    return crosscheck(subject, _clip(subject), chunked=False)


def _file(subject: Subject) -> Finding:
    need_mode(subject, "video")
    frames = answered(subject.driver.first_answer(_clip(subject), "its frames"))
    file = subject.driver.first_answer(frames.request.replace(mode="video"), "the video file")
    finding = ModeCheck("video", "Reading a video file").equal(subject, file, frames)
    return finding.reworded("A video file is answered as its frames are")


def _heeded(mode: str, cards: dict[str, str], subject: Subject) -> Finding:
    """The first of `cards` is the usual request, and each other changes one of its inputs."""
    need_mode(subject, mode)
    length, driver = answer_length(subject), subject.driver
    asked = [
        prompt(*(code_image(subject, label) for label in labels), _QUESTION, max_tokens=length)
        for labels in cards.values()
    ]
    usual, *others = (with_logprobs(subject, one.replace(mode=mode)) for one in asked)
    first = supported(driver.first_answer(usual, f"the mode {mode}"))
    for what, request in zip([*cards][1:], others, strict=True):
        answer = driver.first_answer(request, what)
        if not (finding := different(subject, answer, first, f"It ignores {what}")).passed:
            return finding
    passed = "Each input changes the answer, and no earlier request does"
    return consistent(subject, run_history(subject, [usual, *others, usual]), passed)


def _sound(subject: Subject) -> Finding:
    """A twin has proved only that it sees, so one whose prompt does not grow is not blamed."""
    finding = _heeded("sound", {"": "A", "another sound": "B", "a longer sound": "C"}, subject)
    if finding.failed and subject.card.twin and (asked := finding.evidence.exchanges[0]).generation:
        plain = answered(subject.driver.first_answer(prompt(_QUESTION, max_tokens=1)))
        if (asked.answer.prompt_tokens or 0) - (plain.answer.prompt_tokens or 0) < _LEAST_TOKENS:
            return skipped("This twin's prompt has no room for a sound", "unsupported")
    return finding


_BESIDE = {"": "CDDCC", "another video": "DCCDC", "another image beside a video": "CDDCD"}
CHECKS: Checks = {
    "frames": _frames,
    "video": _file,
    "video-and-image": partial(_heeded, "video-and-image", _BESIDE),
    "sound": _sound,
}
