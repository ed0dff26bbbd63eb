"""Faults in how an answer stops, and in how its tokens become text."""

from collections.abc import Sequence
from dataclasses import replace

from harness.core.generation import Probe
from harness.core.request import Request
from harness.jobs.selftest.faults.fault import Chunks, Faulty, Kind, fault
from harness.stack.answer import Answer
from harness.stack.family import Prompt
from harness.stack.model import NO_PROBE
from harness.stack.transcript import Transcript

_CONTRACT: Kind = "stream and stop contract"


@fault("missed-stop-token", "a loop, or no stop", "crosscheck", stage="stopping")
class MissedStopToken(Faulty):
    """The end-of-sequence token does not end the answer."""

    def plant(self) -> None:
        self.end_ids = frozenset()


@fault("one-token-too-many", "a loop, or no stop", "params")
class OneTokenTooMany(Faulty):
    """An answer runs one token past its limit."""

    def answer(
        self, request: Request, prompt: Prompt, force: tuple[int, ...] | None = None
    ) -> Answer:
        answer = super().answer(request, prompt, force)
        if not force:
            answer.ending = replace(answer.ending, limit=answer.ending.limit + 1)
        return answer


@fault("stop-ignored", _CONTRACT, "stream")
class StopIgnored(Faulty):
    """Stop strings are accepted and ignored."""

    def transcript(self, stops: Sequence[str]) -> Transcript:
        return super().transcript(())


class _Streamer(Faulty):
    """Streams through another transcript than the one that makes whole answers."""

    streaming: type[Transcript]

    def answer(
        self, request: Request, prompt: Prompt, force: tuple[int, ...] | None = None
    ) -> Answer:
        answer = super().answer(request, prompt, force)
        if request.stream:
            answer.transcript = self.streaming(self.tokenizer, answer.transcript.stops)
        return answer


class _Hasty(Transcript):
    def held_back(self, text: str) -> int:
        return 0


@fault("stop-leaks-into-stream", _CONTRACT, "stream")
class StopLeaksIntoStream(_Streamer):
    """A stream sends the beginning of a stop string that spans several tokens."""

    streaming = _Hasty


class _TokenByToken(Transcript):
    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.tokenizer.decode([token]) for token in ids)


@fault("split-character", _CONTRACT, "stream")
class SplitCharacter(_Streamer):
    """A stream decodes each token alone, which breaks a character that spans two."""

    streaming = _TokenByToken


@fault("always-stop", _CONTRACT, "stream")
class AlwaysStop(Faulty):
    """A stream that ends at the token limit gives "stop" as its finish reason."""

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Chunks:
        for chunk in super().stream(request, probe):
            if request.stream and chunk.generation:
                yield replace(chunk, generation=chunk.generation.replace(finish_reason="stop"))
            else:
                yield chunk
