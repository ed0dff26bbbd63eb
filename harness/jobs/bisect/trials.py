"""The attempts that a bisect has made so far, and what they say of each revision."""

from collections.abc import Sequence

from harness.core.check import Status
from harness.jobs.bisect.examine import Attempt, Question, examine
from harness.jobs.bisect.odds import Odds, judged, mixed
from harness.jobs.bisect.revisions import RevisionRange
from harness.results.bisect import Revision, Trial


class Trials:
    def __init__(
        self, span: RevisionRange, question: Question, check: str, saved: Sequence[Trial]
    ) -> None:
        self._span, self._question, self._check = span, question, check
        self._trials = {trial.revision: trial for trial in saved}
        self._examples = {(t.revision, t.check.status): t.check for t in saved if t.check}

    def attempt(self, revision: Revision) -> tuple[Status, str]:
        examined = examine(self._span, revision, self._question, self._check)
        if (good := self._examples.get((self._span.good, "pass"))) and good.score:
            examined = examined.against([good], self._question.thresholds)
        return self.add(revision, examined)

    def add(self, revision: Revision, examined: Attempt) -> tuple[Status, str]:
        check = examined.checks.get(self._check)
        status: Status = check.status if check else "error"
        reason = check.reason if check else examined.problem or f"It has no check {self._check}."
        bad_end = self._trials.get(self._span.bad)
        followed = revision == self._span.bad or (bad_end and not bad_end.answers)
        if status == "fail" and not examined.answers and not followed:
            status, reason = "error", f"It answers no request, which is another failure. {reason}"
        elif check:
            self._examples[revision, status] = check
        self._trials[revision] = Trial(
            revision=revision,
            side="skip",
            reason=reason,
            attempts=(*self.attempts(revision), status),
            answers=examined.answers,
            versions=examined.versions,
            info=examined.info,
            log=examined.log or (check.evidence.log if check and status == "error" else ""),
        )
        return status, reason

    def attempts(self, revision: Revision) -> tuple[Status, ...]:
        return self._trials[revision].attempts if revision in self._trials else ()

    @property
    def flaky(self) -> bool:
        return any(mixed(trial.attempts) for trial in self._trials.values())

    @property
    def odds(self) -> Odds:
        return Odds.from_ends(self.attempts(self._span.good), self.attempts(self._span.bad))

    def trial(self, revision: Revision) -> Trial:
        """The side is computed each time, since retesting the ends changes the odds."""
        trial = self._trials[revision]
        side = self.odds.side(trial.attempts)
        if side == "skip":
            return trial.replace(check=self._examples.get((revision, trial.attempts[-1])))
        check = self._examples.get((revision, "fail" if side == "bad" else "pass"))
        reason = check.reason if check else ""
        if mixed(trial.attempts):
            count = f"It failed {trial.attempts.count('fail')} of {judged(trial.attempts)} times."
            reason = f"{count} {reason}".strip()
        return trial.replace(side=side, check=check, reason=reason or trial.reason, log="")

    def all(self) -> tuple[Trial, ...]:
        return tuple(self.trial(revision) for revision in self._trials)
