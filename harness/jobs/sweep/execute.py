"""Running a grid of settings over cases, on one engine or several."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness.checks.common.soundness import sound
from harness.checks.decoding.case_requests import transcription
from harness.checks.decoding.penalties import NEUTRAL
from harness.core.case import Case
from harness.core.engine import StartError
from harness.core.generation import Exchange, Failure
from harness.core.plain import DEFAULT_PENALTY_WINDOW
from harness.core.request import Request, prompt
from harness.core.text import first_line
from harness.engines.driver import Driver
from harness.jobs.sweep.effect import Study, find_effect
from harness.jobs.sweep.parameters import Grid, Values, apply
from harness.jobs.sweep.verdicts import judge_output, recommend, summarise
from harness.judge.evidence import context_of
from harness.judge.scores import closest
from harness.results.sweep import (
    Effect,
    EngineSweep,
    Output,
    Recommendation,
    Setting,
    Sweep,
    SweptCase,
    shown,
)

# Readings of "history" to agree on, best first: both halves of it, then either.
_WINDOWS, _PROMPTS = (DEFAULT_PENALTY_WINDOW, 0), (False, True)
_MEANINGS: tuple[Values, ...] = (
    *(Values(penalty_window=w, penalize_prompt=p) for w in _WINDOWS for p in _PROMPTS),
    *(Values(penalty_window=w) for w in _WINDOWS),
    *(Values(penalize_prompt=p) for p in _PROMPTS),
)


@dataclass(frozen=True)
class SweepPlan:
    grid: Grid
    cases: Sequence[Case]
    seeds: Sequence[int] = (0, 1, 2)  # a greedy setting uses only the first
    max_tokens: int | None = None  # in place of each case's own


def run_sweep(
    drivers: Sequence[Driver], plan: SweepPlan, progress: Callable[[str], None] = lambda _: None
) -> Sweep:
    """Engines run one at a time. One that cannot start is recorded, unless none can."""
    meaning, notes = _common_meaning(drivers, plan.grid)
    engines, failures = [], []
    for driver in drivers:
        try:
            with driver:
                swept = _Runner(driver, plan, plan.grid.fixed | meaning, progress).run()
            engines.append(swept.replace(notes=(*plan.grid.notes, *notes, *swept.notes)))
        except StartError as error:
            failures.append(error)
            none = Recommendation(values=None, reason=_reason(str(error)))
            engines.append(EngineSweep(engine=driver.setup.engine, recommendation=none))
    if len(failures) == len(drivers):
        raise failures[0]
    return Sweep(
        model=drivers[0].setup.card.name,
        axes=plan.grid.axes,
        cases=tuple(SweptCase(name=case.name, reference=case.reference) for case in plan.cases),
        engines=tuple(engines),
    )


class _Runner:
    def __init__(
        self, driver: Driver, plan: SweepPlan, fixed: Values, progress: Callable[[str], None]
    ) -> None:
        self.driver, self.plan, self.fixed, self.progress = driver, plan, fixed, progress
        self.points = plan.grid.settings()
        self.notes: dict[str, None] = {}
        self.lost = ""  # why the engine stopped answering

    def run(self) -> EngineSweep:
        outputs: list[list[Output]] = [[] for _ in self.points]
        for case in self.plan.cases:
            control = None
            for point, exchange in self._answers(case):
                output = self._output(case, exchange, control if point else None)
                outputs[point].append(output)
                control = control or output
        settings = [
            summarise(values, found, control=point == 0)
            for point, (values, found) in enumerate(zip(self.points, outputs, strict=True))
        ]
        effects = []
        for axis in self.plan.grid.axes:
            with self._unless_lost():
                effects.append(self._effect(axis.name, settings))
        recommendation = recommend(settings, self.plan.grid.severity)
        if self.lost:
            recommendation = Recommendation(values=None, reason=self.lost)
        if self.driver.setup.card.twin:
            self.notes["A twin's text is noise, so only the parameters' effects mean much."] = None
        return EngineSweep(
            engine=self.driver.setup.engine,
            info=self.driver.known_info,
            settings=tuple(settings),
            recommendation=recommendation,
            effects=tuple(effect for effect in effects if effect),
            notes=tuple(self.notes),
            stopped=bool(self.lost),
        )

    @contextmanager
    def _unless_lost(self) -> Iterator[None]:
        """Once there are answers, they are kept whatever becomes of the engine."""
        try:
            yield
        except StartError as error:
            if not any(exchange.generation for exchange in self.driver.log):
                raise
            self.lost = self.lost or _reason(str(error))

    def _request(self, case: Case, values: Values) -> Request:
        request = transcription(self.driver.setup.card, case)
        limit = self.plan.max_tokens or request.sampling.max_tokens
        return apply(request.replace(stream=False), self.fixed | values | {"max_tokens": limit})

    def _answers(self, case: Case) -> list[tuple[int, Exchange]]:
        """By point of the grid, then by seed. Requests that differ only in sampling go together."""
        batches: dict[tuple[int | None, int | None], list[tuple[int, Request]]] = {}
        for point, values in enumerate(self.points):
            request = self._request(case, values)
            seeds = self.plan.seeds if request.sampling.temperature else self.plan.seeds[:1]
            batch = batches.setdefault((request.longest_edge, request.prefill_step), [])
            batch += [(point, request.sampled(seed=seed)) for seed in seeds]
        answers: list[tuple[int, Exchange]] = []
        for batch in batches.values():
            points, requests = zip(*batch, strict=True)
            self.progress(f"{self.driver.setup.engine}: {case.name}, {len(requests)} requests")
            answers += zip(points, self._send(requests), strict=True)
        return sorted(answers, key=lambda answer: answer[0])

    def _send(self, requests: Sequence[Request]) -> list[Exchange]:
        driver, got = self.driver, list[Exchange]()
        with self._unless_lost():
            if "sweep" in driver.info.features:
                return driver.shared(requests[0]).sweep(requests)
            # One by one, so that a request that kills the process does not take the others with it.
            for request in requests:
                got.append(driver.ask(request))
        lost = Failure(kind="unreachable", message=self.lost)
        return [*got, *(Exchange(request=one, failure=lost) for one in requests[len(got) :])]

    def _output(self, case: Case, exchange: Exchange, control: Output | None) -> Output:
        seed = exchange.request.sampling.seed
        if exchange.failure:
            reason = f"{exchange.failure.kind.capitalize()}: {_reason(exchange.failure.message)}"
            self.notes[reason] = None
            return Output(case=case.name, seed=seed, verdict="unanswered", reason=reason)
        answer = exchange.answer
        self.notes |= dict.fromkeys(answer.notes)
        text = self.driver.setup.card.stripped(answer.text)
        reference = closest(text, case.accepted)
        context = context_of(exchange.engine, self.driver.setup.card, reference)
        soundness = sound(exchange, own_limit=True, expected=reference).test(context)
        output = judge_output(case.name, text, answer.finish_reason, reference, control, soundness)
        return output.replace(seed=seed, completion_tokens=answer.completion_tokens)

    def _effect(self, name: str, settings: Sequence[Setting]) -> Effect | None:
        """Studied along one axis from the control, on a case that loops if there is one."""
        control = settings[0]
        answered = [output for output in control.outputs if output.score]
        if not answered:
            return None
        chosen = max(answered, key=lambda output: (output.verdict == "loops", len(output.text)))
        case = next(case for case in self.plan.cases if case.name == chosen.case)
        outputs = [
            (setting.values[name], next(o for o in setting.outputs if o.case == case.name))
            for setting in settings
            if setting.values | {name: control.values[name]} == control.values
        ]
        self.progress(f"{self.driver.setup.engine}: whether {name} is applied, on {case.name}")
        return find_effect(Study(self.driver, name, self._request(case, control.values), outputs))


def _common_meaning(drivers: Sequence[Driver], grid: Grid) -> tuple[Values, list[str]]:
    """The window and prompt rule that make a penalty mean the same on all these engines."""
    given = {axis.name for axis in grid.axes} | grid.fixed.keys()
    open_names = {"penalty_window", "penalize_prompt"} - given
    if len(drivers) < 2 or not given & NEUTRAL.keys() or not open_names:
        return {}, []
    penalties: Values = {name: NEUTRAL[name] + 0.5 for name in given & NEUTRAL.keys()}
    trial = apply(prompt("Hi", max_tokens=1), grid.fixed | penalties)
    meanings = [meaning for meaning in _MEANINGS if meaning.keys() <= open_names]
    for driver in drivers:
        try:
            with driver:
                meanings = [m for m in meanings if driver.ask(apply(trial, m)).generation]
        except StartError:
            continue  # the sweep itself reports it
    meaning = meanings[0] if meanings else {}
    agreed = " and ".join(f"{name}={shown(value)}" for name, value in meaning.items())
    notes = [f"Every engine is given {agreed}."] if meaning else []
    if left := sorted(open_names - meaning.keys()):
        notes.append(
            f"These engines cannot all be given one {' or '.join(left)}, so each keeps its own, "
            "and equal penalties may differ in effect."
        )
    return meaning, notes


def _reason(message: str) -> str:
    return first_line(message).rstrip(".") + "."
