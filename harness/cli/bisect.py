"""harness bisect"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from harness.cases.datasets import load_dataset
from harness.checks import find_scenarios
from harness.cli import options
from harness.core.cards import DEFAULT_MODEL
from harness.core.errors import UsageError
from harness.core.settings import read_settings
from harness.engines.trust import refuse_unless_named
from harness.jobs.bisect import search
from harness.jobs.bisect.commits import CommitRange
from harness.jobs.bisect.examine import DEFAULT_TRIES, Question
from harness.jobs.bisect.released import ReleaseRange
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.bisect.store import save_bisection, save_fault, starting_point
from harness.jobs.reproduce.replay import replay_scenario
from harness.jobs.run.references import reference_for
from harness.report.bisect import print_bisect, write_bisect
from harness.report.terminal import Screen
from harness.results.bisect import Bisection
from harness.results.folders import BISECT_FILES, own_folder
from harness.results.reproduction import read_reproduction

DEFAULT_OUT = Path("reports/bisect")
DEFAULT_SCENARIOS = ("load", "repeat", "swap")


def bisect(
    engine: options.EngineName,
    good: Annotated[str, Option(metavar="REV", help="A release or commit without the fault.")],
    bad: Annotated[str, Option(metavar="REV", help="One with it. If older, the fix is found.")],
    repo: Annotated[
        Path | None, Option(help="Bisect this clone's commits. It is only read.")
    ] = None,
    build: Annotated[
        str | None, Option(metavar="COMMAND", help="A shell command that builds each commit.")
    ] = None,
    dependency: Annotated[
        str | None, Option(metavar="PACKAGE", help="Bisect its releases; the engine stays fixed.")
    ] = None,
    model: Annotated[
        str | None, Option(help=f"{options.MODEL_HELP} [default: smolvlm-500m]")
    ] = None,
    scenario: Annotated[
        list[str] | None, Option(help="Where to look for a check. [default: load, repeat, swap]")
    ] = None,
    check: Annotated[
        str | None,
        Option(metavar="ID", help="The check to follow. [default: one that differs at the ends]"),
    ] = None,
    reproduction: Annotated[
        Path | None, Option(metavar="DIR", help="Follow this reproduction, and no scenario.")
    ] = None,
    scan: Annotated[
        bool, Option("--scan", help="Try every revision, and show every change.")
    ] = False,
    tries: Annotated[
        int, Option(min=1, help="Attempts at each end, and on each side of the change.")
    ] = DEFAULT_TRIES,
    restart: Annotated[
        bool, Option("--restart", help="Do not resume an unfinished bisect in --out.")
    ] = False,
    dataset: options.Dataset = None,
    column: options.Columns = None,
    dpi: options.Dpi = None,
    encoding: options.Encoding = None,
    against: Annotated[str | None, Option(help="A reference engine, which stays fixed.")] = None,
    against_model: options.AgainstModel = None,
    out: options.Out = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    thorough: options.Thorough = False,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    config: options.Config = None,
) -> None:
    settings, _ = read_settings(config)
    limit = time_limit or settings.time_limit
    setup = options.make_setup(engine, model or DEFAULT_MODEL, mmproj, engine_option, limit)
    setup = setup.replace(packages=settings.packages)
    cases, inputs = [], ""
    if reproduction:
        if scenario or check or dataset:
            raise UsageError(
                "--reproduction is the check. Remove --scenario, --check and --dataset."
            )
        kept = read_reproduction(reproduction)
        setup = setup if model else setup.replace(card=kept.tested.card)
        refuse_unless_named(setup, engine=True, model=bool(model), options=True)
        scenarios, inputs = [replay_scenario({kept.check.id: kept})], kept.fingerprint()
    else:
        named = scenario or ([check.partition("/")[0]] if check and "/" in check else None)
        scenarios = find_scenarios(named or DEFAULT_SCENARIOS)
    if dataset:
        if not any(one.plan_case for one in scenarios):
            raise UsageError("None of these scenarios reads --dataset. Add --scenario ocr.")
        columns = options.pairs("--column", column)
        cases = load_dataset(
            dataset, columns=columns, dpi=dpi, encoding=encoding or settings.encoding
        )
    question = Question(
        tuple(scenarios),
        check,
        tuple(cases),
        reference_for(setup, against, model=against_model) if against or against_model else None,
        settings.thresholds,
        seed,
        thorough,
        scan,
        tries,
        inputs,
    )
    if repo and dependency:
        raise UsageError("--repo and --dependency each name what to bisect. Give one of them.")
    if build and not repo:
        raise UsageError("--build builds commits. Name their repository with --repo.")
    span = (
        CommitRange(setup, repo, good, bad, build)
        if repo
        else ReleaseRange(setup, good, bad, dependency)
    )
    raise Exit(_run_bisect(span, question, out or DEFAULT_OUT, restart).exit_status)


def _run_bisect(span: RevisionRange, question: Question, out: Path, restart: bool) -> Bisection:
    with own_folder(out, BISECT_FILES):
        start = starting_point(search.begin(span, question), out, restart=restart)
        if start.trials:
            options.note(f"Resuming, with {len(start.trials)} revisions already tried.")
        options.note(f"Bisecting {len(start.revisions)} {span.over}.")
        try:
            result = search.bisect(
                span,
                question,
                start,
                save=lambda so_far: save_bisection(so_far, out),
                say=options.note,
            )
        except KeyboardInterrupt:
            options.note("Stopped. The same command resumes it.")
            raise
        result = save_bisection(result, out)
        write_bisect(result, out)
        print_bisect(result, out)
        if folder := save_fault(result, span, question, out):
            Screen().line("Reproduction: ", str(folder))
    return result
