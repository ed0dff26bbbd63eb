"""Claims that two answers are equal, or differ, by more than ties and the engine's own variation.

For an engine that varies, `controls` are more answers under the conditions of `other`, and
`repeats` are more under those of `of`.
"""

from __future__ import annotations

import re
from itertools import combinations, product
from math import comb
from statistics import median

from harness.core.answer_text import quoted, quoted_at_parting, trimmed
from harness.core.edits import distance, shared_start
from harness.judge.claims.rule import Json, Ruling, rule, said

CANDIDATES = 5  # the log-probabilities to ask for at each step, so that a tie can be seen
# The chance that one comparison fails an engine that only varies. A run makes some hundreds.
FALSE_ALARM_RATE = 1e-5
FEWEST_REPEATS, MOST_REPEATS = 4, 40
_OPENING = 8  # characters; an answer that varies only a little shares these with some other
_ENDS = re.compile(r"[^!-~]*$|<.*>$")  # an end-of-sequence token, as servers spell it
_UNRELATED = 0.35  # answers further apart than this are never taken for one answer that varies


@rule("same_text")
def same_text(claim: Json) -> Ruling:
    """With `until`, the answer is the other one cut just before that stop string.

    With `within`, the other one need only be a part of it.
    """
    one, other, stop = claim["of"], claim["other"], claim.get("until")
    # A stream, a stop string and another route may each trim an answer.
    inexact = stop or claim.get("trimmed") or bool(one.get("chunks")) != bool(other.get("chunks"))

    def read(outcome: Json, *, cut: bool = False) -> str:
        text = said(outcome).partition(stop)[0] if cut and stop else said(outcome)
        return trimmed(text) if inexact else text

    got, wanted = read(one), read(other, cut=True)
    shown = ("one thing", "another") if claim.get("noise") else quoted_at_parting(got, wanted)
    detail = f"{one['label']} said {shown[0]} where {other['label']} said {shown[1]}"
    failure = Ruling(False, detail, _apart(got, wanted), got=shown[0], wanted=shown[1])
    if claim["repeats"]:
        controls = [wanted, *(read(outcome, cut=True) for outcome in claim["controls"])]
        repeats = [read(outcome) for outcome in claim["repeats"]]
        return _within_variation(controls, repeats) or failure._replace(severity=None)
    if got == wanted or (claim.get("within") and wanted and wanted in got):
        return Ruling(True)
    lead = lead_at_parting(claim["margin"], got) if "margin" in claim else None
    if lead is not None and lead <= claim["tie"]:
        return Ruling(True, f"{one['label']} parts at a tie, a lead of {lead:.2g} nats")
    return failure


def _within_variation(controls: list[str], repeats: list[str]) -> Ruling | None:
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
        return Ruling(True, "Asked again, the request gets an answer that its control gets too")
    if 2 * sum(openings.count(opening) > 1 for opening in openings) < len(controls):
        if len(others) < 3 * FEWEST_REPEATS:
            return Ruling(None, "More answers are needed to tell")
        detail = (
            f"The engine varies by itself: {len(controls)} equal requests from equal state got "
            f"{len(set(controls))} answers that differ from the start, so none can be compared"
        )
        return Ruling(None, detail, code="varies")
    rare = len(repeats) >= FEWEST_REPEATS and beyond * 4 < len(repeats)
    if rare or len(repeats) >= MOST_REPEATS:
        return Ruling(True, f"The answers differ no more than {len(controls)} equal requests' do")
    return Ruling(None, "More answers are needed to tell")


def lead_at_parting(scored: Json, text: str, *, at_least: bool = False) -> float | None:
    """In nats, by how much an answer's token led the one with which `text` leaves it.

    Where that token is no candidate, `at_least` gives the lead over the last candidate.
    """

    def letters(piece: str) -> str:
        # A token that holds part of a character has no text of its own.
        return "".join(piece.encode("ascii", "ignore").decode().split())

    rest = letters(text)
    for step in scored.get("steps") or ():
        chosen = step["chosen"]
        if rest.startswith(letters(chosen["text"])):
            rest = rest[len(letters(chosen["text"])) :]
            continue
        rivals = [
            rival
            for rival in step.get("top") or ()
            if rival["text"] != chosen["text"]
            and (rest.startswith(letters(rival["text"])) if rest else _ENDS.match(rival["text"]))
        ]
        # A blank rival leads into any text, so it counts only where no other does.
        rivals.sort(key=lambda rival: not letters(rival["text"]))
        rivals += step.get("top", ())[1:][-1:] if at_least else ()
        return abs(float(chosen["logprob"]) - float(rivals[0]["logprob"])) if rivals else None
    return None


@rule("different_text")
def different_text(claim: Json) -> Ruling:
    """The model got another input, in `of` or in one of `tries`.

    With `may_agree` a correct engine can give equal texts, so only equal log-probabilities fail.
    """
    one, other = claim["of"], claim["other"]
    same = "the same answer" + ("" if claim.get("noise") else f", {quoted(said(one))}")
    failure = Ruling(False, f"{one['label']} and {other['label']} get {same}", got=same)
    if claim["repeats"]:
        ours, theirs = (
            [said(outcome) for outcome in group]
            for group in ((one, *claim["repeats"]), (other, *claim["controls"]))
        )
        if _separate(ours, theirs):
            return Ruling(True)
    elif any(said(outcome) != said(other) for outcome in (one, *claim["tries"])):
        return Ruling(True)
    elif any(logprob < -0.01 for logprob in _logprobs(one)) and _logprobs(other):
        # Certain tokens say nothing: they round to zero whatever the input was.
        shift = max(abs(a - b) for a, b in zip(_logprobs(one), _logprobs(other), strict=False))
        if shift > claim.get("slack", 0):
            return Ruling(True)
        if not shift:
            return failure
    if claim.get("may_agree"):
        return Ruling(None, "The text is the same either way, and the engine shows no more")
    return failure


def _logprobs(outcome: Json) -> list[float]:
    candidates = (c for s in outcome.get("steps") or () for c in (s["chosen"], *s.get("top", ())))
    return [max(float(candidate["logprob"]), -1e4) for candidate in candidates]


def _separate(ours: list[str], theirs: list[str]) -> bool:
    """Whether the two groups lie further from each other than a text lies from its own group."""
    between = min(_apart(a, b) for a, b in product(ours, theirs))
    within = median(
        min(_apart(text, rival) for rival in group[:index] + group[index + 1 :])
        for group in (ours, theirs)
        for index, text in enumerate(group)
    )
    return between > min(within, _UNRELATED)


@rule("repeatable")
def repeatable(claim: Json) -> Ruling:
    """Some two samples share their first third. An engine that varies may spoil the rest."""
    texts = [said(outcome) for outcome in (claim["other"], claim["of"], *claim["repeats"])]
    if any(shared_start(a, b) * 3 >= max(len(a), len(b)) for a, b in combinations(texts, 2)):
        return Ruling(True)
    return Ruling(False, f"{len(texts)} equal requests give {len(set(texts))} samples")


def _apart(first: str, second: str) -> float:
    """From 0 for equal texts to 1 for texts with nothing in common."""
    return distance(first, second) / max(len(first), len(second), 1)
