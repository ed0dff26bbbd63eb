"""The verdict on a run, alone or against a baseline."""

from collections import defaultdict
from collections.abc import Iterator

from harness.core.check import OPTIONAL, UNPARSED
from harness.core.text import counted, few
from harness.jobs.run.changes import JUDGED, change, check_changes, drift, is_scored
from harness.jobs.run.pairing import Pair, counterparts, engine_name, pair_checks
from harness.results.entries import by_cause, entries_of
from harness.results.failures import UNREADABLE
from harness.results.run import Change, Outcome, Run, TargetKey, Verdict, target_of
from harness.results.unjudged import unjudged

Paired = dict[TargetKey, list[TargetKey]]

_NO_CALL = (
    "Every tool call came back as text. Turn the engine's tool parser on or, if it has none for "
    "these templates, accept the run."
)


def gate(
    run: Run, baseline: Run | None = None, *, name: str | None = None, across_engines: bool = False
) -> Run:
    """The run with its verdict. A `name` without a `baseline` is that of a missing file."""
    if run.base:
        earlier = [check.base for check in run.checks if check.base]
        commit = "" if run.base.is_release else f" ({run.base.commit[:8]})"
        baseline, name = Run(checks=earlier), run.base.name + commit
    paired = counterparts(run, baseline or Run(), across_engines)
    pairs = pair_checks(run, baseline or Run(), paired)
    changes = [found for pair in pairs for found in check_changes(pair, run, baseline)]
    changes += [*drift(pairs, run.thresholds), *_unreadable(pairs)]
    note = f"The baseline {name} does not exist, so no score was gated." if name else ""
    if run.base:
        note = _coverage(run)
        changes += unjudged(run)
        if note and run.base.strict_lines and not run.base.files:  # a record without places
            changes.append(Change(kind="untested", reason=note, blocks=True, engine="", model=""))
    elif baseline:
        changes += [*_unpaired(run, baseline, paired), *_missing(run, baseline, paired)]
        unpaired = [str(key) for key, found in paired.items() if not found]
        which = unpaired[0] if len(unpaired) == 1 else f"{len(unpaired)} of these models"
        note = f"The baseline has no results for {which}." if unpaired else ""
    read = [check.score for check in run.checks if check.scenario == "ocr" and check.score]
    has_rules = any(
        check.scenario == "ocr" and not check.score for check in run.checks if check.inputs
    )
    if read and not has_rules and not any(score.characters for score in read):
        note += " No case has a reference text, so only loops and empty answers were looked for."
    outcome, headline = _outcome(run, changes, pairs)
    verdict = Verdict(
        outcome=outcome,
        headline=f"{headline} {note.strip()}".strip(),
        changes=tuple(changes),
        baseline=name if baseline else None,
    )
    return run.replace(verdict=verdict)


def _coverage(run: Run) -> str:
    """So that a pass never stands for lines that nothing looked at."""
    untested = sum(map(len, run.untested().values()))
    changed = sum(map(len, run.base.lines.values())) if run.base else 0
    accepted = {place.title for place in run.base.places if place.accepted} if run.base else ()
    jobs = sorted({*run.base.out_of_scope.values()}) if run.base else []
    files = few([*run.base.out_of_scope], 3) if run.base and jobs else ""
    notes = {
        f"Out of scope, and so not tested: {', '.join(jobs)} ({files}).": jobs,
        f"No judged check ran {untested:,} of {counted(changed, 'changed line')}.": untested,
        f"Accepted unjudged: {counted(len(accepted), 'changed part')}.": accepted,
    }
    return " ".join(sentence for sentence, holds in notes.items() if holds)


def _unreadable(pairs: list[Pair]) -> Iterator[Change]:
    """A page that nobody is to blame for is a skip, but a run of mostly such pages is no pass."""
    pages: dict[TargetKey, list[bool]] = defaultdict(list)
    for check, before in pairs:
        unread = check.status == "skip" and check.code in (*UNREADABLE, "refused")
        accepted = check.listed or is_scored((check, before))
        if check.scenario == "ocr" and (check.score or unread):
            pages[target_of(check)].append(unread and not accepted)
    for target, lost in pages.items():
        if 2 * sum(lost) > len(lost):
            reason = (
                f"{sum(lost)} of {counted(len(lost), 'page')} looped, came back empty, were "
                "misread or were refused. Name a reference with --against, such as transformers, "
                "to learn whether the engine or the model is to blame."
            )
            yield Change(kind="unreadable", reason=reason, unjudged=True, **target._asdict())


