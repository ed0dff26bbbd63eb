"""harness compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from harness.cli import options
from harness.jobs.run.baselines import find_baseline
from harness.jobs.run.merge import merge
from harness.jobs.run.store import load_run, save_run
from harness.report import write_run
from harness.report.terminal import print_changes
from harness.results.folders import RUN_FILES, own_folder


def compare(
    old: Annotated[Path, Argument(help="A baseline, a run.json or a run's folder.")],
    new: Annotated[Path, Argument(help="The run to judge against it.")],
    out: options.Out = None,
) -> None:
    run = merge([load_run(new)], find_baseline(old))
    if out:
        with own_folder(out, RUN_FILES):
            write_run(save_run(run, out), out)
    print_changes(run)
    raise Exit(run.exit_status)
