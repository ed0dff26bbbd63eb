"""A list of frames is read as the reference reads it, and a video file as its frames."""

from harness.checks.common.requests import answer_length, code_image
from harness.checks.crosscheck import crosscheck
from harness.checks.modes.compare import Checks, ModeCheck, answered, need_mode
from harness.checks.scenario import Finding, Subject, skipped
from harness.core.request import Request, prompt
from harness.core.text import first_line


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


CHECKS: Checks = {"frames": _frames, "video": _file}
