"""The verdict on a run, alone or against a baseline."""

from collections import defaultdict
from collections.abc import Iterator

from harness.core.check import Check
from harness.core.engine import split_engine
from harness.core.settings import Thresholds
from harness.core.text import counted
from harness.runs.record import Change, ChangeKind, Outcome, Run, TargetKey, Verdict, target_of
from harness.scoring.paired import interval

FAILING = ("fail", "known")


def gate(
    run: Run, baseline: Run | None = None, *, name: str | None = None, across_engines: bool = False
) -> Run:
    """The run with its verdict. `across_engines` pairs two runs that each have one engine."""
    earlier = {(target_of(c), c.id): c for c in baseline.checks} if baseline else {}
    paired = counterparts(run, baseline or Run(), across_engines)
    pairs = [
        (c, next(filter(None, (earlier.get((key, c.id)) for key in paired[target_of(c)])), None))
        for c in run.checks
    ]
    changes = [
        change
        for check, before in pairs
        for change in _changes(check, before, run.thresholds, baseline is not None)
    ]
    changes += _drift(pairs, run.thresholds)
    if baseline and run.complete and len(run.shards) == run.shard_count:
        changes += _missing(pairs, baseline)
    outcome, headline = _outcome(run, changes)
    verdict = Verdict(outcome=outcome, headline=headline, changes=tuple(changes), baseline=name)
    return run.replace(verdict=verdict)


def counterparts(
    run: Run, baseline: Run, across_engines: bool = False
) -> dict[TargetKey, list[TargetKey]]:
    """For each target of the run, the baseline's targets that stand for it, the closest first."""
    ours, theirs = (list(dict.fromkeys(map(target_of, r.checks))) for r in (run, baseline))
    single = across_engines and all(len({k.engine for k in keys}) == 1 for keys in (ours, theirs))

    def unversioned(key: TargetKey) -> TargetKey:
        # A baseline is there to compare versions, so the engine's name alone is enough.
        return key._replace(engine="" if single else split_engine(key.engine)[0])

    taken, paired = set(map(unversioned, ours)), {}
    for key in ours:
        same = [old for old in theirs if unversioned(old)[:2] == unversioned(key)[:2]]
        # Options may change too, where that leaves no doubt about which earlier set is meant.
        free = [old for old in same if unversioned(old) not in taken]
        found = [old for old in same if old.options == key.options]
        found = found or (free if len({old.options for old in free}) == 1 else [])
        paired[key] = sorted(found, key=lambda old: old.engine != key.engine)
    return paired


def _change(
    check: Check,
    kind: ChangeKind,
    reason: str,
    before: Check | None = None,
    *,
    blocks: bool = False,
) -> Change:
    return Change(
        kind=kind,
        reason=reason,
        **target_of(check)._asdict(),
        check=check.id,
        blocks=blocks,
        before=before.evidence.actual if before else None,
    )


def _changes(
    check: Check, before: Check | None, thresholds: Thresholds, has_baseline: bool
) -> Iterator[Change]:
    comparable = before is not None and before.inputs == check.inputs
    failed_before = comparable and before is not None and before.status in FAILING
    # A `known` failure is excused by its entry, which may cover only one stage or reference.
    accepted = comparable and before is not None and before.status == "fail"
    if check.status == "fail" and not accepted:
        yield _change(check, "newly failing", check.reason, before, blocks=True)
        return
    if check.status == "fail":
        yield _change(check, "still failing", check.reason)
    elif check.status == "pass" and check.listed:
        yield _change(check, "fixed", "It passes now; remove it from [[known]] in harness.toml.")
    elif check.status == "pass" and failed_before:
        yield _change(check, "fixed", "It failed in the baseline and passes now.")
    elif check.status == "skip" and before and before.status == "pass":
        yield _change(
            check, "missing", f"It passed in the baseline, and is skipped: {check.reason}"
        )
    if before is None:
        if has_baseline and check.score:
            yield _change(check, "new", "The baseline has no score for it.")
    elif not comparable and check.score:
        yield _change(check, "not comparable", "Its inputs are not those of the baseline.")
    elif check.status != "known":
        yield from _score_changes(check, before, thresholds)


