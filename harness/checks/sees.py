"""A real model answers questions about drawn pictures.

A miss counts against the engine only if the reference gets that question right or, where no
reference answers it, the engine gets the question's controls right.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from harness.cases.drawn import SKILLS, Question, Skill, Trial
from harness.checks.common.comparing import different, with_logprobs
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask, past_thinking
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged
from harness.core.errors import HarnessError
from harness.core.generation import Exchange, NoAnswerError
from harness.core.request import prompt
from harness.judge.claims.reading import Names

# A failure takes so many misses that count, and no right trial. Whatever a model's chance of a
# right answer is, luck gives that less than once in 4,000.
MISSES = 8
DOUBTS = 3  # misses that do not count, after which the model is taken to be too weak
ANSWER_TOKENS = 96  # a model may describe the picture before it comes to the word
_NOISE = "A twin's text is noise, so this needs a real model."


def plan(subject: Subject) -> Iterator[Planned]:
    for name, skill in SKILLS.items():
        yield name, partial(_check, subject, skill)


def _check(subject: Subject, skill: Skill) -> Finding:
    if subject.card.twin:
        return Finding("skip", _NOISE, code="unsupported", listed=_NOISE)
    return isolated(subject, lambda ask: _Quiz(subject, skill, ask).finding())


@dataclass
class _Quiz:
    subject: Subject
    skill: Skill
    ask: Ask
    answers: dict[tuple[Ask, str], Exchange] = field(default_factory=dict)  # trials share controls

    def finding(self) -> Finding:
        findings = []
        for draw in self.skill.trials:
            findings.append(self._repeat(draw))
            if findings[-1].failed:
                return findings[-1]
        shown = [one for finding in findings for one in finding.evidence.exchanges]
        passed = Finding("pass", self.skill.passed).showing(exchanges=shown)
        return next((one for one in findings if not one.passed), passed)

    def _repeat(self, draw: Callable[[int], Trial]) -> Finding:
        right: list[Exchange] = []
        counted: list[tuple[Names, str]] = []
        doubts: list[tuple[Names, str]] = []
        # A recording must hold all that a broken engine may later be asked.
        enough = MISSES if self.subject.offers("recorded") else self.skill.enough
        while len(counted) < MISSES and len(doubts) < DOUBTS:
            trial = draw(self.subject.seed + len(right) + len(counted) + len(doubts))
            if not (missed := self._missed(self.ask, trial.questions)):
                right.append(self._claim(self.ask, trial.questions[0]).of)
                if len(right) == enough:
                    return Finding("pass", "").showing(exchanges=right)
            elif right:
                doubts.append((missed, "it is right at other times"))
            else:
                counts, why = self._counts(trial)
                (counted if counts else doubts).append((missed, why))
        if len(counted) == MISSES:
            missed, why = counted[0]
            if why != self.skill.control or not self._may_be_weakness(missed.of, counted[1][0].of):
                says = f"$detail, and {MISSES} such pictures were missed, though {why}"
                shown = {"Answers": "\n".join(f"{c.value}: {c.of.content}" for c, _ in counted)}
                return judged(self.subject, "", replace(missed, says=says)).showing(shown)
            doubts.append((missed, "the image does change the answer or its probabilities"))
        missed, why = doubts[-1]
        finding = judged(self.subject, "", missed).showing(claims=())
        advice = "" if self.subject.reference else ". To judge it, name a reference with --against"
        reason = f"{finding.reason.rstrip('.')}, but the model may be too weak: {why}{advice}"
        return replace(finding, status="skip", code="inconclusive", reason=reason)

    def _counts(self, trial: Trial) -> tuple[bool, str]:
        """Whether the model is shown to be up to the trial, and the reason."""
        if reference := self.subject.reference:
            try:
                if self._missed(reference.ask, trial.questions):
                    return False, f"{reference.setup.engine} misses it too"
                return True, f"{reference.setup.engine} gets them right"
            except (NoAnswerError, HarnessError):
                pass  # it cannot start, or has no answer to this
        if not trial.controls:
            return False, "only a reference's answer could show otherwise"
        if self._missed(self.ask, trial.controls):
            return False, "no control picture shows that it can do this"
        return True, self.skill.control

    def _may_be_weakness(self, *misses: Exchange) -> bool:
        """A model may overlook an image, but only an engine keeps it from having any effect."""
        if not self.skill.weak_control:
            return False
        one, other = (self.ask(with_logprobs(self.subject, e.request), e.label) for e in misses)
        return different(self.subject, one, other).passed

    def _missed(self, ask: Ask, questions: tuple[Question, ...]) -> Names | None:
        claims = (self._claim(ask, question) for question in questions)
        return next((claim for claim in claims if not judged(self.subject, "", claim).passed), None)

    def _claim(self, ask: Ask, question: Question) -> Names:
        request = prompt(*question.parts(self.subject.card.prompt), max_tokens=ANSWER_TOKENS)
        if (key := (ask, request.fingerprint())) not in self.answers:
            self.answers[key] = past_thinking(ask, request, question.about)
        if (exchange := self.answers[key]).failure:
            raise NoAnswerError(exchange)
        return Names(exchange, question.word, question.wrong)


SCENARIO = Scenario("sees", plan, ignores=lambda card: bool(card.twin), about_images=("*",))
