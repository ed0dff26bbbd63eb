"""harness audit"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cli import options
from harness.core.cards import find_card
from harness.jobs.audit import execute
from harness.jobs.run import store
from harness.report import write_run
from harness.report.terminal import Progress, print_run
from harness.results.folders import RUN_FILES, own_folder


def audit(
    model: Annotated[str, Argument(help=options.MODEL_HELP)],
    source: Annotated[
        str | None, Option(help="The checkpoint that it was converted or quantised from.")
    ] = None,
    mmproj: options.Mmproj = None,
    out: options.Out = None,
) -> None:
    card, original = find_card(model, mmproj=mmproj), find_card(source) if source else None
    out = out or Path("reports/audit")
    with own_folder(out, RUN_FILES), Progress(1) as progress:
        run = execute.audit(card, original, progress.check)
        store.clear(out)
        write_run(store.save_run(run, out), out)
    print_run(run, out)
    raise Exit(run.exit_status)