def _score_changes(check: Check, before: Check, thresholds: Thresholds) -> Iterator[Change]:
    new, old = check.score, before.score
    if new is None or old is None:
        return
    jump = _cer_change(check, before) or 0.0
    rates = f"CER went from {old.cer or 0:.3f} to {new.cer or 0:.3f}."
    if new.repeats and not old.repeats:
        worse = f"The answer loops, with {new.repeats} repeats; in the baseline it did not."
    elif new.truncated and not old.truncated:
        worse = "The answer runs into the token limit; in the baseline it ended by itself."
    elif jump > thresholds.cer_jump:
        worse = rates
    else:
        if old.repeats and not new.repeats:
            yield _change(check, "better", "The baseline's loop is gone.", before)
        elif jump < -thresholds.cer_jump:
            yield _change(check, "better", rates, before)
        return
    yield _change(check, "worse", worse, before, blocks=True)


def _cer_change(check: Check, before: Check | None) -> float | None:
    if not (before and before.inputs == check.inputs and check.score and before.score):
        return None
    new, old = check.score, before.score
    # Inside a loop one tie changes all that follows, so two loops' rates say nothing.
    if new.cer is None or old.cer is None or (new.repeats and old.repeats):
        return None
    return new.cer - old.cer


def _drift(pairs: list[tuple[Check, Check | None]], thresholds: Thresholds) -> Iterator[Change]:
    groups: dict[tuple[TargetKey, str], list[float]] = defaultdict(list)
    for check, before in pairs:
        if (delta := _cer_change(check, before)) is not None:
            groups[target_of(check), check.scenario].append(delta)
    for (target, scenario), deltas in groups.items():
        mean, low, high = interval(deltas)
        if low > thresholds.cer_drift:
            reason = (
                f"CER rose by {mean:.3f} on average over {len(deltas)} {scenario} cases "
                f"(95% interval {low:.3f} to {high:.3f})."
            )
            yield Change(kind="drift", reason=reason, blocks=True, **target._asdict())


def _missing(pairs: list[tuple[Check, Check | None]], baseline: Run) -> Iterator[Change]:
    """The baseline's checks that this run lacks, in the scenarios that it ran."""
    matched = [before for _, before in pairs if before]
    ran = {(target_of(before), before.scenario) for before in matched}
    seen = {id(before) for before in matched}
    for check in baseline.checks:
        if id(check) not in seen and (target_of(check), check.scenario) in ran:
            yield _change(check, "missing", "It is in the baseline but not in this run.")


def _outcome(run: Run, changes: list[Change]) -> tuple[Outcome, str]:
    counts = run.counts()
    blocking = sum(change.blocks for change in changes)
    unfinished = ""
    if not run.complete:
        unfinished = f"The run stopped after {len(run.done)} of {run.units} parts; use --resume."
    shard = (
        f"shard {run.shards[0]} of {run.shard_count}" if len(run.shards) < run.shard_count else ""
    )
    if blocking:
        found = f"{counted(blocking, 'problem')} {'blocks' if blocking == 1 else 'block'} the gate."
        return "failed", f"{found} {unfinished}".strip()
    if unfinished:
        return "not judged", unfinished
    if counts["error"]:
        return "not judged", f"{counted(counts['error'], 'check')} could not be made."
    if not (counts["pass"] or counts["fail"] or counts["known"]):
        return "not judged", "Nothing was checked."
    old = counts["fail"] + counts["known"]
    headline = f"{counted(counts['pass'], 'check')} passed" + (f" in {shard}" if shard else "")
    return "passed", headline + (f"; {old} failed as expected." if old else ".")
