"""harness report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from harness.cli import options
from harness.core.errors import UsageError
from harness.core.settings import read_settings
from harness.jobs.run.baselines import find_baseline
from harness.jobs.run.merge import merge
from harness.jobs.run.store import load_run, save_run
from harness.report import write_run
from harness.report.github import tell_github
from harness.report.outline import Outline
from harness.report.terminal import print_run
from harness.results.folders import PAGES, RUN_FILES, own_folder, refuse_foreign


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run, or the shards of one.")],
    baseline: options.Baseline = None,
    out: options.Out = None,
    config: options.Config = None,
) -> None:
    loaded = [load_run(path) for path in runs]
    run = loaded[0]
    is_whole = len(loaded) == run.shard_count == 1 and run.complete
    if baseline or not is_whole or run.exit_status == 3:
        accepted = find_baseline(baseline, *read_settings(config))
        is_at_hand = run.base or (accepted and accepted.run)  # --base keeps its own in each check
        if not is_at_hand and run.verdict and run.verdict.baseline:
            raise UsageError(
                f"The run was gated against {run.verdict.baseline}, which is not at hand. "
                "Name it with --baseline."
            )
        run = merge(loaded, accepted)
    if out is None and len(runs) == 1 and (runs[0].is_dir() or runs[0].name == "run.json"):
        # The saved run stays as it is; only the pages beside it are written again.
        out = runs[0] if runs[0].is_dir() else runs[0].parent
        refuse_foreign(out, PAGES)
        write_run(run, out)
    else:
        out = out or Path("reports/merged")
        with own_folder(out, RUN_FILES):
            run = save_run(run, out)
            write_run(run, out)
    print_run(run, out)
    if run.base and len(runs) > 1:
        tell_github(Outline(run, out))
    raise Exit(run.exit_status)
