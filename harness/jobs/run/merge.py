"""One run from the shards of a plan."""

from collections.abc import Sequence

from harness.core.errors import UsageError
from harness.jobs.run.baselines import Baseline, judge
from harness.jobs.run.store import results_of, with_results
from harness.results.run import Run


def merge(shards: Sequence[Run], baseline: Baseline | None) -> Run:
    """The merged and gated run. It does not pass while a shard is missing."""
    run, *others = shards
    for other in others:
        if _change(other) != _change(run):
            raise UsageError(
                "These runs did not compare the same change with the same base. Run every shard "
                "with the same --base and --strict-lines, on the same files."
            )
        if not run.plan or (other.plan, other.shard_count) != (run.plan, run.shard_count):
            raise UsageError(
                "These runs are not shards of one plan: their engines, models, cases or shard "
                "counts differ. Report on each by itself, or use 'harness compare'."
            )
        if other.thresholds != run.thresholds:
            raise UsageError(
                "These shards were judged by different thresholds. Run each with the same "
                "harness.toml and flags."
            )
        if twice := set(run.shards) & set(other.shards):
            raise UsageError(f"Shard {min(twice)} of {run.shard_count} is given twice. Drop one.")
        pairs = list(zip(run.tested, other.tested, strict=True))
        for ours, its in pairs:
            for one, two in ((ours.info, its.info), (ours.reference_info, its.reference_info)):
                if one and two and (moved := one.moved_to(two)):
                    raise UsageError(
                        f"The shards did not test the same thing: between them, {moved}. "
                        "Install the same versions on every machine, and run them again."
                    )
        run = with_results(run, results_of(other)).replace(
            shards=tuple(sorted((*run.shards, *other.shards))),
            tested=tuple(ours.informed(its.info, its.reference_info) for ours, its in pairs),
            thumbnails=run.thumbnails | other.thumbnails,
            seconds=run.seconds + other.seconds,
            engine_seconds=run.engine_seconds + other.engine_seconds,
        )
    run = judge(run, baseline)
    assert run.verdict
    missing = [str(shard) for shard in range(1, run.shard_count + 1) if shard not in run.shards]
    if not missing:
        return run
    lack = f"Shard {', '.join(missing)} of {run.shard_count} is missing."
    if run.verdict.outcome == "failed":
        return run.replace(verdict=run.verdict.replace(headline=f"{run.verdict.headline} {lack}"))
    return run.replace(verdict=run.verdict.replace(outcome="not judged", headline=lack))


def _change(run: Run) -> object:
    if not (base := run.base):
        return None
    accepted = {place.title for place in base.places if place.accepted}
    return base.commit, base.change, base.strict_lines, accepted
