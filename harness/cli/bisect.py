"""harness bisect"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from harness.cli import options
from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.bisect.examine import Question
    from harness.bisect.line import Line
    from harness.bisect.record import Bisection
    from harness.core.engine import Setup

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
        str | None, Option(metavar="PACKAGE", help="Bisect its releases, with the engine still.")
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
    ] = 3,
    restart: Annotated[
        bool, Option("--restart", help="Do not resume an unfinished bisect in --out.")
    ] = False,
    dataset: options.Dataset = None,
    column: options.Columns = None,
    dpi: options.Dpi = None,
    against: Annotated[str | None, Option(help="A reference engine, which is held still.")] = None,
    out: options.Out = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    seed: options.Seed = 0,
    time_limit: options.TimeLimit = None,
    config: options.Config = None,
) -> None:
    """Find the release or commit at which a check began, or ceased, to fail."""
    from harness.bisect.examine import Question
    from harness.cases.datasets import bundled_cases, load_dataset
    from harness.core.cards import DEFAULT_MODEL
    from harness.core.settings import read_settings
    from harness.reproduce.record import read_reproduction
    from harness.reproduce.replay import replay_scenario
    from harness.reproduce.replay_source import refuse_unless_named
    from harness.scenarios import find_scenarios

    settings, _ = read_settings(config)
    limit = time_limit or settings.time_limit
    setup = options.make_setup(engine, model or DEFAULT_MODEL, mmproj, engine_option, limit)
    question = Question(
        (), check, thresholds=settings.thresholds, seed=seed, scan=scan, tries=tries
    )
    if reproduction:
        if scenario or check or dataset:
            raise UsageError(
                "--reproduction is the check. Remove --scenario, --check and --dataset."
            )
        kept = read_reproduction(reproduction)
        setup = setup if model else setup.replace(card=kept.tested.card)
        refuse_unless_named(setup, engine=True, model=bool(model), options=True)
        scenarios = (replay_scenario({kept.check.id: kept}),)
        question = replace(question, scenarios=scenarios, inputs=kept.fingerprint())
    else:
        named = scenario or ([check.partition("/")[0]] if check and "/" in check else None)
        question = replace(question, scenarios=tuple(find_scenarios(named or DEFAULT_SCENARIOS)))
        if any(one.plan_case for one in question.scenarios):
            columns = options.pairs("--column", column) or None
            cases = load_dataset(dataset, columns=columns, dpi=dpi) if dataset else bundled_cases()
            question = replace(question, cases=tuple(cases))
        elif dataset:
            raise UsageError("None of these scenarios reads --dataset. Add --scenario ocr.")
    if against:
        question = replace(question, reference=options.make_reference(setup, against))
    line = _line(setup, good, bad, repo, build, dependency)
    raise Exit(_carry_out(line, question, out or DEFAULT_OUT, restart).exit_status)


def _line(
    setup: "Setup",
    good: str,
    bad: str,
    repo: Path | None,
    build: str | None,
    dependency: str | None,
) -> "Line":
    from harness.bisect.commits import CommitLine
    from harness.bisect.released import ReleaseLine

    if repo and dependency:
        raise UsageError("--repo and --dependency each say what moves. Give one of them.")
    if build and not repo:
        raise UsageError("--build builds commits. Name their repository with --repo.")
    if repo:
        return CommitLine(setup, repo, good, bad, build)
    return ReleaseLine(setup, good, bad, dependency)


def _carry_out(line: "Line", question: "Question", out: Path, restart: bool) -> "Bisection":
    from harness.bisect import search
    from harness.bisect.store import save_bisection, save_fault, starting_point
    from harness.core.files import own_folder
    from harness.report import print_bisect, write_bisect
    from harness.report.terminal import Screen

    with own_folder(out):
        start = starting_point(search.begin(line, question), out, restart=restart)
        if start.trials:
            options.note(f"Resuming, with {len(start.trials)} revisions already tried.")
        options.note(f"Bisecting {len(start.revisions)} {line.over}.")
        try:
            result = search.bisect(
                line,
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
        if folder := save_fault(result, line, question, out):
            Screen().line("Reproduction: ", str(folder))
    return result
