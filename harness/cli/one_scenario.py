"""Running one scenario as a run of its own, for `hunt` and `replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.runs.plan import Choices, Target
    from harness.runs.record import Run
    from harness.scenarios.scenario import Scenario


def run_scenario(scenario: "Scenario", target: "Target", choices: "Choices", out: Path) -> "Run":
    """Write the usual files, print the result, and return the run."""
    from harness.report import write_run
    from harness.report.terminal import Progress, print_run
    from harness.reproduce.record import REPRODUCTION_FILE
    from harness.runs.execute import Execution
    from harness.runs.plan import Plan, Unit

    if (out / REPRODUCTION_FILE).exists():
        raise UsageError(f"--out {out} holds a reproduction. Choose another folder.")
    with Execution(Plan((Unit(target, scenario, None, choices),), choices), out) as execution:
        with Progress(1) as progress:
            execution.run(progress)
        run = execution.finish()
        write_run(run, out)
    print_run(run, out)
    return run
