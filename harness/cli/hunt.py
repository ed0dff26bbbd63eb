"""harness hunt"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cli import options
from harness.cli.running import run_plan
from harness.core.cards import DEFAULT_MODEL
from harness.jobs.hunt.scripts import script_scenario
from harness.jobs.hunt.search import Budget, hunt_scenario
from harness.jobs.reproduce.save import remove_reproduction, save_reproduction
from harness.jobs.run.plan import Plan
from harness.jobs.run.units import Choices, Target
from harness.report.terminal import Screen
from harness.results.reproduction import REPRODUCTION_FOLDER, Reproduction

DEFAULT_OUT = Path("reports/hunt")


def hunt(
    engine: options.EngineName = "mlx",
    model: options.ModelName = DEFAULT_MODEL,
    budget: Annotated[
        float, Option(min=0, help="Seconds to find a fault, and as many again to shrink it.")
    ] = 120,
    histories: Annotated[
        int | None, Option(min=1, help="Stop after this many histories without a fault.")
    ] = None,
    seed: options.Seed = 0,
    out: options.Out = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    time_limit: options.TimeLimit = None,
    scripts: Annotated[
        bool, Option("--scripts", help="Hunt for a text that the engine garbles, not a history.")
    ] = False,
) -> None:
    setup = options.make_setup(engine, model, mmproj, engine_option, time_limit)
    out = out or DEFAULT_OUT
    scenario = (script_scenario if scripts else hunt_scenario)(
        Budget(budget, histories), options.note
    )
    run = run_plan(Plan.of(Target(setup), [scenario], Choices(seed=seed)), out)
    [check], folder = run.checks, out / REPRODUCTION_FOLDER
    if check.status == "fail":
        save_reproduction(Reproduction.of(run, check), folder)
        Screen().line("Reproduction: ", str(folder))
    else:
        remove_reproduction(folder)  # or an earlier hunt's would be taken for this one's
    raise Exit(run.exit_status)