def _parses_no_call(pairs: list[Pair]) -> Iterator[bool]:
    """For each engine that is run for its tools alone. A broken parser looks like a missing one."""
    targets: dict[TargetKey, list[Pair]] = defaultdict(list)
    for pair in pairs:
        targets[target_of(pair[0])].append(pair)
    for own in targets.values():
        calls = [(check, before) for check, before in own if check.id.endswith("/call")]
        is_unexpected = any(
            UNPARSED in check.evidence.facts and check.listed == OPTIONAL and not before
            for check, before in calls
        )
        is_judged = any(check.status in JUDGED for check, _ in calls)
        yield is_unexpected and not is_judged and all(c.scenario == "tools" for c, _ in own)


def _unpaired(run: Run, baseline: Run, paired: Paired) -> Iterator[Change]:
    """A baseline that stands for nothing in the run gates nothing."""
    if any(paired.values()) or not paired:
        return
    target, known = next(iter(paired)), baseline.targets()
    # The baseline of harness.toml is that of its matrix, and flags may well name something else.
    # A server is the exception, since it may answer to several names for one model.
    same_server = any(t.setup.is_server for t in run.tested) and any(
        engine_name(key.engine) == engine_name(target.engine) for key in known
    )
    if not run.ad_hoc or same_server:
        held = "; ".join(map(str, known[:3])) + ("; and others" if known[3:] else "")
        reason = (
            f"No check can be compared: this is {target}, and the baseline holds "
            f"{held or 'nothing'}. Use the same names, or accept this run."
        )
        yield Change(kind="not comparable", reason=reason, unjudged=True, **target._asdict())


def _missing(run: Run, baseline: Run, paired: Paired) -> Iterator[Change]:
    """The baseline's checks that the run lacks, though the user did not leave them out."""
    if run.narrowed or not run.finished or not any(paired.values()):
        return
    made = {(old, c.id) for c in run.checks for old in paired[target_of(c)]}
    ran = {(old, c.scenario) for c in run.checks for old in paired[target_of(c)]}
    for check in baseline.checks:
        key = target_of(check)
        if (key, check.id) not in made and (run.whole or (key, check.scenario) in ran):
            reason = "It is in the baseline but not in this run."
            yield change(check, "missing", reason, unjudged=True)


def _outcome(run: Run, changes: list[Change], pairs: list[Pair]) -> tuple[Outcome, str]:
    counts, gated_a_score = run.counts(), any(map(is_scored, pairs))
    blocking = sum(one.blocks for one in changes if not one.place)
    left = [one.place.name or one.place.file for one in changes if one.place]
    # A checkout's changed places say for themselves whether they were judged.
    is_checkout = run.base and not run.base.is_release
    seeing = (c.judged or (is_checkout and c.status == "pass") for c in run.checks)
    is_blind = run.base and run.finished and not any(seeing)
    lost = sum(one.unjudged for one in changes if one.check)
    again = "use --resume" if run.resumable else "repeat it"
    doubts = {
        f"The run stopped after {len(run.done)} of {run.units} parts; {again}.": not run.complete,
        f"{counted(counts['error'], 'check')} could not be made.": counts["error"],
        f"{counted(lost, 'result')} of the baseline could not be confirmed.": lost,
        f"The change was not judged in {few(left, 3)}.": left,
        "No check was judged on both sides.": is_blind,
        "Most pages could not be read.": any(one.kind == "unreadable" for one in changes),
        _NO_CALL: run.finished and any(_parses_no_call(pairs)),
        "Nothing was compared with the baseline.": any(
            one.kind == "not comparable" and not one.check for one in changes
        ),
    }
    doubt = " ".join(sentence for sentence, holds in doubts.items() if holds)
    if blocking:
        entries = entries_of(run, changes)
        causes = len(
            by_cause([one for one in entries if one.group == "blocking" and not one.place])
        )
        verb, checks = "blocks" if causes == 1 else "block", counted(blocking, "check")
        return "failed", f"{counted(causes, 'cause')} {verb} the gate, in {checks}. {doubt}".strip()
    if any(one.blocks for one in changes):
        return "failed", f"{doubt} Strict lines are on, so that blocks the gate."
    # A shard may get nothing to do, and only the merged run can tell whether a change was judged.
    is_left_to_merge = not run.finished and (run.base or not run.checks)
    if doubt or not (is_left_to_merge or gated_a_score or any(counts[s] for s in JUDGED)):
        return "not judged", doubt or "Nothing was checked."
    headline = f"{counted(counts['pass'], 'check')} passed"
    if not run.finished:
        headline += f" in shard {run.shards[0]} of {run.shard_count}"
    if fixed := len({(target_of(c), c.check) for c in changes if c.kind == "fixed" and run.base}):
        headline += f"; the change fixes {fixed}"
    expected = counts["fail"] + counts["known"]
    why = "on the base too, or as accepted" if run.base else "as expected"
    headline += f"; {expected} failed {why}." if expected else "."
    merging = " Merge the shards with 'harness report' for the verdict."
    return "passed", headline + (merging if is_left_to_merge else "")
