"""What a finished bisect says."""

from harness.jobs.bisect.odds import judged, mixed
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.bisect.survey import Survey
from harness.results.bisect import Bisection, Revision, Transition, Trial

_VERBS = {"broke": "broke", "fixed": "was fixed"}
_SOMETIMES = "If the fault shows only sometimes, raise --tries."


def concluded(record: Bisection, span: RevisionRange) -> Bisection:
    """The outcome of following one check."""
    notes = list(record.notes)
    if flaky := [trial.revision.name for trial in record.trials if mixed(trial.attempts)]:
        notes.append(
            f"{record.check} both passed and failed at {', '.join(flaky)}, so each side of a "
            "change was tried until the odds were clear."
        )
    if record.transitions:
        exact = all(len(transition.suspects) == 1 for transition in record.transitions)
        outcome = "found" if exact else "range"
        headline = _changes(record, span)
    else:
        outcome, headline = _no_change(record, span)
        notes += [_SOMETIMES] if outcome == "no regression" else []
    return record.replace(outcome=outcome, headline=headline, notes=tuple(notes))


def without_a_check(record: Bisection, survey: Survey) -> Bisection:
    """The outcome when the survey found nothing to follow."""
    span = survey.span
    trials = {revision: _surveyed(survey, revision) for revision in list(survey.attempts)}
    record = record.replace(trials=tuple(trials.values()))
    good, bad = span.good, span.bad
    if untested := _untested_end(trials[good], trials[bad]):
        return record.replace(outcome="not judged", headline=untested)
    failing, passing = survey.having(bad, "fail"), survey.having(bad, "pass")
    if reversed_ := [check for check in survey.having(good, "fail") if check in passing]:
        return record.replace(outcome="not judged", headline=_swapped(reversed_[0], good, bad))
    if failing:
        headline = (
            f"No check passes at {good.name} and fails at {bad.name}: what fails there "
            f"({', '.join(failing)}) does not pass at the good end either. Try another --good."
        )
        return record.replace(outcome="not judged", headline=headline)
    headline = f"No regression between these: {good.name} and {bad.name} pass every check made."
    scenarios = ", ".join(scenario.name for scenario in survey.question.scenarios)
    notes = (f"The scenarios were: {scenarios}. Name others with --scenario.", _SOMETIMES)
    return record.replace(outcome="no regression", headline=headline, notes=notes)


def _surveyed(survey: Survey, revision: Revision) -> Trial:
    first = survey.attempts[revision][0]
    failed, passed = survey.having(revision, "fail"), survey.having(revision, "pass")
    trial = Trial(revision=revision, side="skip", reason="", versions=first.versions, log=first.log)
    if failed:
        return trial.replace(side="bad", reason=f"It failed {', '.join(failed)}.")
    if passed:
        return trial.replace(side="good", reason=f"It passed {', '.join(passed)}.")
    reasons = [check.reason for check in first.checks.values()]
    return trial.replace(reason=first.problem or next(iter(reasons), "It has no checks."))


def _changes(record: Bisection, span: RevisionRange) -> str:
    if len(record.transitions) > 1:
        told = [f"{_VERBS[t.kind]} in {_which(t)}" for t in record.transitions]
        return f"{record.check} {', '.join(told[:-1])} and {told[-1]}."
    [transition] = record.transitions
    what = f"first bad {span.noun}" if transition.kind == "broke" else f"{span.noun} that fixed it"
    where = f"{record.check} {_VERBS[transition.kind]} after {transition.before.revision.name}"
    if len(transition.suspects) > 1:
        return f"{where}: the {what} is {_which(transition)}; the others could not be tested."
    title = transition.after.revision.title
    return f"{where}: the {what} is {_which(transition)}{f' ({title})' if title else ''}."


def _which(transition: Transition) -> str:
    first, last = transition.suspects[0].name, transition.suspects[-1].name
    count = len(transition.suspects)
    return last if count == 1 else f"one of the {count} from {first} to {last}"


def _no_change(record: Bisection, span: RevisionRange) -> tuple[str, str]:
    trials = {trial.revision: trial for trial in record.trials}
    good, bad = trials[span.good], trials[span.bad]
    both = f"both {span.good.name} and {span.bad.name}"
    if untested := _untested_end(good, bad):
        return "not judged", untested
    if mixed(good.attempts) or mixed(bad.attempts):
        counts = " and ".join(
            f"{end.attempts.count('fail')} of {judged(end.attempts)} times at {end.revision.name}"
            for end in (good, bad)
        )
        return "not judged", f"{record.check} is too flaky to follow: it failed {counts}."
    if good.side == bad.side == "good":
        between = f", and at every {span.noun} that could be tested" if record.scan else ""
        return (
            "no regression",
            f"No regression between these: {record.check} passes at {both}{between}.",
        )
    if good.side == bad.side:
        return "not judged", f"{record.check} fails at {both}. Try another --good."
    return "not judged", _swapped(str(record.check), span.good, span.bad)


def _untested_end(good: Trial, bad: Trial) -> str | None:
    for flag, end in (("--good", good), ("--bad", bad)):
        if end.side == "skip":
            return f"{flag} {end.revision.name} cannot be tested. {end.reason}"
    return None


def _swapped(check: str, good: Revision, bad: Revision) -> str:
    return f"{check} fails at --good {good.name} and passes at --bad {bad.name}. Swap the two."
