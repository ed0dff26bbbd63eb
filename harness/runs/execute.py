"""Carries out a plan, saving each result as it comes."""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol, Self

from harness.core.check import Check
from harness.core.errors import UsageError
from harness.core.files import own_folder, write_atomically
from harness.core.generation import Exchange
from harness.engines.driver import Driver
from harness.runs import store
from harness.runs.baselines import Baseline, judge
from harness.runs.executors import Work, run_here, run_on_cluster
from harness.runs.plan import Plan
from harness.runs.record import RUN_FILE, Run, Tested, Verdict
from harness.runs.workbench import Result

# run.json is rewritten during a run only so often that it takes this share of the time.
SNAPSHOT_SHARE = 0.01
UNFINISHED = "The run has not finished; if it was stopped, finish it with --resume."


class Watcher(Protocol):
    """Hears of a run's progress, from any thread."""

    def exchange(self, exchange: Exchange) -> None: ...
    def check(self, check: Check) -> None: ...
    def unit_done(self) -> None: ...


class Execution:
    """One run in one folder. Enter it, `run` it, and `finish` it however that ended."""

    def __init__(
        self, plan: Plan, out: Path, *, shard: tuple[int, int] = (1, 1), resume: bool = False
    ) -> None:
        self.out = out
        self.set_aside: Path | None = None
        self._plan = plan
        self._resume = resume
        self._results: list[Result] = []
        self._began = time.monotonic()
        targets = plan.targets()
        self._run = store.new_run(
            Tested(setup=t.setup, reference=t.reference) for t in targets
        ).replace(
            seed=plan.choices.seed,
            plan=plan.digest(),
            sources=plan.sources(out),
            units=len(plan.units),
            narrowed=plan.choices.narrowed,
            shards=(shard[0],),
            shard_count=shard[1],
            thresholds=plan.choices.settings.thresholds,
        )

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.enter_context(own_folder(self.out))
            if self._resume and (self.out / RUN_FILE).exists():
                self._run = _resumable(store.load_run(self.out), self._run)
            else:
                self.set_aside = store.set_aside(self.out)
                store.clear(self.out)
            self._snapshot()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def work(self) -> Work:
        [shard], count = self._run.shards, self._run.shard_count
        return [
            (number, unit)
            for number, unit in enumerate(self._plan.units)
            if number % count + 1 == shard and number not in self._run.done
        ]

    def run(
        self, watcher: Watcher | None = None, *, jobs: int = 1, scheduler: str | None = None
    ) -> None:
        if scheduler:
            results = run_on_cluster(self.work, scheduler)
        else:
            results = run_here(self.work, jobs, watcher.exchange if watcher else lambda _: None)
        due = 0.0
        with closing(results):
            for result in results:
                self._results.append(store.append_result(result, self.out))
                if time.monotonic() >= due:
                    began = time.monotonic()
                    self._snapshot()
                    due = began + (time.monotonic() - began) / SNAPSHOT_SHARE
                if watcher:
                    for check in result.checks:
                        watcher.check(check)
                    watcher.unit_done()

    def finish(self, baseline: Baseline | None = None) -> Run:
        cases = (unit.case for unit in self._plan.units if unit.case)
        originals = {i.digest: i for case in cases for i in case.request("", 1).images}
        run = store.save_run(judge(self._so_far(), baseline), self.out, originals)
        if run.complete:
            (self.out / store.JOURNAL_FILE).unlink(missing_ok=True)
        return run

    def _so_far(self) -> Run:
        run = store.with_results(self._run, self._results)
        return run.replace(seconds=round(run.seconds + time.monotonic() - self._began, 2))

    def _snapshot(self) -> None:
        # Whatever the checks say so far, only `finish` may declare a pass.
        verdict = Verdict(outcome="not judged", headline=UNFINISHED)
        write_atomically(
            self.out / RUN_FILE, self._so_far().replace(verdict=verdict).model_dump_json()
        )


def _resumable(saved: Run, wanted: Run) -> Run:
    def refuse(what: str) -> UsageError:
        return UsageError(
            f"The run cannot be resumed: {what} since it began. Run again without --resume."
        )

    if (saved.plan, saved.shards, saved.shard_count) != (
        wanted.plan,
        wanted.shards,
        wanted.shard_count,
    ):
        raise refuse("the engines, models, scenarios, cases or shard have changed")
    if saved.sources != wanted.sources:
        raise refuse("a card, or the files of a model or an engine, have changed")
    if saved.machine.get("vlm-harness") != wanted.machine["vlm-harness"]:
        raise refuse("vlm-harness has changed")
    for tested in saved.tested:
        for setup, info in ((tested.setup, tested.info), (tested.reference, tested.reference_info)):
            if setup and info:
                with Driver(setup) as driver:
                    now = driver.info
                if moved := info.moved_to(now):
                    raise refuse(moved)
    return saved
