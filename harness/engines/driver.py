"""Sends requests to an engine and records each one, with no retry, reset or cache of its own."""

import itertools
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path

from harness.checkpoints.twins.generic import TwinError
from harness.checkpoints.weights import sees
from harness.core.engine import EngineInfo, Feature, Setup, StartError, StartRefusedError, find_mode
from harness.core.errors import UnavailableError, UsageError
from harness.core.generation import Exchange, Failure, Probe
from harness.core.request import Request
from harness.engines.base import AnswerOrFailure, Engine, Unstarted
from harness.engines.process import lines_folder
from harness.engines.registry import start_engine
from harness.engines.silence import Silence

_NO_PROBE = Probe()
_process_numbers = itertools.count(1)


class History(AbstractContextManager["History"]):
    """The requests of one fresh process, in order. It starts with the first of them."""

    def __init__(self, driver: "Driver") -> None:
        self.exchanges: list[Exchange] = []
        self._driver = driver
        self._engine: Engine | None = None
        self._started_for: object = None
        self._number = next(_process_numbers)

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, request: Request, label: str = "", probe: Probe = _NO_PROBE) -> Exchange:
        """A failure comes back in the exchange. A failed start or a lost server raises."""
        [exchange] = self._send([request], [label], lambda e: [e.attempt(request, probe)], probe)
        if len(self.exchanges) == 1 and probe == _NO_PROBE:
            self._driver.keep_first_answer(exchange)
        return exchange

    def overlap(self, requests: Sequence[Request], labels: Sequence[str]) -> list[Exchange]:
        return self._send(requests, labels, lambda e: e.overlap(requests), overlapped=True)

    def send(
        self, requests: Sequence[Request], labels: Sequence[str], probe: Probe = _NO_PROBE
    ) -> list[Exchange]:
        """One request, or several at once."""
        if len(requests) > 1:
            return self.overlap(requests, labels)
        return [self.ask(requests[0], labels[0], probe)]

    def sweep(self, requests: Sequence[Request]) -> list[Exchange]:
        """Requests that differ only in sampling. The engine may share work, so gates avoid it."""
        return self._send(requests, [""] * len(requests), lambda e: e.sweep(requests))

    @property
    def has_started(self) -> bool:
        return self._engine is not None and self._engine.failure is None

    def can_take(self, request: Request) -> bool:
        """Whether the process still runs, and was started for this request's model and mode."""
        engine = self._engine
        return engine is None or (engine.alive() and self._started_for == self._driver.key(request))

    def close(self) -> None:
        if self._engine:
            self._engine.close()

    def _send(
        self,
        requests: Sequence[Request],
        labels: Sequence[str],
        call: Callable[[Engine], Sequence[AnswerOrFailure]],
        probe: Probe = _NO_PROBE,
        *,
        overlapped: bool = False,
    ) -> list[Exchange]:
        driver = self._driver
        driver.silence.raise_if_given_up()
        if self._engine is None:
            self._started_for = driver.key(requests[0])
            self._engine = driver.start_for(requests[0])
            if folder := self._engine.lines_folder:
                driver.line_folders[self._number] = folder
        engine = self._engine
        if any(driver.key(request) != self._started_for for request in requests):
            raise ValueError("The image size, mode and script are fixed when a process starts")
        began = time.perf_counter()
        unsent = engine.failure or _unsupported(engine.info, requests, overlapped)
        if not (unsent or driver.sees) and any(r.images and not r.script for r in requests):
            unsent = Failure(kind="unsupported", message="The model takes no image")
        outcomes = [unsent] * len(requests) if unsent else call(engine)
        seconds = (time.perf_counter() - began) / len(requests)
        if not unsent:
            driver.silence.note(engine, outcomes, seconds * len(requests))
        exchanges = [
            Exchange(
                request=request,
                generation=None if isinstance(outcome, Failure) else outcome,
                failure=self._marked(outcome, request) if isinstance(outcome, Failure) else None,
                label=label,
                engine=self._driver.setup.engine,
                process=self._number if engine.info.restartable else 0,
                overlapped=overlapped,
                seconds=round(seconds, 4),
                memory=engine.memory(),
                observe=probe.observe,
                force=probe.force,
                sequence=len(self._driver.log),
            )
            for request, label, outcome in zip(requests, labels, outcomes, strict=True)
        ]
        for exchange in exchanges:
            self.exchanges.append(exchange.without_trace())
            self._driver.record(exchange)
        return exchanges

    def _marked(self, failure: Failure, request: Request) -> Failure:
        if self._driver.lacks_mode(request, failure.message):
            failure = failure.replace(kind="unsupported")
        return failure if self._engine and self._engine.alive() else failure.replace(fatal=True)


