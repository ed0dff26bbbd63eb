"""harness run"""

import re
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cli import options
from harness.core.errors import HarnessError, UsageError

DEFAULT_OUT = Path("reports/run")
GIT_BISECT_SKIP = 125


def run(
    engine: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"{options.ENGINE_HELP} [default: mlx]")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"{options.MODEL_HELP} [default: smolvlm-500m]"),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A scenario's name, or all. [default: the first six]"),
    ] = None,
    dataset: options.Dataset = None,
    against: Annotated[
        str | None,
        Option(help="The reference engine, or none. [default: llama-cpp for mlx, else mlx]"),
    ] = None,
    baseline: options.Baseline = None,
    out: options.Out = None,
    check: Annotated[
        list[str] | None, Option(metavar="ID", help="Run only these checks; * matches anything.")
    ] = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    against_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="One of the reference's own settings.")
    ] = None,
    column: options.Columns = None,
    dpi: options.Dpi = None,
    thorough: Annotated[
        bool, Option("--thorough", help="Send a real model as many requests as a twin gets.")
    ] = False,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    config: options.Config = None,
    resume: Annotated[bool, Option("--resume", help="Finish the run that is in --out.")] = False,
    jobs: Annotated[int, Option(min=1, help="Engine processes to keep busy at once.")] = 1,
    shard: Annotated[str, Option(metavar="I/N", help="Run one of N shares of the work.")] = "1/1",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    git_bisect: Annotated[
        bool, Option("--git-bisect", help="Exit with 125 when the run cannot be judged.")
    ] = False,
) -> None:
    """Run scenarios on an engine, write a report, and gate on the result."""
    from harness.api import prepare
    from harness.core.settings import Matrix
    from harness.engines.base import StartError
    from harness.report import write_run
    from harness.report.terminal import Progress, print_run
    from harness.runs.execute import Execution
    from harness.runs.plan import Choices
    from harness.runs.workbench import matches

    flags = Matrix(
        engines=tuple(engine or ()),
        models=tuple(model or ()),
        scenarios=tuple(scenario or ()),
        datasets=(str(dataset),) if dataset else (),
        against=against,
        mmproj=str(mmproj) if mmproj else None,
        options=options.engine_options(engine_option),
        against_options=options.engine_options(against_option, "--against-option"),
        columns=options.pairs("--column", column),
        dpi=dpi,
    )
    if check and not scenario and flags.engines + flags.models:
        # An id starts with its scenario, which need not be among the default ones.
        flags = flags.replace(scenarios=("all",))
    part = _shard(shard)
    choices = Choices(seed=seed, thorough=thorough, checks=tuple(check or ()))
    plan, accepted = prepare(flags, config, baseline, choices=choices, time_limit=time_limit)

    stopped: BaseException | None = None
    with Execution(plan, out or DEFAULT_OUT, shard=part, resume=resume) as execution:
        if execution.set_aside:
            options.note(f"An unfinished run was here; it is kept in {execution.set_aside}.")
        try:
            with Progress(len(execution.work)) as progress:
                execution.run(progress, jobs=jobs, scheduler=scheduler)
        except (KeyboardInterrupt, HarnessError) as error:
            stopped = error
        result = execution.finish(accepted)
        write_run(result, execution.out)
    if (
        git_bisect
        and isinstance(stopped, HarnessError)
        and (stopped.exit_status == 3 or isinstance(stopped, StartError))
    ):
        options.note(str(stopped))
        raise Exit(GIT_BISECT_SKIP)
    if isinstance(stopped, HarnessError):
        raise stopped
    unmatched = [p for p in check or () if not any(matches(c.id, p) for c in result.checks)]
    # An engine that does not start leaves one error in place of a scenario's checks.
    if unmatched and part == (1, 1) and not stopped and not result.counts()["error"]:
        raise UsageError(
            f"No check matches --check {unmatched[0]!r}. Ids look like swap/image-first."
        )
    print_run(result, execution.out)
    if stopped:
        raise stopped
    assert result.verdict
    status = result.verdict.exit_status
    raise Exit(GIT_BISECT_SKIP if git_bisect and status == 3 else status)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard {text!r} is not I/N with I from 1 to N. Write it like 2/4.")
    return int(found[1]), int(found[2])
