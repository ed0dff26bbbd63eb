"""Carries out a plan in a folder, and saves each result as it comes."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol

from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.errors import HarnessError, UsageError
from harness.core.files import write_atomically
from harness.core.generation import Exchange
from harness.engines.driver import Driver
from harness.engines.registry import DEFAULT_ENGINE
from harness.jobs.run import store
from harness.jobs.run.baselines import Baseline, judge
from harness.jobs.run.executors import Work, run_here, run_on_cluster
from harness.jobs.run.plan import Plan
from harness.results.folders import JOURNAL_FILE
from harness.results.run import RUN_FILE, Result, Run, Tested, Verdict

# run.json is rewritten during a run only so often that it takes this share of the time.
SNAPSHOT_SHARE = 0.01
UNFINISHED = Verdict(
    outcome="not judged",
    headline="The run has not finished. If it stopped, repeat it; 'harness run' takes --resume.",
)


class Listener(Protocol):
    """Is told of a run's progress, from any thread."""

    def exchange(self, exchange: Exchange) -> None: ...
    def check(self, check: Check) -> None: ...
    def unit_done(self) -> None: ...


def begin(plan: Plan, out: Path, shard: tuple[int, int] = (1, 1), resume: bool = False) -> Run:
    """The record to fill: with `resume` the one in `out`, and else a new one."""
    tested = (Tested(setup=t.setup, reference=t.reference) for t in plan.targets())
    run = store.new_run(tested).replace(
        seed=plan.choices.seed,
        plan=plan.digest(),
        sources=plan.sources(out),
        units=len(plan.units),
        settings=plan.settings_digest(out),
        narrowed=plan.choices.narrowed,
        whole=plan.choices.whole,
        ad_hoc=plan.choices.ad_hoc,
        without_twin=plan.without_twin(),
        base=plan.base,
        shards=(shard[0],),
        shard_count=shard[1],
        thresholds=plan.choices.settings.thresholds,
    )
    if resume and (out / RUN_FILE).exists():
        saved = store.without_errors(_resumable(store.load_run(out), run))
        # Repeating a finished run's verdict would vouch for an engine that was asked nothing.
        if not saved.complete or all(_is_pinned(tested.setup) for tested in saved.tested):
            return saved
    store.clear(out)
    return run


def finish(
    plan: Plan,
    run: Run,
    out: Path,
    baseline: Baseline | None,
    *,
    began: float | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    fail_fast: bool = False,
    progress: Callable[[int], AbstractContextManager[Listener | None]] = lambda _: nullcontext(),
) -> tuple[Run, BaseException | None]:
    """Run the units that `run` lacks. Returns the gated record, and what stopped it, if any.

    `began` is when the command did, by `time.monotonic`.
    """
    work: Work = [(n, plan.units[n]) for n in run.own_units() if n not in run.done]
    results: list[Result] = []
    start, stopped, is_over = began or time.monotonic(), None, threading.Event()
    selected = {number for number, unit in work if unit.may_have_checks}

    def so_far() -> Run:
        seconds = round(run.seconds + time.monotonic() - start, 2)
        return store.with_results(run, results).replace(seconds=seconds)

    def snapshot() -> float:
        """Write run.json, which cannot pass yet, and return the time for the next one."""
        now = time.monotonic()
        write_atomically(out / RUN_FILE, so_far().replace(verdict=UNFINISHED).model_dump_json())
        return now + (time.monotonic() - now) / SNAPSHOT_SHARE

    snapshot()
    try:
        with progress(len(selected)) as listener:

            def heard(exchange: Exchange) -> None:
                if is_over.is_set():
                    raise SystemExit  # ends a thread whose unit is no longer wanted
                if listener:
                    listener.exchange(exchange)

            new_runner = partial(plan.runner, heard)
            coming = (
                run_on_cluster(work, scheduler) if scheduler else run_here(work, jobs, new_runner)
            )
            due = 0.0
            with closing(coming):
                for result in coming:
                    results.append(store.append_result(result, out))
                    due = snapshot() if time.monotonic() >= due else due
                    if listener:
                        for check in result.checks:
                            listener.check(check)
                        if result.unit in selected:
                            listener.unit_done()
                    may_block = fail_fast and any(c.status == "fail" for c in result.checks)
                    if may_block and judge(so_far(), baseline).blocked():
                        break
    except (KeyboardInterrupt, HarnessError) as error:
        stopped = error
    is_over.set()
    cases = (unit.case for unit in plan.units if unit.case)
    originals = {image.digest: image for case in cases for image in case.request("", 1).images}
    saved = store.save_run(judge(so_far(), baseline), out, originals)
    if saved.complete:
        (out / JOURNAL_FILE).unlink(missing_ok=True)
    return saved, stopped


def _is_pinned(setup: Setup) -> bool:
    """Whether a change to the engine would show in the versions or the files that a run records."""
    return not setup.is_server and bool(setup.version or setup.name == DEFAULT_ENGINE)


def _resumable(saved: Run, wanted: Run) -> Run:
    def refuse(what: str) -> UsageError:
        return UsageError(
            f"The run cannot be resumed: {what} since it began. Run again without --resume."
        )

    if any(getattr(saved, n) != getattr(wanted, n) for n in ("plan", "shards", "shard_count")):
        raise refuse("the engines, models, scenarios, cases or shard have changed")
    if (saved.sources, saved.base) != (wanted.sources, wanted.base):
        raise refuse("a card, or the files of a model or an engine, have changed")
    if saved.thresholds != wanted.thresholds or saved.settings not in ("", wanted.settings):
        raise refuse("the thresholds, known failures, skips or reproductions have changed")
    if saved.machine.get("vlm-harness") != wanted.machine["vlm-harness"]:
        raise refuse("vlm-harness has changed")
    for tested in saved.tested:
        for setup, info in ((tested.setup, tested.info), (tested.reference, tested.reference_info)):
            if setup and info:
                with Driver(setup) as driver:
                    if moved := info.moved_to(driver.info):
                        raise refuse(moved)
    return saved
