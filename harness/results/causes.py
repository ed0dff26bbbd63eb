"""Which failures probably share a cause, and where in the engine to look for it."""

import re
from dataclasses import dataclass

from harness.core.check import CAUSE, Check
from harness.core.generation import Exchange
from harness.core.script import CUE
from harness.core.text import first_line, quoted, shared_start
from harness.results.failures import culprit, symptom

START_CODES = ("not-started", "rejected", "unsupported")
SHIFTS = ("regression", "changed")  # the codes of outputs that are not the base's
SHARED = ("message", "missing", *SHIFTS)  # the kinds that are one cause on however many models
_MISSING = re.compile(r"No module named '(\w+)'|ImportError: \S+ requires (?:the )?(\w+)")
_PACKAGES = {"cv2": "opencv-python", "PIL": "pillow", "yaml": "pyyaml", "PyTorch": "torch"}
BLIND = "load/image-changes-answer"
# Scenarios with a check for each case, where one fault fails many checks in one way.
_PER_CASE = ("ocr", "penalty", "crosscheck")
_CONTEXT = 20  # characters that are quoted before two texts part

# Where to look, by kind of cause and else by scenario.
_HINTS = {
    "state": "whatever outlives a request: an image or prompt cache, the KV cache, or an "
    "attribute of the model",
    "overlap": "batching, and whatever concurrent requests share",
    "blind": "the image's path into the model: the request parser, the image marker in the "
    "prompt, and the merging of image features",
    "chat": "the chat template, and the order in which images are attached",
    "params": "how the request's fields reach the sampler",
    "penalty": "the penalty's formula, and the tokens that it looks back over",
    "stream": "the detokenizer, and the handling of stop strings",
    "images": "image decoding and conversion to RGB",
    "sees": "the order of the images, and their cropping, resizing, tiling and channels",
    "long": "chunked prefill, positions and the cache's size",
    "tools": "the parsers of calls and of reasoning, the decoding of a format, and how the route "
    "translates them",
}
# A kind of cause that also explains the wrong answers of these kinds and scenarios.
EXPLAINS = {
    "blind": ("load", "swap", "ocr", "sees", "chat", "images", "crosscheck"),
    "state": ("overlap",),
}


@dataclass(frozen=True)
class Signature:
    """Failures of one engine and model with equal signatures are shown as one."""

    kind: str  # "message", "state", "overlap", "blind", or a scenario's name
    detail: str = ""

    @property
    def hint(self) -> str | None:
        return _HINTS.get(self.kind)


def signature(check: Check) -> Signature:
    failure = (wrong := culprit(check)) and wrong.failure
    if package := missing(f"{failure.message if failure else ''} {check.reason}"):
        return Signature("missing", package)
    if check.code in SHIFTS:
        return Signature(check.code)
    if cause := check.evidence.facts.get(CAUSE):
        return Signature(check.scenario, cause)
    if message := shared_message(check):
        return Signature("message", message)
    if check.id == BLIND:
        return Signature("blind")
    if check.evidence.stage or check.scenario in _PER_CASE:
        return Signature(check.scenario, check.evidence.stage or symptom(check))
    if wrong and wrong.overlapped:
        return Signature("overlap")
    if wrong and _depends_on_history(check, wrong):
        return Signature("state")
    # Checks such as stream/stop-split and stream/stop-whole test one feature.
    feature = check.id.partition("/")[2].partition("-")[0]
    return Signature(check.scenario, feature if feature == "stop" else check.id)


def missing(said: str) -> str | None:
    """The package for want of which an engine fails, if its message names one."""
    found = _MISSING.search(said)
    name = found and (found[1] or found[2])
    return name and _PACKAGES.get(name, name)


def _depends_on_history(check: Check, wrong: Exchange) -> bool:
    """Whether the request came after others in its process, and is compared with itself."""
    exchanges, request = check.evidence.exchanges, wrong.request.fingerprint()
    earlier = {(one.engine, one.process) for one in exchanges[: check.evidence.focus]}
    copies = sum(one.request.fingerprint() == request for one in exchanges)
    return (wrong.engine, wrong.process) in earlier and copies > 1


def shared_message(check: Check) -> str | None:
    """The error behind a check, without what differs from one request or model to the next."""
    wrong = culprit(check)
    if wrong and wrong.failure:
        message = f"{wrong.failure.kind}: {first_line(wrong.failure.message)}"
    elif (
        check.status == "error"
        or check.code == "crashed"
        or (check.status == "skip" and not check.score)
    ):
        message = check.reason
    else:
        return None
    message = re.sub(r"(?<![\w@])/\S+/\S+", "PATH", message.replace(check.model or "\0", "MODEL"))
    return re.sub(r"(?<!HTTP )\b\d[\d.,]*", "N", message)


def story(check: Check, is_twin: bool) -> dict[str, str]:
    """What was asked, what was expected and what came. A twin's words are not quoted."""
    wrong, expected, actual = culprit(check), check.evidence.expected, check.evidence.actual
    if wrong is None:
        return {}
    words = wrong.request.messages[-1].texts
    asked = quoted(CUE.sub("", " ".join(words)), 50)
    told = {"Asked": " with ".join(filter(None, (wrong.label, asked)))}
    if wrong.failure:
        return told | {"Expected": "an answer", "Got": f"no answer ({wrong.failure.kind})"}
    if expected is None or actual is None or expected == actual:
        return told
    at = shared_start(expected, actual)
    if is_twin:
        return told | {
            "Expected": "equal text",
            "Got": f"text that differs from character {at + 1}",
        }
    start = max(at - _CONTEXT, 0)
    shown = [quoted("…" * bool(start) + text[start:], 50) for text in (expected, actual)]
    return told | {"Expected": shown[0], "Got": shown[1]}
