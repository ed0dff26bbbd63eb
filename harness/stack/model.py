"""A request's way through the stack, one small method for each step."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from harness.cases.images import open_upright
from harness.core.errors import UsageError
from harness.core.generation import Generation, Probe, Trace
from harness.core.request import Image, Request, Sampling
from harness.stack.answer import Answer, Chunk, Ending, Reader
from harness.stack.family import Features, Picture, Prompt
from harness.stack.guide import Guide
from harness.stack.loader import Parts
from harness.stack.prompt_cache import PromptCache
from harness.stack.prompts import assemble, check_fits, expand
from harness.stack.rotary import Positions
from harness.stack.sampler import Logits, Sampler
from harness.stack.structure import Structure
from harness.stack.text import KVCache
from harness.stack.transcript import Transcript
from harness.stack.turn import Turn

PREFILL_STEP = 512
_SWEEP_BATCH = 16  # each row holds its own copy of the prompt's keys and values
_LONGEST_TOKEN = 256  # characters
NO_PROBE = Probe()
NO_TRACE = Trace()


@dataclass(frozen=True)
class Prefilled:
    """A request's own state once its prompt has been read."""

    cache: KVCache
    logits: Logits  # of the first token
    position: Positions  # [axes, 1], of the first token
    cached_tokens: int
    features: Sequence[Features]  # of the images that had to be encoded