class Driver(AbstractContextManager["Driver"]):
    """One engine and model, and the processes started for them. Use it from one thread."""

    def __init__(
        self,
        setup: Setup,
        *,
        starter: Callable[[Setup], Engine] | None = None,
        on_exchange: Callable[[Exchange], None] = lambda _: None,
        lines_in: Path | None = None,
    ) -> None:
        """With `lines_in`, each start gets a folder there for the lines that its processes ran."""
        self.setup = setup
        self.seconds = 0.0  # spent waiting for starts and answers
        self.known_info: EngineInfo | None = None
        self.log: list[Exchange] = []  # all that was sent, in order
        self.consulted: list[Exchange] = []  # the same, and each reuse of a fresh answer
        self.line_folders: dict[int, Path] = {}  # by the number of a history's process
        self.starts: list[Path] = []  # the same folders in order, with those of failed starts
        self.silence = Silence(setup)
        self._lines_in = lines_in
        self._starter = starter or partial(start_engine, recipes={})
        self._on_exchange = on_exchange
        self._first_answers: dict[str, Exchange] = {}
        self._failed_starts: dict[str, StartError] = {}
        self._unused: Engine | None = None  # started for its info, and asked nothing yet
        self._shared: History | None = None

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def info(self) -> EngineInfo:
        if self.known_info is None:
            self._unused = self._start(self.setup)
            self.known_info = self._unused.info
        return self.known_info

    @cached_property
    def sees(self) -> bool:
        """Whether the model takes images."""
        return sees(self.setup.card)

    def history(self) -> History:
        return History(self)

    def first_answer(self, request: Request, label: str = "") -> Exchange:
        """What a new process answers. It is asked once, and scenarios share the exchange."""
        known = self._first_answers.get(request.fingerprint())
        if known is None:
            return self.control(request, label)
        self.consulted.append(known)
        return known.replace(label=label)

    def control(self, request: Request, label: str = "", probe: Probe = _NO_PROBE) -> Exchange:
        """What a new process answers this time."""
        with self.history() as history:
            return history.ask(request, label, probe)

    def ask(self, request: Request, label: str = "", probe: Probe = _NO_PROBE) -> Exchange:
        """Ask an independent case of a process that stays loaded, and is replaced if it dies."""
        return self.shared(request).ask(request, label, probe)

    def shared(self, request: Request) -> History:
        """The history behind `ask`, ready for this request."""
        if self._shared is None or not self._shared.can_take(request):
            if self._shared:
                self._shared.close()
            self._shared = self.history()
        return self._shared

    def close(self) -> None:
        """End the processes. The driver starts new ones if it is used again."""
        for running in (self._unused, self._shared):
            if running:
                running.close()
        self._unused = self._shared = None

    def edge(self, request: Request) -> int | None:
        return request.longest_edge or self.setup.card.longest_edge

    def key(self, request: Request) -> object:
        """Equal for requests that one process can take."""
        return self.edge(request), request.mode, request.script

    def start_for(self, request: Request) -> Engine:
        if not (request.mode or request.script):
            engine = self._start(self.setup.for_request(request, {}))
            self.known_info = self.known_info or engine.info
            return engine
        info = self.info
        if request.mode and not find_mode(request.mode, info.modes):
            return Unstarted(info, "unsupported", f"The engine has no mode {request.mode!r}")
        if request.script and not info.restartable:
            return Unstarted(info, "unsupported", "A running server cannot load a scripted twin")
        # The plain way has started, so a start that fails now is this request's outcome.
        try:
            engine = self._start(self.setup.for_request(request, info.modes))
        except (StartError, UsageError) as error:
            if self.setup.is_url and isinstance(error, StartError):
                raise  # nothing was started, so it is the way there that failed
            log = getattr(error, "log", "")
            is_refusal = (
                isinstance(error.__cause__, TwinError)
                or error.exit_status == StartRefusedError.exit_status
            )
            if is_refusal or request.script or self.lacks_mode(request, f"{error}\n{log}"):
                return Unstarted(info, "unsupported", str(error), log)
            return Unstarted(info, "crashed", str(error), log)
        if said := self.lacks_mode(request, engine.log()):
            engine.close()
            return Unstarted(info, "unsupported", said)
        return engine

    def lacks_mode(self, request: Request, output: str) -> str | None:
        """The line in which the engine says that it does not have the request's mode."""
        mode = find_mode(request.mode, self.info.modes) if request.mode else None
        pattern = mode and mode.unsupported_if
        found = re.search(f".*(?:{pattern}).*", output) if pattern else None
        return found[0] if found else None

    def _start(self, setup: Setup) -> Engine:
        if self._unused and setup == self.setup:
            engine, self._unused = self._unused, None
            return engine
        if (key := setup.fingerprint()) in self._failed_starts:
            raise self._failed_starts[key]
        began = time.perf_counter()
        folder = self._lines_in and self._lines_in / str(next(_process_numbers))
        self.starts += [folder] if folder else []
        token = lines_folder.set(folder)
        try:
            engine = self._starter(setup)
            engine.lines_folder = folder
            return engine
        except UnavailableError as error:
            failed = error if isinstance(error, StartError) else StartError(str(error))
            cause = error if isinstance(error, TwinError) else None
            raise self._failed_starts.setdefault(key, failed) from cause
        finally:
            lines_folder.reset(token)
            self.seconds += time.perf_counter() - began

    def keep_first_answer(self, exchange: Exchange) -> None:
        self._first_answers.setdefault(exchange.request.fingerprint(), exchange)

    def record(self, exchange: Exchange) -> None:
        self.seconds += exchange.seconds
        self.log.append(exchange.without_trace())
        self.consulted.append(self.log[-1])
        self._on_exchange(exchange)


def _unsupported(info: EngineInfo, requests: Sequence[Request], overlapped: bool) -> Failure | None:
    requests = [request for request in requests if not info.speaks(request)]
    needs: dict[Feature, tuple[bool, str]] = {
        "stream": (any(r.stream or r.cancel_after for r in requests), "does not stream"),
        "logprobs": (any(r.logprobs for r in requests), "gives no log-probabilities"),
        "prefill_step": (any(r.prefill_step for r in requests), "takes no prefill step"),
        "overlap": (overlapped, "takes one request at a time"),
    }
    for feature, (needed, lack) in needs.items():
        if needed and feature not in info.features:
            return Failure(kind="unsupported", message=f"The engine {lack}")
    return None
