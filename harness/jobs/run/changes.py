"""How one check, and the scores of a dataset, differ from the baseline's."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from harness.core.check import OPTIONAL, Check, Status
from harness.core.score import Score
from harness.core.settings import Thresholds
from harness.core.text import first_line
from harness.jobs.run.answers import changed_answer
from harness.jobs.run.pairing import Pair, engine_name
from harness.judge.drift import interval
from harness.results.failures import NO_ANSWER, UNREADABLE, how_it_changed
from harness.results.run import Change, ChangeKind, Run, TargetKey, target_of

JUDGED: tuple[Status, ...] = ("pass", "fail", "known")
# Skips that are the engine's doing. After a pass they are regressions, and not just less evidence.
_WITHDRAWN = (*NO_ANSWER, *UNREADABLE, "unsupported")
_ROUNDING = 1e-9  # so that a change of exactly the threshold does not exceed it
_ONSET_SLACK = 50  # characters by which a tie can move the start of a loop, beyond halving it


def change(check: Check, kind: ChangeKind, reason: str, **fields: Any) -> Change:
    return Change(kind=kind, reason=reason, check=check.id, **target_of(check)._asdict(), **fields)


def check_changes(pair: Pair, run: Run, baseline: Run | None) -> Iterator[Change]:
    check, before = pair
    if check.fixed:
        yield change(check, "fixed", check.fixed)
    elif status_change := _status_change(check, before, run, baseline):
        yield status_change
        if status_change.blocks:
            return
    if before is None or not before.score:
        if baseline and check.score:
            yield change(check, "new", "The baseline has no score for it.")
    elif check.status in JUDGED and not is_scored(pair):
        reason = "Its image, prompt or reference text is not the baseline's, or it has no score."
        yield change(check, "not comparable", reason, unjudged=True)
    elif check.score and is_scored(pair):
        found = _score_change(check.score, before.score, run.thresholds)
        if found and check.status != "known":
            yield change(check, *found, blocks=found[0] == "worse", before=before.evidence.actual)
        elif not found:
            yield from _answer_change(check, before)


def _answer_change(check: Check, before: Check) -> Iterator[Change]:
    # A failure on either side has been judged as such.
    if check.scenario != "ocr" or check.fixed or {check.status, before.status} - {"pass", "skip"}:
        return
    ways = {(engine_name(one.engine), one.options) for one in (check, before)}
    if found := changed_answer(check, before, is_alike=len(ways) == 1):
        effect, reason = found
        stops = {"blocks": effect == "blocks", "unjudged": effect == "unjudged"}
        yield change(check, "changed", reason, before=before.evidence.actual, **stops)


def is_scored(pair: Pair) -> bool:
    """Whether the check's score can be compared with the baseline's."""
    check, before = pair
    return bool(before and before.inputs == check.inputs and check.score and before.score)


def _status_change(
    check: Check, before: Check | None, run: Run, baseline: Run | None
) -> Change | None:
    # A check that had no digest of its inputs may have gained one since.
    was = before.status if before and before.inputs in (None, check.inputs) else None
    actual = before and before.evidence.actual
    if before and check.status == was and was in ("fail", "known"):
        if how := how_it_changed(check, before):
            reason = f"{check.reason} The baseline failed {how}: {first_line(before.reason, 120)}"
            return change(check, "newly failing", reason, blocks=True, before=actual)
        return change(check, "still failing", check.reason) if was == "fail" else None
    # A `known` failure is excused by its entry alone, which may cover only one stage or reference.
    if check.status == "fail":
        return change(check, "newly failing", check.reason, blocks=True, before=actual)
    if check.status == "pass" and check.listed:
        return change(check, "fixed", "It passes now; remove it from [[known]] in harness.toml.")
    if check.status == "pass" and was in ("fail", "known"):
        return change(check, "fixed", "It failed in the baseline and passes now.")
    if check.status == "skip" and before and baseline and (before.status in JUDGED or before.score):
        return _skipped(check, before, run)
    return None


def _skipped(check: Check, before: Check, run: Run) -> Change | None:
    """Less evidence than the baseline had is never a pass, unless the user asked for it."""
    if is_scored((check, before)) and before.status == "skip":
        return None
    reason = f"{check.reason} The baseline could judge this."
    no_reference = bool(run.tested) and not run.whole and not run.tested_by(check).reference
    excused = (
        is_scored((check, before))  # its score is gated
        or check.listed not in (None, OPTIONAL)
        or (check.scenario == "crosscheck" and check.code not in _WITHDRAWN and no_reference)
    )
    if excused:
        return change(check, "newly skipped", reason)
    blocks = check.code in _WITHDRAWN and not check.score
    return change(check, "newly skipped", reason, blocks=blocks, unjudged=not blocks)


def _score_change(new: Score, old: Score, thresholds: Thresholds) -> tuple[ChangeKind, str] | None:
    jump = _cer_change(new, old) or 0.0
    rates = f"CER went from {old.cer or 0:.3f} to {new.cer or 0:.3f}."
    if new.repeats and not old.repeats:
        return "worse", f"The answer loops, with {new.repeats} repeats; in the baseline it did not."
    if new.loop and old.loop and new.loop.onset < old.loop.onset / 2 - _ONSET_SLACK:
        return "worse", (
            f"The answer loops from character {new.loop.onset:,}; "
            f"in the baseline it did from character {old.loop.onset:,}."
        )
    if new.truncated and not old.truncated:
        return "worse", "The answer runs into the token limit; in the baseline it ended by itself."
    if jump > thresholds.cer_jump + _ROUNDING:
        return "worse", rates
    if old.length and not new.length and (new.cer is None or new.cer >= (old.cer or 0) or old.loop):
        return "worse", "The answer is empty; in the baseline it was not."
    if old.repeats and not new.repeats:
        return "better", "The baseline's loop is gone."
    return ("better", rates) if jump < -thresholds.cer_jump else None


def _cer_change(new: Score, old: Score) -> float | None:
    # Inside a loop one tie changes all that follows, so the rates of two loops say nothing.
    if new.cer is None or old.cer is None or (new.repeats and old.repeats):
        return None
    return new.cer - old.cer


def drift(pairs: list[Pair], thresholds: Thresholds) -> Iterator[Change]:
    groups: dict[tuple[TargetKey, str], list[float]] = defaultdict(list)
    for check, before in filter(is_scored, pairs):
        assert check.score and before and before.score  # noqa: PT018
        if (delta := _cer_change(check.score, before.score)) is not None:
            groups[target_of(check), check.scenario].append(delta)
    for (target, scenario), deltas in groups.items():
        mean, low, high = interval(deltas)
        if low > thresholds.cer_drift + _ROUNDING:
            reason = (
                f"CER rose by {mean:.3f} on average over {len(deltas)} {scenario} cases "
                f"(95% interval {low:.3f} to {high:.3f})."
            )
            yield Change(kind="drift", reason=reason, blocks=True, **target._asdict())
