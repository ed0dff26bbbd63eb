"""Accepted runs."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from harness.core.check import Check, Evidence
from harness.core.engine import EngineInfo
from harness.core.errors import UsageError
from harness.core.files import unwritable, write_atomically
from harness.core.settings import Settings
from harness.jobs.run.gate import gate
from harness.jobs.run.pairing import counterparts, pair_checks
from harness.jobs.run.store import load_run
from harness.jobs.run.units import Unit
from harness.results.failures import symptom
from harness.results.run import Run, target_of

DEFAULT_BASELINE = Path("reports/baselines/baseline.json")


@dataclass(frozen=True)
class Baseline:
    run: Run | None  # None if the file of the settings does not exist
    name: str
    named: bool  # on the command line, where it may hold another engine's results on purpose


def find_baseline(
    named: Path | None, settings: Settings | None = None, base: Path = Path()
) -> Baseline | None:
    """The named baseline, which must exist, or else that of the settings, which need not yet."""
    configured = base / settings.baseline if settings and settings.baseline else None
    if path := named or configured:
        if named or path.exists():
            return Baseline(load_run(path), path.name, named is not None)
        return Baseline(None, str(settings and settings.baseline), False)
    return None


def judge(run: Run, baseline: Baseline | None) -> Run:
    if baseline is None:
        return gate(run)
    run = run.replace(ad_hoc=run.ad_hoc and not baseline.named)
    return gate(run, baseline.run, name=baseline.name, across_engines=baseline.named)


def with_earlier(units: Sequence[Unit], baseline: Baseline | None) -> tuple[Unit, ...]:
    """Each case with the baseline's result, so that a changed answer is looked into at once."""
    if not (baseline and baseline.run):
        return tuple(units)

    def expected(unit: Unit) -> Check:
        name, target = unit.scenario.name, target_of(unit.target.setup)._asdict()
        check_id = f"{name}/{unit.case.name if unit.case else ''}"
        return Check(id=check_id, scenario=name, status="pass", reason="", **target)

    run = Run(checks=[*map(expected, units)])
    pairs = pair_checks(run, baseline.run, counterparts(run, baseline.run, baseline.named))
    return tuple(
        replace(unit, earlier=before and for_the_gate(before))
        for unit, (_, before) in zip(units, pairs, strict=True)
    )


def accept(run: Run, path: Path) -> Run:
    """Make the run the baseline at `path`, which keeps its results for what flags left out."""
    if not run.finished:
        raise UsageError(
            "The run is only a part of its plan, so it cannot be a baseline. "
            "Finish it with --resume, or merge its shards with 'harness report'."
        )
    counts = run.counts()
    if counts["error"] or all(c.status == "skip" and not c.score for c in run.checks):
        why = (
            f"{counts['error']} of its checks could not be made"
            if counts["error"]
            else "it checked nothing"
        )
        raise UsageError(f"The run cannot be a baseline: {why}. Fix that and run it again.")
    with _locked(path.parent):
        baseline = _slim(_merged(run, load_run(path)) if path.exists() else run)
        stored = baseline.model_dump_json(indent=1, exclude_defaults=True)
        write_atomically(path, f'{{\n "format": {baseline.format},{stored[1:]}\n')
    return baseline


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, since it is committed and a lock file would be too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def _merged(run: Run, old: Run) -> Run:
    """The run, with the old baseline's results for whatever the run left out."""
    if run.whole:
        return run
    successors = {key: new for new, keys in counterparts(run, old).items() for key in keys}
    part = attrgetter("id" if run.narrowed else "scenario")
    ran = {(target_of(check), part(check)) for check in run.checks}
    kept = [
        check.replace(options=successor.options)
        for check in old.checks
        if (successor := successors.get(target_of(check), target_of(check)), part(check)) not in ran
    ]
    needed = set(map(target_of, kept)) - set(map(target_of, run.checks))
    tested = [one for one in old.tested if target_of(one.setup) in needed]
    return run.replace(checks=(*run.checks, *kept), tested=(*run.tested, *tested))


def _slim(run: Run) -> Run:
    """Only what a gate reads, so that the file is small and its diffs can be reviewed."""

    def versions(info: EngineInfo | None) -> EngineInfo | None:
        return info and EngineInfo(versions=info.versions, precision=info.precision)

    return Run(
        created=run.created,
        machine=run.machine,
        seed=run.seed,
        tested=tuple(
            one.replace(info=versions(one.info), reference_info=versions(one.reference_info))
            for one in run.tested
        ),
        checks=tuple(map(for_the_gate, run.checks)),
    )


def for_the_gate(check: Check) -> Check:
    facts = {"symptom": symptom(check)} if check.status in ("fail", "known") else {}
    actual = check.evidence.actual if check.score else None
    stages = check.evidence.model_dump(include={"stage", "later_stages"})
    return check.replace(evidence=Evidence(actual=actual, facts=facts, **stages), parting=None)
