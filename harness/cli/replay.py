"""harness replay"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harness.cases.pasted.reading import read_body
from harness.cli import options
from harness.cli.running import run_plan
from harness.core.cards import DEFAULT_MODEL, find_card
from harness.core.encoding import text_encoding
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.harmless import shown_engine
from harness.engines.registry import DEFAULT_ENGINE, check_name
from harness.engines.trust import chooses_code, refuse_unless_named, runs_own_code
from harness.jobs.reproduce.pasted import pasted_scenario
from harness.jobs.reproduce.replay import replay_scenario
from harness.jobs.reproduce.replay_source import chosen_checks, read_source
from harness.jobs.reproduce.save import save_reproduction
from harness.jobs.run.plan import Plan
from harness.jobs.run.references import reference_for
from harness.jobs.run.units import Choices, Target
from harness.report.terminal import Screen
from harness.results.reproduction import Reproduction
from harness.results.run import Run, Tested

DEFAULT_OUT = Path("reports/replay")


def replay(
    file: Annotated[
        Path,
        Argument(
            help="A reproduction, a run, or a pasted request: JSON, curl, Python or PowerShell."
        ),
    ],
    check: Annotated[
        str | None, Option(metavar="ID", help="The check of a run. [default: all that failed]")
    ] = None,
    engine: Annotated[
        str | None, Option(help=f"{options.ENGINE_HELP} [default: as recorded, or mlx]")
    ] = None,
    model: Annotated[
        str | None, Option(help=f"{options.MODEL_HELP} [default: as recorded, or smolvlm-500m]")
    ] = None,
    against: Annotated[
        str | None, Option(help="The reference engine, or none. [default: as recorded]")
    ] = None,
    against_model: options.AgainstModel = None,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Save the check there as a reproduction.")
    ] = None,
    tries: Annotated[int, Option(min=1, help="Attempts, for a fault that shows sometimes.")] = 1,
    encoding: options.Encoding = None,
    out: options.Out = None,
    mmproj: options.Mmproj = None,
    engine_option: options.EngineOptions = None,
    time_limit: options.TimeLimit = None,
) -> None:
    source, recorded = read_source(file), []
    engine = engine and shown_engine(engine)
    if check and not isinstance(source, Run):
        raise UsageError(f"--check chooses among a run's checks, and {file} is no run. Remove it.")
    if source is None:
        with text_encoding(options.encoding(encoding)):
            request, notes = read_body(file)
        for note in notes:
            options.note(note)
        engine, model = engine or DEFAULT_ENGINE, model or DEFAULT_MODEL
        setup = options.make_setup(engine, model, mmproj, engine_option)
        scenario = pasted_scenario(request)
    else:
        if isinstance(source, Run):
            checks = chosen_checks(
                source, check, engine, model, options.engine_options(engine_option)
            )
            recorded = [Reproduction.of(source, one) for one in checks]
        else:
            recorded = [source]
        was = recorded[0].tested.setup
        setup = _setup(was, engine, model, mmproj, engine_option)
        if save:
            # Saving prepares the recorded engine and model, whatever the flags put in their place.
            if not was.is_server:
                named_engine, named_model = engine == was.engine, model == was.card.name
                refuse_unless_named(was, engine=named_engine, model=named_model, options=True)
            _save(recorded, save)
        named = {one.check.id.removeprefix("replay/"): _loaded(one) for one in recorded}
        scenario = replay_scenario(named, tries)

    setup = setup.replace(time_limit=time_limit or setup.time_limit)
    reference = _reference(setup, against, against_model, recorded[0].tested if recorded else None)
    choices = Choices(seed=recorded[0].seed if recorded else 0)
    run = run_plan(Plan.of(Target(setup, reference), [scenario], choices), out or DEFAULT_OUT)
    if save and not recorded:
        failed = [one for one in run.checks if one.status == "fail"]
        if failed:
            _save([Reproduction.of(run, failed[0])], save)
        else:
            options.note("No check failed, so no reproduction was saved.")
    raise Exit(run.exit_status)


def _setup(
    recorded: Setup,
    engine: str | None,
    model: str | None,
    mmproj: Path | None,
    engine_option: list[str] | None,
) -> Setup:
    """The recorded setup, as the flags change it."""
    setup = recorded.replace(engine=engine or recorded.engine)
    if engine_option or setup.name != recorded.name:
        setup = setup.replace(options=options.engine_options(engine_option))
    if setup.engine != recorded.engine:
        setup = setup.replace(pins={}, packages=())
    # A report names the model as the run did, which need not be a name that can be looked up.
    if model and model != recorded.card.name:
        setup = setup.replace(card=find_card(model, mmproj=mmproj, served=setup.is_server))
    refuse_unless_named(setup, engine=bool(engine), model=bool(model), options=bool(engine_option))
    check_name(setup)
    return setup


def _reference(
    setup: Setup, against: str | None, model: str | None, tested: Tested | None
) -> Setup | None:
    was = tested.reference if tested else None
    if against or not (tested and was) or chooses_code(was):
        return reference_for(setup, against, model=model) if against or model else None
    if model:
        return reference_for(setup, was.engine, was.options, model)
    if was.card == tested.card or setup.card != tested.card:
        return was.replace(card=setup.card)
    return None if runs_own_code(was.card) else was  # it had a checkpoint of its own


def _loaded(reproduction: Reproduction) -> Reproduction:
    """Read its images before --out is cleared. A run keeps no images of a passed check."""
    images = (i for one in reproduction.check.evidence.exchanges for i in one.request.images)
    at_hand = all(image.data or (image.path and image.path.is_file()) for image in images)
    is_failure = reproduction.check.status in ("fail", "known")
    return reproduction.in_memory() if at_hand or is_failure else reproduction


def _save(reproductions: list[Reproduction], folder: Path) -> None:
    if len(reproductions) > 1:
        ids = ", ".join(one.check.id for one in reproductions[:10])
        raise UsageError(f"--save takes one check, and several failed. Choose with --check: {ids}.")
    save_reproduction(reproductions[0], folder)
    Screen().line("Reproduction: ", str(folder))
