"""Measuring whether a server's answers vary by themselves, as a batching server's do."""

import itertools
import time
from weakref import WeakKeyDictionary, WeakSet

from harness.checks.common.requests import image_request, in_depth
from harness.checks.scenario import Subject
from harness.core.generation import Exchange
from harness.core.request import Request
from harness.engines.driver import Driver
from harness.judge.precision import rounding_shift

# A server that varies in one answer of twenty gives this many equal ones once in 3,600 times.
STEADY_ANSWERS, STEADY_SECONDS = 160, 20.0
_SURVEY_ANSWERS, _SURVEY_SECONDS = 24, 3.0
_EXACT_ANSWERS = 6  # with equal log-probabilities, from a process that takes no one else's requests
_RUN_UP = 3  # the requests before an answer that count as its conditions
_varies: WeakKeyDictionary[Driver, bool] = WeakKeyDictionary()
_erratic: WeakSet[Driver] = WeakSet()


def is_server(subject: Subject) -> bool:
    info = subject.driver.info
    return info.wire is not None or not info.restartable


def known_to_vary(subject: Subject) -> bool:
    """A fast server gets a short survey the first time that this is asked."""
    if subject.driver not in _varies:
        _varies[subject.driver] = (
            is_server(subject)
            and in_depth(subject)
            and _survey(subject, image_request(subject, "A"), 1, _SURVEY_ANSWERS, _SURVEY_SECONDS)
        )
    return _varies[subject.driver]


def varies_on(subject: Subject, request: Request, together: int) -> bool:
    """A long survey, before a server is failed for one answer. Ties depend on the request."""
    if not is_server(subject) or _varies.get(subject.driver):
        return is_server(subject)
    found = _survey(subject, request, together, STEADY_ANSWERS, STEADY_SECONDS)
    if found and together == 1:
        _varies[subject.driver] = True
    return found


def is_erratic(subject: Subject) -> bool:
    """Whether a survey saw equal requests' probabilities differ by more than rounding explains."""
    return subject.driver in _erratic


def _survey(subject: Subject, request: Request, together: int, count: int, seconds: float) -> bool:
    answers: list[Exchange] = []
    request = request.replace(logprobs=1) if subject.offers("logprobs") else request
    with subject.driver.history() as history:
        # What differs only in a process's first calls is state, and not variation.
        for _ in range(2):
            history.ask(request, "warming up")
        deadline = time.monotonic() + seconds
        while len(answers) < count and time.monotonic() < deadline and history.can_take(request):
            answers += history.send([request] * together, ["measuring variation"] * together)
            if any(answer.failure for answer in answers):
                return False
            if other := next((one for one in answers if one.said != answers[0].said), None):
                rounding = rounding_shift(subject.driver.info.precision)
                if _largest_shift(answers[0], other) > rounding:
                    _erratic.add(subject.driver)
                return not is_erratic(subject)
            if together == 1 and subject.driver.info.restartable and _are_exact(answers):
                break
    return False


def _are_exact(answers: list[Exchange]) -> bool:
    """Noise that may turn an answer moves the log-probabilities of those that it does not turn."""
    first, *others = (one.answer.steps for one in answers)
    return bool(first) and len(answers) >= _EXACT_ANSWERS and all(one == first for one in others)


def _largest_shift(one: Exchange, other: Exchange) -> float:
    """In nats, of the best token's log-probability, up to the step where the answers part."""
    shifts = [0.0]
    for ours, theirs in zip(one.answer.steps or (), other.answer.steps or (), strict=False):
        shifts += [
            abs(a.logprob - b.logprob) for a, b in zip(ours.top[:1], theirs.top, strict=False)
        ]
        if ours.chosen.text != theirs.chosen.text:
            break
    return max(shifts)


def steps_to(subject: Subject, exchange: Exchange) -> list[list[Exchange]]:
    """The exchange, with those that were in flight beside it, after the few that came before."""
    earlier = (
        one
        for one in reversed(subject.driver.log)
        if one.process == exchange.process
        and one.sequence <= exchange.sequence
        and subject.driver.key(one.request) == subject.driver.key(exchange.request)
    )
    steps = (list(step)[::-1] for _, step in itertools.groupby(earlier, lambda one: one.sequence))
    return list(itertools.islice(steps, _RUN_UP + 1))[::-1]


def again(subject: Subject, exchange: Exchange, copies: int = 1) -> list[Exchange]:
    """The exchange made again after the same requests, or among its own copies. It comes last."""
    steps = steps_to(subject, exchange) if copies == 1 else [[exchange] * copies]
    with subject.driver.history() as history:
        for step in steps:
            sent = history.send([one.request for one in step], [one.label for one in step])
    repeated = next(one for one in sent if one.request == exchange.request)
    made = [one for one in history.exchanges if one.sequence < repeated.sequence] + sent
    return [*(one for one in made if one is not repeated), repeated.replace(label=exchange.label)]
