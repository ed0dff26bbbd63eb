"""Accepted runs."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from harness.core.check import Check, Evidence
from harness.core.engine import EngineInfo, split_engine
from harness.core.errors import UsageError
from harness.core.files import cache_root, write_atomically
from harness.runs.gate import gate
from harness.runs.record import Run
from harness.runs.store import load_run

DEFAULT_BASELINE = Path("reports/baselines/baseline.json")


@dataclass(frozen=True)
class Baseline:
    run: Run
    name: str
    named: bool  # by the user, for this run, so that another engine's results may be meant


def find_baseline(named: Path | None, configured: Path | None = None) -> Baseline | None:
    """A configured baseline need not exist yet; a named one must."""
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
        baseline = _slim(_over(run, load_run(path)) if path.exists() else run)
        stored = baseline.model_dump_json(indent=1, exclude_defaults=True)
        write_atomically(path, f'{{\n "format": {baseline.format},{stored[1:]}\n')
    return baseline


def _over(run: Run, old: Run) -> Run:
    def subject(check: Check) -> tuple[str, str, str]:
        return (
            split_engine(check.engine)[0],
            check.model,
            check.id if run.narrowed else check.scenario,
        )

    ran = {subject(check) for check in run.checks}
    kept = [check for check in old.checks if subject(check) not in ran]
    needed = {(c.engine, c.model) for c in kept} - {(c.engine, c.model) for c in run.checks}
    tested = [one for one in old.tested if (one.setup.engine, one.card.name) in needed]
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
        checks=tuple(
            check.replace(evidence=Evidence(actual=check.evidence.actual if check.score else None))
            for check in run.checks
        ),
    )
