"""What an engine put out for a request, in a form that is small enough to keep for every one."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from harness.checks.common.comparing import with_logprobs
from harness.checks.common.requests import code_image, fitted
from harness.checks.crosscheck import shapes
from harness.checks.decoding.case_requests import takes_edge
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged
from harness.checks.stages.comparison import PREFILL_STEP
from harness.core.generation import Exchange, Observable, Probe
from harness.core.record import Record, digest
from harness.core.request import Request, assistant, user
from harness.judge.claims.contract import Answers

_SKETCH_WIDTH = 32
_TILED_EDGE = 1024  # for a model that scales every image to one edge, and cuts tiles of 512


class Sketch(Record):
    """A random projection of an array. Two lie about as far apart as their arrays do."""

    size: int
    values: tuple[float, ...]

    @classmethod
    def of(cls, array: ArrayLike | None) -> "Sketch | None":
        if array is None:
            return None
        # A masked token's logit is minus infinity, or something near it.
        flat = np.nan_to_num(np.asarray(array, np.float32).ravel(), nan=1e3).clip(-1e3, 1e3)
        signed = flat * (np.random.default_rng(0).integers(0, 2, flat.size, np.int8) * 2 - 1)
        rows = np.pad(signed, (0, -flat.size % _SKETCH_WIDTH)).reshape(-1, _SKETCH_WIDTH)
        return cls(size=flat.size, values=rows.sum(axis=0, dtype=float).tolist())

    def error(self, other: "Sketch") -> float:
        distance = np.linalg.norm(np.subtract(self.values, other.values))
        return float(distance / (np.linalg.norm(other.values) or 1)) + (self.size != other.size)


Output = dict[str, Sketch | str | int | None]  # in the order in which an engine computes them


def output_of(exchange: Exchange) -> Output:
    if exchange.failure:
        return {"outcome": exchange.failure.kind}
    answer, trace = exchange.answer, exchange.answer.trace
    steps = [[one.logprob for one in (step.chosen, *step.top)] for step in answer.steps or ()]
    return {
        "outcome": "answered",
        "prompt length": answer.prompt_tokens,
        "prompt tokens": trace.prompt_ids and digest(trace.prompt_ids),
        "pixels": Sketch.of(trace.pixels),
        "vision features": Sketch.of(trace.features),
        "first logits": Sketch.of(None if trace.logits is None else trace.logits[:1]),
        "first log-probabilities": Sketch.of(steps[0] if steps else None),
        "text": digest((exchange.said, answer.token_ids)),
        "logits": Sketch.of(trace.logits),
        "log-probabilities": Sketch.of([one for step in steps for one in step] or None),
        "finish reason": answer.finish_reason,
        "count of generated tokens": answer.completion_tokens,
    }


def first_difference(now: Output, before: Output, noise: float) -> str | None:
    """`noise` is the relative error that rounding explains."""
    for name, value in now.items():
        old = before.get(name)
        if isinstance(value, Sketch) and isinstance(old, Sketch):
            if value.error(old) > noise:
                return name
        elif value != old:
            return name
    return None


def key_of(exchange: Exchange) -> str:
    return digest((exchange.request.fingerprint(), exchange.observe, exchange.force))


def _plan(subject: Subject) -> Iterator[Planned]:
    def answers(name: str, request: Request) -> Finding:
        info, request = subject.driver.info, fitted(subject, request)
        shown = tuple(one for one in get_args(Observable) if one in info.shows)
        request = request if "logits" in shown else with_logprobs(subject, request)
        if name == "long-prompt" and subject.offers("prefill_step"):
            request = request.replace(prefill_step=PREFILL_STEP)
        exchange = subject.driver.ask(request, f"the {name} request", Probe(observe=shown))
        return judged(subject, "It is answered", Answers(exchange, may_refuse=True))

    requests = shapes(subject)
    small, large = code_image(subject, "C"), code_image(replace(subject, image_scale=2), "E")
    edge = _TILED_EDGE if subject.sees and takes_edge(subject.card, _TILED_EDGE) else None
    alone = {"one-image": (small, None), "large-image": (large, edge)}
    for name, (image, size) in alone.items():
        messages = [user(image, subject.card.prompt)]
        yield (
            name,
            partial(
                answers, name, requests["text-only"].replace(messages=messages, longest_edge=size)
            ),
        )
    turns = [user(small), assistant("Yes?"), user(subject.card.prompt)]
    requests["image-alone"] = requests["text-only"].replace(messages=turns)
    for name, request in requests.items():
        yield name, partial(answers, name, request)


# It shows all that the engine can show of a few requests, for the comparison with the base.
SCENARIO = Scenario("outputs", _plan, about_images=("*image*",))
