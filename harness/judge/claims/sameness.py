"""Claims that two answers are equal, or differ, by more than ties and the engine's own variation.

For an engine that varies, `controls` are more answers under the conditions of `other`, and
`repeats` are more under those of `of`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import comb
from statistics import median
from typing import TYPE_CHECKING

from harness.core.answer_text import trimmed
from harness.core.text import quoted, quoted_at_parting, shared_start
from harness.judge.claims.claim import PASS, Context, Judgement, Pair, said
from harness.judge.edits import distance

if TYPE_CHECKING:
    from harness.core.generation import Exchange

CANDIDATES = 5  # the log-probabilities to ask for at each step, so that a tie can be seen
# The chance that one comparison fails an engine that only varies. A run makes some hundreds.
FALSE_ALARM_RATE = 1e-5
FEWEST_REPEATS, MOST_REPEATS = 4, 40
_OPENING = 8  # characters; an answer that varies only a little shares these with some other
_ENDS = re.compile(r"[^!-~]*$|<.*>$")  # an end-of-sequence token, as servers spell it
_UNRELATED = 0.35  # answers further apart than this are never taken for one answer that varies


@dataclass(frozen=True, kw_only=True)
class SameText(Pair):
    kind, must_answer = "same_text", True
    until: str | None = None  # `other` is cut just before this stop string
    within: bool = False  # `other` need only be a part of the answer
    trimmed: bool = False  # white space at the ends does not count
    margin: Exchange | None = None  # `other` again, with log-probabilities
    tie: float = 0.0  # the largest lead, in nats, that rounding may overturn
    controls: Sequence[Exchange] = ()
    repeats: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        one, other, stop = self.of, self.other, self.until
        # A stream, a stop string and another route may each trim an answer.
        inexact = stop or self.trimmed or bool(one.answer.chunks) != bool(other.answer.chunks)

        def read(exchange: Exchange, *, cut: bool = False) -> str:
            text = said(exchange).partition(stop)[0] if cut and stop else said(exchange)
            return trimmed(text) if inexact else text

        got, wanted = read(one), read(other, cut=True)
        shown = ("one thing", "another") if context.twin else quoted_at_parting(got, wanted)
        reason = f"{one.label} said {shown[0]} where {other.label} said {shown[1]}"
        failure = Judgement("fail", reason, got=shown[0], wanted=shown[1])
        if self.repeats:
            controls = [wanted, *(read(control, cut=True) for control in self.controls)]
            return _within_variation(controls, [*map(read, self.repeats)]) or failure
        if got == wanted or (self.within and wanted and wanted in got):
            return PASS
        lead = lead_at_parting(self.margin, got) if self.margin else None
        if lead is not None and lead <= self.tie:
            return Judgement("pass", f"{one.label} parts at a tie, a lead of {lead:.2g} nats")
        return failure._replace(severity=_apart(got, wanted))


def _within_variation(controls: list[str], repeats: list[str]) -> Judgement | None:
    """An exact test: how many repeats lie further from the first control than any other control?

    If both come from one distribution, every ranking of their distances is equally likely.
    """
    anchor, *others = controls
    openings = [text[:_OPENING] for text in controls]
    furthest = max(_apart(anchor, text) for text in others)
    beyond = sum(_apart(anchor, text) > furthest for text in repeats)
    if comb(len(repeats), beyond) / comb(len(others) + len(repeats), beyond) <= FALSE_ALARM_RATE:
        return None
    if set(repeats) & set(controls) and all(text[:_OPENING] in openings for text in repeats):
        return Judgement("pass", "Asked again, the request gets an answer that its control gets")
    if 2 * sum(openings.count(opening) > 1 for opening in openings) < len(controls):
        if len(others) < 3 * FEWEST_REPEATS:
            return Judgement("skip", "More answers are needed to tell")
        # An engine whose answers cannot be compared leaves the gate blind, so it is no mere skip.
        detail = (
            f"The engine varies by itself: {len(controls)} equal requests from equal state got "
            f"{len(set(controls))} answers that differ from the start, so none can be compared"
        )
        return Judgement("error", detail, "varies")
    rare = len(repeats) >= FEWEST_REPEATS and beyond * 4 < len(repeats)
    if rare or len(repeats) >= MOST_REPEATS:
        return Judgement(
            "pass", f"The answers differ no more than {len(controls)} equal requests' do"
        )
    return Judgement("skip", "More answers are needed to tell")


def lead_at_parting(scored: Exchange, text: str, *, at_least: bool = False) -> float | None:
    """In nats, by how much an answer's token led the one with which `text` leaves it.

    Where that token is no candidate, `at_least` gives the lead over the last candidate.
    """

    def letters(piece: str) -> str:
        # A token that holds part of a character has no text of its own.
        return "".join(piece.encode("ascii", "ignore").decode().split())

    rest = letters(text)
    for step in () if scored.failure else scored.answer.steps or ():
        chosen = step.chosen
        if rest.startswith(letters(chosen.text)):
            rest = rest[len(letters(chosen.text)) :]
            continue
        rivals = [
            rival
            for rival in step.top
            if rival.text != chosen.text
            and (rest.startswith(letters(rival.text)) if rest else _ENDS.match(rival.text))
        ]
        # A blank rival leads into any text, so it counts only where no other does.
        rivals.sort(key=lambda rival: not letters(rival.text))
        rivals += step.top[1:][-1:] if at_least else ()
        return abs(float(chosen.logprob) - float(rivals[0].logprob)) if rivals else None
    return None


@dataclass(frozen=True, kw_only=True)
class DifferentText(Pair):
    """The model got another input, in `of` or in one of `tries`."""

    kind = "different_text"
    may_agree: bool = False  # equal texts can be right, so only equal log-probabilities fail
    slack: float = 0.0  # how far log-probabilities may move with no change of the input
    tries: Sequence[Exchange] = ()
    controls: Sequence[Exchange] = ()
    repeats: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        one, other = self.of, self.other
        same = "the same answer" + ("" if context.twin else f", {quoted(said(one))}")
        failure = Judgement("fail", f"{one.label} and {other.label} get {same}", got=same)
        if self.repeats:
            if _separate([*map(said, (one, *self.repeats))], [*map(said, (other, *self.controls))]):
                return PASS
        elif any(said(tried) != said(other) for tried in (one, *self.tries)):
            return PASS
        elif any(logprob < -0.01 for logprob in _logprobs(one)) and _logprobs(other):
            # Certain tokens say nothing: they round to zero whatever the input was.
            shift = max(abs(a - b) for a, b in zip(_logprobs(one), _logprobs(other), strict=False))
            if shift > self.slack or not shift:
                return failure.unless(shift)
        if self.may_agree:
            return Judgement(
                "skip", "The text is the same either way, and the engine shows no more"
            )
        return failure


def _logprobs(exchange: Exchange) -> list[float]:
    candidates = (c for step in exchange.answer.steps or () for c in (step.chosen, *step.top))
    return [max(float(candidate.logprob), -1e4) for candidate in candidates]


def _separate(ours: list[str], theirs: list[str]) -> bool:
    """Whether the two groups lie further from each other than a text lies from its own group."""
    between = min(_apart(a, b) for a, b in product(ours, theirs))
    within = median(
        min(_apart(text, rival) for rival in group[:index] + group[index + 1 :])
        for group in (ours, theirs)
        for index, text in enumerate(group)
    )
    return between > min(within, _UNRELATED)


@dataclass(frozen=True)
class Repeatable(Pair):
    """Some two samples share their first third. An engine that varies may spoil the rest."""

    kind = "repeatable"
    repeats: Sequence[Exchange] = ()

    def test(self, context: Context) -> Judgement:
        texts = [*map(said, self.exchanges)]
        alike = (shared_start(a, b) * 3 >= max(len(a), len(b)) for a, b in combinations(texts, 2))
        reason = f"{len(texts)} equal requests give {len(set(texts))} samples"
        return Judgement("fail", reason).unless(any(alike))


def _apart(first: str, second: str) -> float:
    """From 0 for equal texts to 1 for texts with nothing in common."""
    return distance(first, second) / max(len(first), len(second), 1)
