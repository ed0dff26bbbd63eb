"""harness accept"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli import options
from harness.core.errors import UsageError
from harness.core.settings import read_settings
from harness.core.text import counted, printable
from harness.jobs.pull_request.accepted import accept as accept_change
from harness.jobs.run import baselines
from harness.jobs.run.store import load_run


def accept(
    run: Annotated[Path, Argument(help="A run.json or a run's folder.")],
    baseline: Annotated[
        Path | None, Option(help="The file to write. [default: the one in harness.toml]")
    ] = None,
    config: options.Config = None,
) -> None:
    settings, base = read_settings(config)
    path = baseline or base / (settings.baseline or baselines.DEFAULT_BASELINE)
    accepted = load_run(run)
    if accepted.base and accepted.base.is_release:
        raise UsageError(
            f"{run} compares two releases, and has nothing to accept. For a baseline, run the "
            "release that you keep without --base, and accept that run."
        )
    if accepted.base:
        path, checks, places = accept_change(accepted)
        counts = {"check": checks, "unjudged part": places}
        what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        print(printable(f"Accepted {what} of this change. Commit {path}."))
        return
    baselines.accept(accepted, path)
    print(printable(f"Accepted {len(accepted.checks)} checks as {path}."))
    for check in accepted.checks:
        if check.status == "fail":
            print(printable(f"No longer blocks: {check.id} on {check.model}. {check.reason}"))
    if not settings.baseline:
        print(printable(f"To gate on it, pass --baseline {path} or set baseline in harness.toml."))
