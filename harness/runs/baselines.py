"""Accepted runs."""

from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from filelock import FileLock

from harness.core.check import Evidence
from harness.core.engine import EngineInfo
from harness.core.errors import UsageError
from harness.core.files import cache_root, write_atomically
from harness.core.settings import Settings
from harness.runs.gate import counterparts, gate
from harness.runs.record import Run, target_of
from harness.runs.store import load_run

DEFAULT_BASELINE = Path("reports/baselines/baseline.json")


@dataclass(frozen=True)
class Baseline:
    run: Run
    name: str
    named: bool  # on the command line, where it may hold another engine's results on purpose


def find_baseline(
    named: Path | None, settings: Settings | None = None, base: Path = Path()
) -> Baseline | None:
    """The named baseline, which must exist, or else that of the settings, which need not yet."""
    configured = base / settings.baseline if settings and settings.baseline else None
    path = named or (configured if configured and configured.exists() else None)
    return Baseline(load_run(path), path.name, named is not None) if path else None


def judge(run: Run, baseline: Baseline | None) -> Run:
    if baseline is None:
        return gate(run)
    return gate(run, baseline.run, name=baseline.name, across_engines=baseline.named)


def accept(run: Run, path: Path) -> Run:
    """Make the run the baseline at `path`, which keeps its results for whatever was not run."""
    if not run.complete or len(run.shards) < run.shard_count:
        raise UsageError(
            "The run is only a part of its plan, so it cannot be a baseline. "
            "Finish it with --resume, or merge its shards with 'harness report'."
        )
    counts = run.counts()
    if counts["error"] or counts.total() == counts["skip"]:
        why = (
            f"{counts['error']} of its checks could not be made"
            if counts["error"]
            else "it checked nothing"
        )
        raise UsageError(f"The run cannot be a baseline: {why}. Fix that and run it again.")
    # The lock lies in the cache, since the baseline's own folder is committed.
    with FileLock(cache_root() / "baselines.lock"):
        baseline = _for_the_gate(_merged(run, load_run(path)) if path.exists() else run)
        stored = baseline.model_dump_json(indent=1, exclude_defaults=True)
        write_atomically(path, f'{{\n "format": {baseline.format},{stored[1:]}\n')
    return baseline


def _merged(run: Run, old: Run) -> Run:
    """The run, with the old baseline's results for whatever the run left out."""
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


def _for_the_gate(run: Run) -> Run:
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
        checks=tuple(
            check.replace(evidence=Evidence(actual=check.evidence.actual if check.score else None))
            for check in run.checks
        ),
    )
