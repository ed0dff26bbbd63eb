"""One answer in the making, and its reader."""

import time
from collections.abc import Collection, Generator
from dataclasses import dataclass

import numpy as np

from harness.core.generation import Candidate, Generation, Step
from harness.core.request import Request
from harness.core.tools import ToolCall
from harness.stack.guide import Guide
from harness.stack.sampler import Logits, Sampler
from harness.stack.transcript import Transcript
from harness.stack.turn import Said, Turn


@dataclass(frozen=True)
class Chunk:
    """What one token adds. Its text is empty while a character or a stop string is undecided."""

    text: str
    step: Step | None = None  # when logprobs were asked for
    generation: Generation | None = None  # on the last chunk
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()  # each comes whole


@dataclass(frozen=True)
class Ending:
    end_ids: Collection[int]
    limit: int  # tokens


class Answer:
    """Takes the logits of each step, and decides the token, the text and when to stop."""

    def __init__(
        self,
        request: Request,
        sampler: Sampler,
        transcript: Transcript,
        ending: Ending,
        force: tuple[int, ...] | None = None,
        turn: Turn | None = None,
        guide: Guide | None = None,
    ) -> None:
        self.request = request
        self.sampler = sampler
        self.transcript = transcript
        self.ending = ending
        self.force = force
        self.turn = turn
        self.guide = guide
        self.ids: list[int] = []
        self.steps: list[Step] = []
        self.finish_reason: str | None = None
        self.first_token_at = 0.0

    def advance(self, logits: Logits) -> Chunk:
        token = self.force[len(self.ids)] if self.force else self.choose(logits)
        self.first_token_at = self.first_token_at or time.perf_counter()
        self.ids.append(token)
        full = len(self.ids) >= self.ending.limit
        ended = self.is_end(token) and (full or not self.force)
        text = self.transcript.advance(self.ids[:-1] if ended else self.ids, final=ended or full)
        ended = ended or self.transcript.stopped
        new = self.turn.advance(text, final=ended or full) if self.turn else Said(text)
        if ended or (self.turn and self.turn.is_complete):
            self.finish_reason = "tool_calls" if self.said.calls else "stop"
        elif full:
            self.finish_reason = "length"
        step = self.step(logits, token) if self.request.logprobs else None
        self.steps += [step] if step else []
        return Chunk(new.text, step, reasoning=new.reasoning, calls=new.calls)

    @property
    def said(self) -> Said:
        return self.turn.said if self.turn else Said(self.transcript.text)

    def choose(self, logits: Logits) -> int:
        if self.guide is None:
            return self.sampler(logits, self.ids)
        token = self.sampler(self.guide.masked(logits), self.ids)
        self.guide.took(token)
        return token

    def is_end(self, token: int) -> bool:
        return token in self.ending.end_ids

    def step(self, logits: Logits, token: int) -> Step:
        """Log-probabilities of the model itself, before bias, penalties and temperature."""
        shifted = logits.astype(np.float64) - logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
        spell = self.transcript.tokenizer.spell
        ids = [token, *np.argsort(-logits, kind="stable")[: self.request.logprobs].tolist()]
        chosen, *top = (Candidate(text=spell(i), logprob=float(logprobs[i]), id=i) for i in ids)
        return Step(chosen=chosen, top=tuple(top))

    def generation(self, cached_tokens: int, began: float) -> Generation:
        sampling = self.request.sampling
        return Generation(
            text=self.said.text,
            reasoning=self.said.reasoning or None,
            tool_calls=self.said.calls,
            finish_reason=self.finish_reason,
            prompt_tokens=len(self.sampler.prompt_ids),
            completion_tokens=len(self.ids),
            cached_tokens=cached_tokens,
            token_ids=tuple(self.ids),
            steps=tuple(self.steps) if self.request.logprobs else None,
            first_token_seconds=round(self.first_token_at - began, 4),
            sent={
                **sampling.model_dump(mode="json"),
                "penalty_window": sampling.window,
                "penalize_prompt": bool(sampling.penalize_prompt),
            },
        )


class Reader:
    """Reads a stream as its request says: to the end, or until `cancel_after` pieces of text."""

    def __init__(self, request: Request, stream: Generator[Chunk, None, None]) -> None:
        self._request = request
        self._stream = stream
        self._texts: list[str] = []

    def read(self) -> Generation | None:
        """Read one token. Returns the generation once there is no more to read."""
        chunk = next(self._stream)
        if chunk.text:
            self._texts.append(chunk.text)
        generation = chunk.generation
        if generation is None and len(self._texts) == self._request.cancel_after:
            generation = Generation(text="".join(self._texts), finish_reason="cancelled")
        if generation is None:
            return None
        self._stream.close()
        streamed = self._request.stream or self._request.cancel_after
        return generation.replace(chunks=tuple(self._texts)) if streamed else generation