class Model:
    """A loaded model. Streams may be interleaved, but use it from one thread at a time."""

    def __init__(self, parts: Parts, prompt_cache: PromptCache | None = None) -> None:
        self.network = parts.network
        self.processor = parts.processor
        self.tokenizer = parts.processor.tokenizer
        self.end_ids = parts.end_ids
        self.precision = parts.precision
        self.context = parts.network.language.context
        self.prompt_cache = prompt_cache
        self.structure = Structure(self.tokenizer, self.end_ids)

    def generate(self, request: Request, probe: Probe = NO_PROBE) -> Generation:
        reader = Reader(request, self.stream(request, probe))
        while (generation := reader.read()) is None:
            pass
        return generation

    def stream(self, request: Request, probe: Probe = NO_PROBE) -> Generator[Chunk, None, None]:
        """A chunk for each token. The last one holds the whole generation."""
        began = time.perf_counter()
        prompt = self.prompt(request, probe.inject)
        answer = self.answer(request, prompt, probe.force)
        start = self.prefill(prompt, request.prefill_step or PREFILL_STEP, probe)
        rows = self.score(start, probe.force) if probe.force and probe.one_pass else None
        logits, observed = start.logits, []
        while True:
            if "logits" in probe.observe:
                observed.append(logits)
            chunk = answer.advance(logits)
            if answer.finish_reason:
                break
            yield chunk
            done = len(answer.ids) - 1
            if rows is None:
                [logits] = self.decode(answer.ids[-1:], start.position + done, start.cache)
            else:
                logits = rows[done]
        trace = self._trace(probe, prompt, start, observed)
        generation = answer.generation(start.cached_tokens, began).replace(trace=trace)
        yield replace(chunk, generation=generation)

    def sweep(self, request: Request, samplings: Sequence[Sampling]) -> list[Generation]:
        """One prompt under many samplings. It is read once, and equal answers share a row."""
        began = time.perf_counter()
        prompt = self.prompt(request)
        answers = [self.answer(request.replace(sampling=each), prompt) for each in samplings]
        start = self.prefill(prompt, request.prefill_step or PREFILL_STEP)
        for first in range(0, len(answers), _SWEEP_BATCH):
            self._decode_together(answers[first : first + _SWEEP_BATCH], start)
        return [answer.generation(start.cached_tokens, began) for answer in answers]

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        if not request.messages:
            raise UsageError("The request has no messages. Add one.")
        self.structure.check(request)
        pictures: list[Picture] = []
        for image in request.images:
            pictures.append(self.picture(image, request.longest_edge))
            check_fits(sum(picture.tokens for picture in pictures), self.context)
        text = self.processor.render(request) if inject.prompt is None else inject.prompt
        check_fits(len(text) // _LONGEST_TOKEN, self.context)  # spares tokenising a huge text
        ids = inject.prompt_ids or self.processor.tokenize(expand(self.processor, text, pictures))
        check_fits(len(ids), self.context)
        self._check_ids("prompt_ids", ids)
        return assemble(self.processor, text, ids, pictures, inject)

    def picture(self, image: Image, edge: int | None) -> Picture:
        processor = self.processor.sized(edge) if edge else self.processor
        return processor.prepare(self.opened(image))

    def opened(self, image: Image) -> PIL.Image.Image:
        return open_upright(image.read())

    def encode(self, picture: Picture) -> Features:
        features = self.network.encode(picture)
        mx.eval(features.embeddings, features.deepstack)
        return features

    def answer(
        self, request: Request, prompt: Prompt, force: tuple[int, ...] | None = None
    ) -> Answer:
        sampling = request.sampling
        self._check_ids("logit_bias", list(sampling.logit_bias))
        if np.isnan(list(sampling.logit_bias.values())).any():
            raise UsageError("logit_bias has a value that is not a number. Remove it.")
        limit = min(sampling.max_tokens, self.context - len(prompt.ids))
        if force is not None:
            if not force:
                raise UsageError("There are no tokens to force. Give at least one.")
            self._check_ids("force", force)
            check_fits(len(prompt.ids) + len(force) - 1, self.context)
            limit = len(force)
        transcript = self.transcript(() if force else sampling.stop)
        ending = Ending(self.end_ids, limit)
        if turn := self.turn(request, prompt):
            transcript.markers = self.structure.marker_ids
        sampler, guide = self.sampler(sampling, prompt), self.guide(request, turn)
        return Answer(request, sampler, transcript, ending, force, turn, guide)

    def turn(self, request: Request, prompt: Prompt) -> Turn | None:
        return self.structure.turn(request, prompt.text)

    def guide(self, request: Request, turn: Turn | None) -> Guide | None:
        return self.structure.guide(request, turn)

    def sampler(self, sampling: Sampling, prompt: Prompt) -> Sampler:
        return Sampler(sampling, prompt.ids)

    def transcript(self, stops: Sequence[str]) -> Transcript:
        return Transcript(self.tokenizer, stops)

    def new_cache(self) -> KVCache:
        return self.network.language.new_cache()

    def positions(self, prompt: Prompt) -> Positions:
        return self.network.positions(prompt)

    def prefill(self, prompt: Prompt, step: int, probe: Probe = NO_PROBE) -> Prefilled:
        # A probe is there to see the work done, and what it injects must not be remembered.
        probed = probe.observe or any(value is not None for value in vars(probe.inject).values())
        memory = None if probed else self.prompt_cache
        known = memory.fetch(prompt, step) if memory else None
        cached, cache = (0, self.new_cache()) if known is None else (len(known), known)
        needed = [index for index, slots in enumerate(prompt.slots) if slots[-1] >= cached]
        features = [self.encode(prompt.pictures[index]) for index in needed]
        if probe.inject.features is not None:
            features = self._replace_features(prompt, features, probe.inject.features)
        x, deepstack = self.merge(prompt.ids, [prompt.slots[i] for i in needed], features)
        positions = self.positions(prompt)
        for first in range(cached, len(prompt.ids), step):
            part = slice(first, first + step)
            extra = [layer[:, part] for layer in deepstack]
            hidden = self.forward(x[:, part], positions[:, part], cache, extra)
            cache.evaluate()
        logits = np.array(self.network.language.logits(hidden[0, -1]))
        if memory:
            memory.store(prompt, step, cache)
        position = np.full((len(positions), 1), positions.max() + 1)
        return Prefilled(cache, logits, position, cached, features)

    def merge(
        self, ids: Sequence[int], slots: Sequence[Positions], features: Sequence[Features]
    ) -> tuple[mx.array, list[mx.array]]:
        """The prompt's embeddings with the images in their slots, and deepstack's additions."""
        x = self.network.language.embed(ids)
        deepstack = [mx.zeros_like(x) for _ in (features[0].deepstack if features else ())]
        for where, image in zip(slots, features, strict=True):
            if len(where) != len(image.embeddings):
                raise UsageError(
                    f"An image has {len(where)} tokens but {len(image.embeddings)} features. "
                    "Check that the processor's settings belong to these weights."
                )
            values = (image.embeddings, *image.deepstack)
            for target, value in zip((x, *deepstack), values, strict=True):
                target[mx.array(where)] = value.astype(x.dtype)
        return x[None], [layer[None] for layer in deepstack]

    def forward(
        self, x: mx.array, positions: Positions, cache: KVCache, deepstack: Sequence[mx.array] = ()
    ) -> mx.array:
        return self.network.language(x, positions, cache, deepstack)

    def decode(self, tokens: Sequence[int], position: Positions, cache: KVCache) -> Logits:
        """[rows, vocabulary], after one more token for each row of the cache."""
        language = self.network.language
        hidden = self.forward(language.embed(tokens)[:, None], position, cache)
        return np.array(language.logits(hidden[:, 0]))

    def score(self, start: Prefilled, tokens: Sequence[int]) -> list[Logits]:
        """The logits after each of `tokens` but the last, without decoding them one by one."""
        language, rows = self.network.language, list[Logits]()
        for first in range(0, len(tokens) - 1, PREFILL_STEP):
            part = tokens[:-1][first : first + PREFILL_STEP]
            positions = start.position + first + np.arange(len(part))
            hidden = self.forward(language.embed(part)[None], positions, start.cache)
            rows.extend(np.array(language.logits(hidden[0])))
        return rows

    def _decode_together(self, answers: Sequence[Answer], start: Prefilled) -> None:
        groups, logits, position = [list(answers)], start.logits[None], start.position
        cache = start.cache.copy()
        while True:
            branches: dict[tuple[int, int], list[Answer]] = {}  # by row and token
            for row, group in enumerate(groups):
                for answer in group:
                    answer.advance(logits[row])
                    if not answer.finish_reason:
                        branches.setdefault((row, answer.ids[-1]), []).append(answer)
            if not branches:
                return
            rows, tokens = zip(*branches, strict=True)
            if rows != tuple(range(len(groups))):
                cache = cache.copy(rows=rows)
            groups, logits = list(branches.values()), self.decode(tokens, position, cache)
            position = position + 1

    def _check_ids(self, name: str, ids: Sequence[int]) -> None:
        size = self.network.language.vocabulary
        if wrong := [token for token in ids if not 0 <= token < size]:
            raise UsageError(f"{name} has the token id {wrong[0]}. Use ids from 0 to {size - 1}.")

    def _replace_features(
        self, prompt: Prompt, own: Sequence[Features], given: NDArray[np.float32]
    ) -> list[Features]:
        lengths = [len(slots) for slots in prompt.slots]
        shape = (sum(lengths), self.network.language.width)
        if given.shape != shape:
            raise UsageError(f"The injected features have shape {given.shape}, not {shape}.")
        parts = np.split(given, np.cumsum(lengths))[:-1]
        return [replace(old, embeddings=mx.array(new)) for old, new in zip(own, parts, strict=True)]

    def _trace(self, probe: Probe, prompt: Prompt, start: Prefilled, logits: list[Logits]) -> Trace:
        values: dict[str, Any] = {
            "prompt": prompt.text,
            "prompt_ids": list(prompt.ids),
            "image_tokens": sum(map(len, prompt.slots)),
        }
        if prompt.pictures and "pixels" in probe.observe:
            values["pixels"] = self.processor.join(prompt.pictures)
        if start.features and "features" in probe.observe:
            joined = mx.concatenate([image.embeddings for image in start.features])
            values["features"] = np.array(joined.astype(mx.float32))
        if logits:
            values["logits"] = np.stack(logits)
        return Trace(**{name: values.get(name) for name in probe.observe})
