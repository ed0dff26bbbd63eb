"""A correct engine that needs no model. Tests break one step of it at a time."""

import hashlib
import json
import math
import random
from collections import Counter
from functools import cache
from itertools import accumulate

from pydantic import ValidationError

from harness.cases.images import open_upright
from harness.checkpoints.twins import SCRIPT_IDS
from harness.checkpoints.weights import checkpoint
from harness.checks import find_scenarios
from harness.checks.common.requests import code_image
from harness.checks.scenario import Subject, make_check
from harness.core.cards import Card
from harness.core.engine import EngineInfo, Mode, RequestError, Setup
from harness.core.errors import UsageError
from harness.core.generation import Candidate, Failure, Generation, Probe, Step
from harness.core.request import Sampling, prompt
from harness.engines.base import Engine
from harness.engines.driver import Driver
from harness.engines.mlx_vlm.modes import API, SERVER

WORDS = [f" {a}{b}" for a in "bdfgk" for b in ("ar", "el", "ix", "on")] + [" é", " 雨"]
IMAGE_TOKENS = 16
DEFAULTS = {"defaults": {"temperature": 0.5}, "generation-config": {"temperature": 1.5, "top_k": 4}}
MODES = {
    name: Mode(options={"way": name}, defaults=DEFAULTS.get(name, {}))
    for name in (*API, *SERVER, "batch", "image-path", "chat-route")
    if name != "prefill"
}


@cache
def pixels(data):
    picture = open_upright(data)
    return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()


def fail(kind, message):
    return RequestError(Failure(kind=kind, message=message, log="the log's end"))


class Toy(Engine):
    """Its next word is a function of all that it has read and written."""

    info = EngineInfo(
        features=("stream", "overlap", "logprobs", "prefill_step"),
        takes=("model",),
        precision="float32",
        prefill_step=256,
        modes=MODES,
    )

    def __init__(self, setup=None):
        self.calls = 0
        self.previous = None
        self.card, self.way = setup and setup.card, setup and setup.options.get("way")

    def close(self):
        pass

    def memory(self):
        return 100 * 2**20

    def overlap(self, requests):
        return [self.attempt(request, Probe()) for request in requests]

    def see(self, image):
        try:
            return pixels(image.read())
        except UsageError as error:
            raise fail("refused", str(error)) from None

    def read(self, request):
        tokens = [request.model] if request.model else []
        for message in request.messages:
            tokens.append(message.role)
            for part in message.parts:
                tokens += part.split() if isinstance(part, str) else [self.see(part)] * IMAGE_TOKENS
        return tokens

    def logits(self, context, ids):
        rng = random.Random(f"{context}{ids[-256:]}")
        return [rng.uniform(1, 6) for _ in WORDS]

    def choose(self, logits, ids, sampling, rng):
        logits = list(logits)
        for token, count in Counter(ids[-(sampling.penalty_window or 64) :]).items():
            logits[token] /= sampling.repetition_penalty
            logits[token] -= count * sampling.frequency_penalty + sampling.presence_penalty
        for token, bias in sampling.logit_bias.items():
            logits[token % len(WORDS)] += bias
        if sampling.temperature == 0:
            return logits.index(max(logits))
        weights = [math.exp((logit - max(logits)) / sampling.temperature) for logit in logits]
        ranked = sorted(weights, reverse=True)[: sampling.top_k or None]
        mass = zip(ranked, accumulate(ranked), strict=True)
        least = next((w for w, total in mass if total >= sampling.top_p * sum(ranked)), ranked[-1])
        weights = [weight * (weight >= max(least, sampling.min_p)) for weight in weights]
        return rng.choices(range(len(WORDS)), weights)[0]

    def sampling(self, request):
        usual = Sampling().model_dump() | DEFAULTS.get(self.way, {})
        values = {name: usual[name] if v is None else v for name, v in request.overrides.items()}
        try:
            return request.sampling.replace(**values)
        except ValidationError:
            raise fail("refused", "an invalid value") from None

    def recite(self, script, request):
        limit = request.sampling.max_tokens
        ids = json.loads((checkpoint(self.card) / SCRIPT_IDS).read_text())[:limit]
        text = whole = script.text(limit)
        for stop in request.sampling.stop:
            text = text[: whole.find(stop) if stop in whole else None]
        return Generation(
            text=text,
            finish_reason="length" if text == whole and limit <= len(script.pieces) else "stop",
            completion_tokens=len(ids),
            token_ids=ids,
            chunks=tuple(text) if request.stream else None,
        )

    def answer(self, request):
        if self.card and self.card.script:
            return self.recite(self.card.script, request)
        sampling, tokens = self.sampling(request), self.read(request)
        hits = self.calls - 1 if "cache" in str(self.way) else None
        context = hashlib.sha256(repr(tokens).encode()).hexdigest()
        rng, ids, steps = random.Random(sampling.seed), [], []
        for _ in range(min(sampling.max_tokens, request.cancel_after or math.inf)):
            logits = self.logits(context, ids)
            ids.append(self.choose(logits, ids, sampling, rng))
            if request.logprobs:
                ranked = [
                    Candidate(text=w, logprob=x - 7.5) for w, x in zip(WORDS, logits, strict=True)
                ]
                top = sorted(ranked, key=lambda candidate: -candidate.logprob)[: request.logprobs]
                steps.append(Step(chosen=ranked[ids[-1]], top=top))
        text = whole = "".join(WORDS[token] for token in ids)
        for stop in sampling.stop:
            text = text.partition(stop)[0]
        return Generation(
            text=text,
            finish_reason="length" if text == whole else "stop",
            prompt_tokens=len(tokens),
            completion_tokens=len(ids),
            cached_tokens=hits,
            cached_images=hits,
            chunks=tuple(text) if request.stream else None,
            steps=steps or None,
        )

    def generate(self, request, probe):
        self.calls += 1
        try:
            return self.answer(request)
        finally:
            self.previous = request


def slow(driver):
    """Make the driver's engine count as one whose requests are costly."""
    share = driver.keep_first_answer
    driver.keep_first_answer = lambda exchange: share(exchange.replace(seconds=60))
    return driver


def subject_of(engine, *, thorough=True):
    setup = Setup(engine="toy", card=Card(name="toy", served="toy"))
    reference = Driver(setup.replace(engine="healthy toy", role="reference"), starter=Toy)
    subject = Subject(slow(Driver(setup, starter=engine)), reference, thorough=thorough)
    if not thorough:
        subject.driver.first_answer(
            prompt(code_image(subject, "A"), setup.card.prompt, max_tokens=24)
        )
    return subject


def checks_of(engine, scenario, *, only=None, thorough=True):
    subject = subject_of(engine, thorough=thorough)
    [found] = find_scenarios([scenario])
    planned = [one for one in found.checks(subject) if only in (None, one[0])]
    return [make_check(subject, scenario, one) for one in planned]


def check_of(engine, check_id, *, thorough=True):
    scenario, name = check_id.split("/")
    [check] = checks_of(engine, scenario, only=name, thorough=thorough)
    return check
