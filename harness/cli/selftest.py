"""`harness selftest`"""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from harness.cli.options import Seed
from harness.core.cards import card_names, find_card
from harness.core.errors import UsageError
from harness.core.text import counted
from harness.report.terminal import Screen

if TYPE_CHECKING:
    from harness.jobs.selftest.execute import Conditions, FaultResult
    from harness.jobs.selftest.faults import Fault

FAULTY_MODEL = "tiny-idefics3"


def selftest(
    fault: Annotated[
        list[str] | None, Option("--fault", metavar="NAME", help="Plant only this fault.")
    ] = None,
    quick: Annotated[
        bool, Option("--quick", help="Plant one fault of each kind, chosen by --seed.")
    ] = False,
    healthy: Annotated[
        int | None,
        Option("--healthy", min=1, metavar="N", help="Plant nothing, and run N healthy twins."),
    ] = None,
    every_scenario: Annotated[
        bool, Option("--every-scenario", help="Go on after a fault has been caught.")
    ] = False,
    model: Annotated[
        str | None,
        Option("--model", help=f"[default: {FAULTY_MODEL}; with --healthy, each twin in turn]"),
    ] = None,
    against: Annotated[str, Option("--against", help="The reference engine.")] = "mlx",
    http: Annotated[
        bool, Option("--http", help="Test through the stack's server, which shows no logits.")
    ] = False,
    seed: Seed = 0,
) -> None:
    if sum(map(bool, (fault, quick, healthy))) > 1:
        raise UsageError("--fault, --quick and --healthy each choose what is run. Give only one.")
    from harness.checkpoints.twins import RECIPES
    from harness.jobs.selftest.execute import Conditions, quick_faults
    from harness.jobs.selftest.faults import FAULTS, find_fault

    if healthy:
        twins = (
            [model] if model else [name for name in card_names() if find_card(name).twin in RECIPES]
        )
        seeds = range(seed, seed + healthy)
        runs = [Conditions(twins[n % len(twins)], against, n, http) for n in seeds]
        alarms = sum(_run_healthy(conditions) for conditions in runs)
        missed, summary = 0, counted(healthy, "healthy run")
    else:
        conditions = Conditions(model or FAULTY_MODEL, against, seed, http)
        faults = quick_faults(seed) if quick else [find_fault(name) for name in fault or FAULTS]
        catches = _run_faults(faults, conditions, every_scenario)
        missed = sum(one.miss is not None for one in catches)
        # A check that always fails would catch every fault.
        alarms = _run_healthy(conditions, {check.id for one in catches for check in one.failures})
        summary = f"{len(faults) - missed} of {counted(len(faults), 'fault')} caught"
    screen = Screen()
    screen.line()
    screen.line((f"{summary}, {counted(alarms, 'false alarm')}.", "bold"))
    raise Exit(1 if missed or alarms else 0)


def _run_faults(
    faults: "list[Fault]", conditions: "Conditions", every_scenario: bool
) -> "list[FaultResult]":
    """Print a row for each fault as it is judged."""
    from harness.jobs.selftest.execute import catch

    screen, catches, kind = Screen(), [], ""
    width = max(len(fault.name) for fault in faults)
    for fault in faults:
        found = catch(fault, conditions, every_scenario=every_scenario)
        if kind != (kind := fault.kind):
            screen.line((kind.capitalize(), "dim"))
        by = ", ".join(check.id for check in found.failures)
        stage = f" (stage: {found.stage})" if found.stage else ""
        outcome = f"{found.miss} {fault.description}" if found.miss else f"by {by}{stage}"
        screen.status("missed" if found.miss else "caught", fault.name.ljust(width), outcome, 6)
        catches.append(found)
    screen.line()
    return catches


def _run_healthy(conditions: "Conditions", ids: set[str] | None = None) -> int:
    """Print the run's row and its false alarms. Returns how many there were."""
    from harness.jobs.selftest.execute import alarms, healthy_checks

    screen, checks = Screen(), healthy_checks(conditions, ids)
    raised = alarms(checks)
    passed = sum(check.status == "pass" for check in checks)
    counts = f"{passed} passed, {len(checks) - passed - len(raised)} skipped"
    screen.status(
        "fail" if raised else "pass",
        f"healthy {conditions.model}, seed {conditions.seed}",
        counts,
        6,
    )
    for check in raised:
        screen.line(f"       {check.id} ({check.status}): {check.reason}")
    return len(raised)
