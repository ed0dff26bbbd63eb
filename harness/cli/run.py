"""harness run"""

import re
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.api import prepare, prepare_against
from harness.cli import options
from harness.cli.running import run_plan
from harness.core.cpus import most_jobs
from harness.core.engine import StartError
from harness.core.errors import HarnessError, UsageError
from harness.core.settings import Matrix, requirement_problem
from harness.jobs.run.units import Choices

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
        Option(help="A reference engine, a recording, or none. [default: llama-cpp or mlx]"),
    ] = None,
    against_model: options.AgainstModel = None,
    base: Annotated[
        str | None,
        Option(
            metavar="REV",
            help="Gate a checkout against this revision, or a release against this older one.",
        ),
    ] = None,
    with_: Annotated[
        list[str] | None,
        Option("--with", metavar="PACKAGE", help="Add this to the engine's environment."),
    ] = None,
    strict_lines: Annotated[
        bool, Option("--strict-lines", help="With --base, block on lines that no judged check ran.")
    ] = False,
    warm_cache: Annotated[
        bool, Option("--warm-cache", help="With --base, also cache what later changes need of it.")
    ] = False,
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
    encoding: options.Encoding = None,
    thorough: options.Thorough = False,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    config: options.Config = None,
    resume: Annotated[bool, Option("--resume", help="Finish the run that is in --out.")] = False,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop once a check blocks.")] = False,
    jobs: Annotated[
        int | None,
        Option(min=1, help="Engine processes to keep busy. [default: 1, or with --base the CPUs]"),
    ] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Run one of N shares of the work.")] = "1/1",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    git_bisect: Annotated[
        bool, Option("--git-bisect", help="Exit with 125 to skip a commit, and 128 on bad usage.")
    ] = False,
) -> None:
    flags = Matrix(
        engines=tuple(engine or ()),
        models=tuple(model or ()),
        scenarios=tuple(scenario or ()),
        datasets=(str(dataset),) if dataset else (),
        against=against,
        against_model=against_model,
        mmproj=str(mmproj) if mmproj else None,
        options=options.engine_options(engine_option),
        against_options=options.engine_options(against_option, "--against-option"),
        columns=options.pairs("--column", column),
        dpi=dpi,
        encoding=encoding,
    )
    if check and not scenario and base is None and flags.engines + flags.models:
        # An id starts with its scenario, which need not be among the default ones.
        flags = flags.replace(scenarios=("all",))
    part = _shard(shard)
    choices = Choices(seed=seed, thorough=thorough, checks=tuple(check or ()))
    for problem in filter(None, map(requirement_problem, with_ or ())):
        raise UsageError(f"--with {problem}.")
    if base is not None and (baseline or scheduler):
        raise UsageError("--base goes with neither --baseline nor --scheduler. Leave one out.")
    if warm_cache and base is None:
        raise UsageError("--warm-cache caches a base's results. Name that with --base HEAD.")
    overrides = {"time_limit": time_limit, "packages": with_, "strict_lines": strict_lines}
    out, accepted = out or DEFAULT_OUT, None
    try:
        if base is None:
            plan, accepted = prepare(flags, config, baseline, choices=choices, **overrides)
        else:
            plan = prepare_against(
                base,
                flags,
                config,
                choices=choices,
                out=out,
                jobs=jobs or most_jobs(),
                warm=warm_cache,
                **overrides,
            )
        where = {"jobs": jobs or plan.jobs(), "scheduler": scheduler, "fail_fast": fail_fast}
        status = run_plan(plan, out, accepted, part, resume, **where).exit_status
    except HarnessError as error:
        if not (git_bisect and (error.exit_status == 3 or isinstance(error, StartError))):
            raise
        options.note(str(error))
        status = 3
    raise Exit(GIT_BISECT_SKIP if git_bisect and status == 3 else status)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard {text!r} is not I/N with I from 1 to N. Write it like 2/4.")
    return int(found[1]), int(found[2])
