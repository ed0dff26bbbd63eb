"""A recording as a reference engine: it answers what was recorded, and nothing else."""

import hashlib
from collections.abc import Callable

from harness.cases.images import opened
from harness.core.engine import EngineInfo, RequestError, Setup
from harness.core.errors import UsageError
from harness.core.generation import Failure, Generation, Observable, Probe
from harness.core.record import digest
from harness.core.request import Image, Request
from harness.engines.base import Engine
from harness.results.recording import Answer, Recording

SHOWN: tuple[Observable, ...] = ("prompt", "prompt_ids", "image_tokens")
NOT_RECORDED = Failure(
    kind="unreachable",
    message="the recording lacks this request; record this scenario, seed and dataset again",
)


class Playback(Engine):
    """`find` gives the answer for a request's key. While recording, it asks the real engine."""

    def __init__(
        self,
        setup: Setup,
        recording: Recording,
        find: Callable[[str, Request], Answer | None] | None = None,
    ) -> None:
        self._edge = setup.card.longest_edge
        self._find = find or (lambda key, _: recording.answers.get(key))
        self.info = EngineInfo(
            features=("recorded", "logprobs", "stream"),
            shows=SHOWN,
            precision=recording.precision,
            versions=recording.versions,
            notes=(f"A recording of {recording.engine}, made at {recording.created}.",),
        )

    def generate(self, request: Request, probe: Probe) -> Generation:
        outcome = self.attempt(request, probe)
        if isinstance(outcome, Failure):
            raise RequestError(outcome)
        return outcome

    def attempt(self, request: Request, probe: Probe) -> Generation | Failure:
        answer = self._find(key_of(request.replace(longest_edge=self._edge)), request)
        return answer.outcome(with_steps=bool(request.logprobs)) if answer else NOT_RECORDED

    def close(self) -> None:
        """Nothing runs."""


def key_of(request: Request) -> str:
    """Equal for requests that get one answer, however it is delivered."""
    bare = request.with_images(Image(digest=_content(image)) for image in request.images)
    return bare.replace(written=None, stream=False, logprobs=0, prefill_step=None).fingerprint()


def _content(image: Image) -> str:
    """Another machine compresses a drawn picture or a PDF's page into other bytes."""
    try:
        with opened(image.read()) as picture:
            if picture.format != "PNG" or picture.mode != "RGB" or picture.getexif():
                return image.digest
            return digest((picture.size, hashlib.sha256(picture.tobytes()).digest()))
    except UsageError:
        return image.digest
