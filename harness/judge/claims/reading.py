"""Claims on what an answer says: its error rate, a loop, and passages that it has or lacks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.core.answer_text import normalise, trimmed, without_thinking
from harness.core.text import quoted, quoted_at_parting
from harness.judge.claims.claim import Claim, Context, Judgement, text_of
from harness.judge.edits import distance, prefix_distances
from harness.judge.loops.detect import detect_loop

_EMPHASIS = re.compile(r"\*{1,3}|(?<!\w)_{1,3}|_{1,3}(?!\w)|</?[bi]>")


def _transcript(claim: Claim, context: Context) -> str:
    """The answer without the model's thinking, and without the markup that its card strips."""
    text = without_thinking(text_of(claim.of))
    for pattern in context.strip:
        text = re.sub(pattern, " ", text)
    return text


@dataclass(frozen=True)
class MaxErrorRate(Claim):
    kind = "cer"
    value: float
    accepted: Sequence[str] = ()  # where several answers are right

    def test(self, context: Context) -> Judgement:
        text = normalise(_transcript(self, context))
        references = map(normalise, self.accepted or [context.expected or ""])
        rate = min(distance(text, one) / max(len(one), 1) for one in references)
        reason = f"{self.of.label} is read with a CER of {rate:.3f}, over {self.value:g}"
        code = "unreadable" if text else "empty"
        return Judgement("fail", reason, code, rate, rate).unless(rate <= self.value)


class NoLoop(Claim):
    """What the expected text repeats as often is no loop."""

    kind = "no_loop"

    def test(self, context: Context) -> Judgement:
        loop, repeats = detect_loop(_transcript(self, context), context.expected)
        return Judgement("fail", f"The answer loops, with {loop}", "loop", repeats).unless(not loop)


@dataclass(frozen=True)
class MaxCopies(Claim):
    """A loop may count upwards, so all numbers are one. Only older files have this claim."""

    kind = "copies"
    value: int
    passage: str

    def test(self, context: Context) -> Judgement:
        texts = (self.passage, _transcript(self, context))
        passage, text = (re.sub(r"\d+", "0", normalise(one)) for one in texts)
        count = text.count(passage or " ")
        reason = f"{self.of.label} has {count} copies of {quoted(self.passage)}"
        return Judgement("fail", reason, "loop", count).unless(count <= self.value)


@dataclass(frozen=True)
class _Passage(Claim):
    model_bound = True
    fault = "says {} and not {}"  # the two texts from where they part, and then all of `value`
    value: str

    def holds(self, text: str) -> bool:
        raise NotImplementedError

    def test(self, context: Context) -> Judgement:
        text = text_of(self.of)
        fault = self.fault.format(*quoted_at_parting(text, self.value), quoted(self.value))
        return Judgement("fail", f"{self.of.label} {fault}").unless(self.holds(text))


class IsText(_Passage):
    kind = "text"

    def holds(self, text: str) -> bool:
        return trimmed(text) == trimmed(self.value)


class IsNotText(_Passage):
    kind, fault = "differs", "says {2}, which is wrong"

    def holds(self, text: str) -> bool:
        return trimmed(text) != trimmed(self.value)


class Contains(_Passage):
    kind = "contains"

    def holds(self, text: str) -> bool:
        return normalise(self.value) in normalise(text)


class Lacks(_Passage):
    kind, fault, model_bound = "lacks", "has {2} in its answer", False

    def holds(self, text: str) -> bool:
        return self.value not in text


class AvoidsOpening(_Passage):
    kind, fault = "avoids", "begins with {2}, which is wrong"

    def holds(self, text: str) -> bool:
        return not trimmed(text).startswith(trimmed(self.value))


@dataclass(frozen=True)
class Names(Claim):
    """The answer has the word `value`, in any case, and not the word `wrong`."""

    kind, model_bound = "names", True
    value: str
    wrong: str = ""

    def test(self, context: Context) -> Judgement:
        text = _transcript(self, context).strip()
        words = re.findall("[a-z]+", text.lower())
        holds = self.value.lower() in words and self.wrong.lower() not in words
        reason = f"Asked for {self.of.label}, it says {quoted(text)} and not {quoted(self.value)}"
        return Judgement("fail", reason).unless(holds)


@dataclass(frozen=True)
class ObeysRule(Claim):
    """A dataset's `TextRule`: `text` is present, is absent, or comes before `then`."""

    kind = "rule"
    rule: Literal["present", "absent", "order"]
    text: str
    then: str = ""
    max_diffs: int = 0
    case_sensitive: bool = True
    first_n: int | None = None
    last_n: int | None = None

    def test(self, context: Context) -> Judgement:
        def plain(value: str) -> str:
            unmarked = _EMPHASIS.sub("", value.replace("<br>", " ").replace("<br/>", " "))
            return normalise(unmarked, keep_case=self.case_sensitive)

        answer, place = plain(_transcript(self, context)), "the answer"
        first, then = self.text, self.then
        if self.first_n or self.last_n:
            tail = answer[-self.last_n :] if self.last_n else ""
            answer = f"{answer[: self.first_n or 0]}\n{tail}"
            ends = (("first", self.first_n), ("last", self.last_n))
            place += "'s " + " or ".join(f"{end} {n}" for end, n in ends if n) + " characters"
        if not (found := _match_ends(plain(first), answer, self.max_diffs)):
            holds, reason = self.rule == "absent", f"{first!r} is not in {place}"
        elif self.rule != "order":
            holds = self.rule == "present"
            reason = f"{first!r} is in {place}" + ("" if holds else ", and should not be")
        elif later := _match_ends(plain(then), answer, self.max_diffs):
            holds = found[0] - len(plain(first)) < later[-1] - len(plain(then))
            reason = f"{first!r} comes {'before' if holds else 'after'} {then!r}"
        else:
            holds, reason = False, f"{then!r} is not in {place}"
        return Judgement("pass" if holds else "fail", reason)


def _match_ends(passage: str, text: str, max_diffs: int) -> list[int]:
    """Every offset at which a copy of `passage` with at most `max_diffs` edits ends."""
    edits = prefix_distances(text, passage, anywhere=True)
    return [end for end, count in enumerate(edits) if count <= max_diffs]
