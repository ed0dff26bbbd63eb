"""harness sweep"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cases.datasets import bundled_cases, load_dataset
from harness.cli import options
from harness.core.cards import DEFAULT_MODEL
from harness.core.files import write_atomically
from harness.core.plain import MAX_OUTPUT_TOKENS
from harness.engines.driver import Driver
from harness.engines.registry import DEFAULT_ENGINE
from harness.jobs.run.store import new_run
from harness.jobs.sweep.execute import SweepPlan, run_sweep
from harness.jobs.sweep.parameters import make_grid
from harness.report.sweep_page import write_sweep
from harness.report.sweep_tables import print_sweep
from harness.results.folders import SWEEP_FILES, own_folder
from harness.results.sweep import SWEEP_FILE

DEFAULT_OUT = Path("reports/sweep")


def sweep(
    param: Annotated[
        list[str],
        Option(
            "--param",
            metavar="NAME[=V,...]",
            help="repetition_penalty, frequency_penalty, presence_penalty, penalty_window, "
            "penalize_prompt, temperature, top_p, top_k, min_p, longest_edge or prefill_step. "
            "Several make a grid.",
        ),
    ],
    values: Annotated[
        list[str] | None,
        Option("--values", metavar="V,...", help="The values for each --param, in their order."),
    ] = None,
    engine: Annotated[
        list[str] | None, Option("--engine", help=f"{options.ENGINE_HELP} May be repeated.")
    ] = None,
    model: options.ModelName = DEFAULT_MODEL,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    dataset: options.Dataset = None,
    column: options.Columns = None,
    dpi: options.Dpi = None,
    encoding: options.Encoding = None,
    max_tokens: Annotated[
        int | None,
        Option("--max-tokens", min=1, max=MAX_OUTPUT_TOKENS, help="In place of each case's own."),
    ] = None,
    seeds: Annotated[int, Option("--seeds", min=1, help="Answers for a sampled setting.")] = 3,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    out: options.Out = None,
) -> None:
    grid = make_grid(param, values or ())
    drivers = [
        Driver(options.make_setup(name, model, mmproj, engine_option, time_limit))
        for name in dict.fromkeys(engine or [DEFAULT_ENGINE])
    ]
    if dataset:
        columns = options.pairs("--column", column)
        cases = load_dataset(dataset, columns=columns, dpi=dpi, encoding=options.encoding(encoding))
    else:
        cases = [case for case in bundled_cases() if "sweep" in case.scenarios]
    out = out or DEFAULT_OUT
    plan, stamp = SweepPlan(grid, cases, range(seed, seed + seeds), max_tokens), new_run(())
    with own_folder(out, SWEEP_FILES):
        found = run_sweep(drivers, plan, options.note)
        found = found.replace(created=stamp.created, command=stamp.command)
        write_atomically(out / SWEEP_FILE, found.model_dump_json(indent=1))
        write_sweep(found, out)
    print_sweep(found, out)
    # An engine that answered only the control, or nothing, has not been swept.
    if any(swept.stopped for swept in found.engines) or not all(
        any(s.length for s in swept.settings[1:] or swept.settings) for swept in found.engines
    ):
        raise Exit(3)
