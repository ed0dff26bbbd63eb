"""harness record"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cli import options
from harness.core.errors import UnavailableError, UsageError
from harness.core.settings import Matrix, read_settings
from harness.core.text import counted, first_line
from harness.engines.registry import AUTHORITY
from harness.jobs import record as recording
from harness.jobs.run.plan import make_plan
from harness.jobs.run.units import NO_REFERENCE, Choices
from harness.report.terminal import Progress, Screen
from harness.results.recording import refuse_to_replace, write_recording


def record(
    model: options.ModelName,
    out: Annotated[Path, Option(metavar="FILE", help="The recording, for run --against FILE.")],
    engine: options.EngineName = AUTHORITY,
    scenario: Annotated[
        list[str] | None, Option(metavar="NAME", help="[default: those that ask a reference]")
    ] = None,
    dataset: options.Dataset = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    column: options.Columns = None,
    dpi: options.Dpi = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    config: options.Config = None,
) -> None:
    refuse_to_replace(out)
    settings, _ = read_settings(config)
    row = Matrix(
        engines=(engine,),
        models=(model,),
        scenarios=scenario or recording.USUAL,
        datasets=(str(dataset),) if dataset else (),
        against=NO_REFERENCE,
        mmproj=str(mmproj) if mmproj else None,
        options=options.engine_options(engine_option),
        columns=options.pairs("--column", column),
        dpi=dpi,
        encoding=encoding or settings.encoding,
    )
    settings = settings.replace(time_limit=time_limit or settings.time_limit)
    plan = make_plan([row], Choices(settings, seed, thorough=True))
    if len(plan.targets()) != 1:
        raise UsageError(f"A recording is of one model, and {model!r} names several. Name one.")
    with Progress(len(plan.units)) as progress:
        made = recording.record(plan, progress.exchange, progress.unit_done)
    failures = [one.failure for one in made.answers.values() if one.failure]
    if len(failures) == len(made.answers):
        why = f": {first_line(failures[0].message).rstrip('.')}" if failures else ""
        raise UnavailableError(f"The engine answered nothing{why}. Nothing was written.")
    write_recording(made, out)
    answered = counted(len(made.answers) - len(failures), "answer")
    Screen().line(f"Recorded {answered} for {', '.join(made.cases)} in {out}.")
    if broken := [one for one in failures if one.kind in ("crashed", "malformed")]:
        options.note(
            f"The engine failed on {counted(len(broken), 'request')}, which the recording "
            f"cannot judge. The first: {first_line(broken[0].message)}"
        )
        raise Exit(UnavailableError.exit_status)
