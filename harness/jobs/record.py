"""Making a recording: the scenarios run on the reference, and all that they ask is kept."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.checks import NAMES
from harness.checks.common.usage import trusted
from harness.checks.scenario import Subject
from harness.core.engine import Setup
from harness.core.errors import UnavailableError
from harness.core.generation import Exchange, Probe
from harness.core.harmless import options_label
from harness.core.request import Request
from harness.core.text import first_line
from harness.engines.driver import Driver
from harness.engines.recorded import SHOWN, Playback
from harness.jobs.run.plan import Plan
from harness.jobs.run.references import case_key
from harness.jobs.run.runner import Runner
from harness.jobs.run.store import new_run
from harness.jobs.run.units import Target, Unit
from harness.results.recording import KIND, Answer, Recording

# Those that ask the reference about each of their requests.
USUAL = tuple(name for name in NAMES if name in ("ocr", "crosscheck", "sees"))
_CANDIDATES = 10  # a token that is not among them is only known to be less likely than the last


def record(
    plan: Plan, on_exchange: Callable[[Exchange], None], on_unit: Callable[[], None]
) -> Recording:
    """The playback stands on both sides of each check, so it is asked what it will be later."""
    setup = plan.units[0].target.setup.replace(role="reference")
    with Driver(setup, on_exchange=on_exchange) as live:
        cases: dict[str, list[str]] = {}
        for unit in plan.units:
            keys = [case_key(unit.case)] if unit.case else []
            cases.setdefault(unit.scenario.name, []).extend(keys)
        empty = Recording(
            kind=KIND,
            created=new_run(()).created,
            engine="server" if setup.is_server else setup.name,
            options=options_label(setup.options),
            precision=live.info.precision,
            versions=live.info.versions,
            card=setup.card,
            seed=plan.choices.seed,
            cases=cases,
        )
        with _Recorder(live, empty) as recorder:
            for unit in plan.units:
                for variant in _at_each_edge(replace(unit, target=Target(setup, setup))):
                    list(recorder.checks(variant))
                on_unit()
        return empty.replace(answers=recorder.answers)


def _at_each_edge(unit: Unit) -> Iterator[Unit]:
    """A server that someone else started is asked without a case's own image size."""
    yield unit
    if unit.case and unit.case.longest_edge:
        yield replace(unit, case=unit.case.replace(longest_edge=None))


class _Recorder(Runner):
    def __init__(self, live: Driver, empty: Recording) -> None:
        super().__init__()
        self._live, self._empty = live, empty
        self._counts = "prompt_ids" in live.info.shows or trusted(Subject(live))
        self.answers: dict[str, Answer] = {}

    def _driver(self, setup: Setup) -> Driver:
        return Driver(setup, starter=lambda started: Playback(started, self._empty, self._find))

    def _find(self, key: str, request: Request) -> Answer:
        if key not in self.answers:
            self.answers[key] = self._ask(request.replace(stream=False))
        return self.answers[key]

    def _ask(self, request: Request) -> Answer:
        live = self._live
        probe = Probe(observe=tuple(name for name in SHOWN if name in live.info.shows))
        exchange = live.ask(request.replace(logprobs=_CANDIDATES), "", probe)
        if exchange.failure and exchange.failure.kind in ("unsupported", "refused"):
            exchange = live.ask(request.replace(logprobs=0), "", probe)
        if failure := exchange.failure:
            if failure.kind in ("hung", "unreachable"):  # the next try may well get an answer
                raise UnavailableError(
                    f"{exchange.engine} gave no answer: {first_line(failure.message).rstrip('.')}. "
                    "Nothing was written. Try again, if need be with a higher --time-limit."
                )
            return Answer.of(request.messages, failure)
        answer = exchange.answer if self._counts else exchange.answer.replace(prompt_tokens=None)
        return Answer.of(request.messages, answer)
