"""Choosing the one check that a bisect follows."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.core.check import Status
from harness.core.errors import unknown_name
from harness.jobs.bisect.examine import Attempt, Question, examine
from harness.jobs.bisect.revisions import RevisionRange
from harness.results.bisect import Revision


@dataclass
class Survey:
    """The attempts that were made to choose a check. They count towards its trials."""

    span: RevisionRange
    question: Question
    say: Callable[[str], None]
    attempts: dict[Revision, list[Attempt]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    def choose(self) -> str | None:
        """The check to follow; None if an end cannot be tested or no check differs."""
        good, bad, wanted = self.span.good, self.span.bad, self.question.check
        ends = [self._examine(good, wanted), self._examine(bad, wanted)]
        offered = {id_ for end in ends for id_ in end.offered}
        if wanted and offered and wanted not in offered:
            raise unknown_name("check", wanted, offered)
        if wanted:
            return wanted
        if self.question.scan:
            return self._steadiest(self._differing(good, bad)) or self._first_to_vary()
        if any(end.problem for end in ends):
            return None
        # A flaky fault may not have shown yet, or the good end may have had a false alarm.
        while not self._differing(good, bad) and len(self.attempts[bad]) < self.question.tries:
            self._examine(bad, None)
            if self.having(good, "fail"):
                self._examine(good, None)
        return self._steadiest(self._differing(good, bad))

    def instead_of(self, check: str) -> str | None:
        """Another check that differs between the ends, after one proved too flaky."""
        self.dropped.append(check)
        self.notes = [f"Too flaky to follow: {', '.join(self.dropped)}."]
        return self._steadiest(self._differing(self.span.good, self.span.bad))

    def statuses(self, revision: Revision, check: str) -> list[Status]:
        return [one.checks[check].status for one in self.attempts[revision] if check in one.checks]

    def having(self, revision: Revision, status: Status) -> list[str]:
        ids = dict.fromkeys(id_ for one in self.attempts[revision] for id_ in one.checks)
        return [id_ for id_ in ids if status in self.statuses(revision, id_)]

    def _differing(self, good: Revision, bad: Revision) -> list[str]:
        usable = set(self.having(good, "pass")) - set(self.dropped)
        return [id_ for id_ in self.having(bad, "fail") if id_ in usable]

    def _steadiest(self, candidates: list[str]) -> str | None:
        """The first that gives the same result at every try, or else the one nearest to that."""
        good, bad = self.span.good, self.span.bad
        surprises = {}
        for check in candidates:
            for end in (good, bad):
                for _ in range(self.question.tries - len(self.statuses(end, check))):
                    self._examine(end, check)
            surprises[check] = sum(status != "pass" for status in self.statuses(good, check))
            surprises[check] += sum(status != "fail" for status in self.statuses(bad, check))
            if not surprises[check]:
                break
        chosen = min(surprises, key=surprises.__getitem__, default=None)
        if others := [check for check in candidates if check != chosen]:
            self.notes.append(
                f"Other checks differed between the ends: {', '.join(others)}. "
                "Follow one of them with --check."
            )
        return chosen

    def _first_to_vary(self) -> str | None:
        """In a scan, the ends may agree on every check while the middle does not."""
        passed: set[str] = set()
        failed: list[str] = []
        for revision in (self.span.good, self.span.bad, *self.span.revisions[1:-1]):
            if not self.attempts[revision]:
                self._examine(revision, None)
            if self.attempts[revision][0].answers:
                passed.update(self.having(revision, "pass"))
                failed += self.having(revision, "fail")
            if varying := [check for check in failed if check in passed]:
                return varying[0]
        return None

    def _examine(self, revision: Revision, only: str | None) -> Attempt:
        examined = examine(self.span, revision, self.question, only)
        if first := self.attempts[self.span.good][:1]:
            examined = examined.against(first[0].checks.values(), self.question.thresholds)
        self.attempts[revision].append(examined)
        failed = [id_ for id_, check in examined.checks.items() if check.status == "fail"]
        made = only or f"{len(examined.checks)} checks"
        result = f"failed {', '.join(failed)}" if failed else f"no failure in {made}"
        self.say(f"{revision.name}: {examined.problem or result}")
        return examined
