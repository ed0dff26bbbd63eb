"""Finding the revision at which a check changes sides.

Every step is chosen from the attempts made so far, so a resumed bisect simply goes on.
"""

import itertools
from collections.abc import Callable, Sequence

from harness.core.check import Status
from harness.jobs.bisect import conclusions
from harness.jobs.bisect.examine import Question
from harness.jobs.bisect.odds import (
    BOUNDARY_ODDS,
    FLAKY_END_ATTEMPTS,
    MAX_ATTEMPTS,
    STEP_ODDS,
    differ,
    judged,
    mixed,
)
from harness.jobs.bisect.revisions import RevisionRange
from harness.jobs.bisect.survey import Survey
from harness.jobs.bisect.trials import Trials
from harness.jobs.run.store import new_run
from harness.results.bisect import Bisection, Revision, Transition


def begin(span: RevisionRange, question: Question) -> Bisection:
    stamped = new_run(())
    return Bisection(
        created=stamped.created,
        command=stamped.command,
        question=question.digest(span),
        setup=span.setup,
        over=span.over,
        scan=question.scan,
        revisions=span.revisions,
    )


def bisect(
    span: RevisionRange,
    question: Question,
    start: Bisection,
    *,
    save: Callable[[Bisection], object] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
) -> Bisection:
    """Finish `start`, which is from `begin` or was last given to `save`."""
    survey = Survey(span, question, say)
    check = start.check or survey.choose()
    result = start if check else conclusions.without_a_check(start, survey)
    while check:
        say(f"Following {check}")
        chosen = start.replace(check=check, notes=(*start.notes, *survey.notes))
        result = _Search(survey, chosen, save).finish()
        too_flaky = not result.transitions and any(mixed(t.attempts) for t in result.trials)
        check = survey.instead_of(check) if too_flaky else None
    span.tidy({side.revision for t in result.transitions for side in (t.before, t.after)})
    return result


class _Search:
    def __init__(
        self, survey: Survey, start: Bisection, save: Callable[[Bisection], object]
    ) -> None:
        assert start.check
        self._span, self._question, self._say = survey.span, survey.question, survey.say
        self._start, self._save = start, save
        self._revisions = list(start.revisions)
        self._trials = Trials(survey.span, survey.question, start.check, start.trials)
        for revision, attempts in survey.attempts.items():
            for examined in attempts:
                if examined.problem or start.check in examined.checks:
                    self._trials.add(revision, examined)

    def finish(self) -> Bisection:
        self._save(self._record())
        while revision := self._next():
            status, reason = self._trials.attempt(revision)
            self._save(self._record())
            self._say(_progress(revision, status, reason))
        transitions = self._transitions() if self._question.scan or self._ends_differ() else []
        record = self._record().replace(transitions=tuple(transitions))
        return conclusions.concluded(record, self._span)

    def _record(self) -> Bisection:
        return self._start.replace(revisions=tuple(self._revisions), trials=self._trials.all())

    def _next(self) -> Revision | None:
        if end := self._unverified_end():
            return end
        if self._question.scan:
            if untried := [r for r in self._revisions if not self._trials.attempts(r)]:
                return untried[0]
        elif not self._ends_differ():
            return None
        for transition in self._transitions():
            if revision := self._narrow(transition) or self._enter_merge(transition):
                return revision
        return None

    def _ends_differ(self) -> bool:
        return differ(self._trials.attempts(self._span.good), self._trials.attempts(self._span.bad))

    def _unverified_end(self) -> Revision | None:
        ends = {end: self._trials.attempts(end) for end in (self._span.good, self._span.bad)}
        wanted = self._question.tries
        if self._trials.flaky:
            wanted = max(wanted, FLAKY_END_ATTEMPTS)
            if any(map(mixed, ends.values())) and not self._ends_differ():
                wanted = max(wanted, MAX_ATTEMPTS)
        end = min(ends, key=lambda end: len(ends[end]))
        if ends[end] and not all(map(judged, ends.values())):
            return None
        return end if len(ends[end]) < wanted else None

    def _transitions(self) -> list[Transition]:
        tried = [self._trials.trial(r) for r in self._revisions if self._trials.attempts(r)]
        place = {revision: index for index, revision in enumerate(self._revisions)}
        return [
            Transition(
                kind="broke" if after.side == "bad" else "fixed",
                before=before,
                after=after,
                suspects=self._revisions[place[before.revision] + 1 : place[after.revision] + 1],
            )
            for before, after in itertools.pairwise(t for t in tried if t.side != "skip")
            if before.side != after.side
        ]

    def _narrow(self, transition: Transition) -> Revision | None:
        sides = (transition.before.revision, transition.after.revision)
        if unsure := [side for side in sides if not self._settled(side, STEP_ODDS, 1)]:
            return unsure[0]
        if middle := self._middle(transition.suspects[:-1]):
            return middle
        tries = self._question.tries
        return next((s for s in sides if not self._settled(s, BOUNDARY_ODDS, tries)), None)

    def _middle(self, between: Sequence[Revision]) -> Revision | None:
        """The middle of the longest untried stretch, since a skip's neighbours often skip too."""
        groups = itertools.groupby(between, lambda r: bool(self._trials.attempts(r)))
        longest = max((list(group) for tried, group in groups if not tried), key=len, default=None)
        return longest[len(longest) // 2] if longest else None

    def _settled(self, revision: Revision, odds: float, tries: int) -> bool:
        attempts = self._trials.attempts(revision)
        if len(attempts) < tries:
            return False
        return not self._trials.flaky or self._trials.odds.settled(attempts, odds)

    def _enter_merge(self, transition: Transition) -> Revision | None:
        """Go on inside a merged branch, if the change is there and not in the merge itself."""
        before, after = transition.before, transition.after
        exact = len(transition.suspects) == 1
        branch = self._span.merged(before.revision, after.revision) if exact else ()
        if len(branch) < 2 or branch[-1] in self._revisions:
            return None
        for revision, side in ((branch[-1], after.side), (branch[0], before.side)):
            if not self._settled(revision, STEP_ODDS, 1):
                return revision
            if self._trials.trial(revision).side != side:
                return None
        place = self._revisions.index(after.revision)
        self._revisions[place:place] = branch[1:]
        return self._next()


def _progress(revision: Revision, status: Status, reason: str) -> str:
    if status == "pass":
        return f"{revision.name}: passed"
    return f"{revision.name}: {'failed' if status == 'fail' else 'skipped'}. {reason}"
