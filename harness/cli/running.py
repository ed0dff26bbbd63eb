"""Running a plan with progress on the terminal, for `run`, `hunt` and `replay`."""

from pathlib import Path
from typing import Any

from harness.cli import BEGAN
from harness.cli.options import note
from harness.core import cache
from harness.core.errors import UsageError
from harness.jobs.run import execute, store
from harness.jobs.run.baselines import Baseline
from harness.jobs.run.plan import Plan
from harness.report import write_run
from harness.report.github import tell_github
from harness.report.outline import Outline
from harness.report.terminal import Progress, print_run
from harness.results.folders import RUN_FILES, own_folder
from harness.results.reproduction import REPRODUCTION_FILE
from harness.results.run import Run


def run_plan(
    plan: Plan,
    out: Path,
    baseline: Baseline | None = None,
    shard: tuple[int, int] = (1, 1),
    resume: bool = False,
    **where: Any,
) -> Run:
    """Write the report however the run ends, and print the verdict unless the input was bad."""
    if (out / REPRODUCTION_FILE).exists():
        raise UsageError(f"--out {out} holds a reproduction. Choose another folder.")
    limit = cache.size_limit()
    with own_folder(out, RUN_FILES):
        if not resume and (aside := store.set_aside(out)):
            note(f"An unfinished run was here; it is kept in {aside}.")
        for reason in plan.base.reasons if plan.base else ():
            note(reason)
        run = execute.begin(plan, out, shard, resume)
        run, stopped = execute.finish(
            plan, run, out, baseline, began=BEGAN, progress=Progress, **where
        )
        write_run(run, out)
    if isinstance(stopped, KeyboardInterrupt):
        print_run(run, out)
    if stopped := stopped or plan.mistake(run):
        raise stopped
    print_run(run, out)
    if run.base:
        tell_github(Outline(run, out))
        cache.trim(limit)
    return run
