"""Finding stretches of text that are near copies of one passage, back to back, in linear time."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator

from harness.core.answer_text import lower
from harness.core.text import shared_start
from harness.judge.edits import distance, prefix_distances

MAX_PERIOD = 8192
_GRAM = 8
_PIECE = 5
_SLIP_PERIOD = 32  # shorter passages have room for too few slips to matter
_LETTERS_PER_EDIT = 7
_MARKUP = re.compile(r"<[^<>]{0,80}>")


def letters(passage: str) -> int:
    """Letters outside tags: table rows share their markup and leaders, but not their words."""
    return sum(map(str.isalpha, _MARKUP.sub("", passage)))


class Folded:
    """Lower-case text with each match of `pattern` made one character, and the way back."""

    def __init__(self, original: str, pattern: re.Pattern[str]) -> None:
        self._folded_at, self._original_at = array("q", [0]), array("q", [0])
        self._length = len(original)
        # The added space lets a last copy count although nothing follows it.
        self.text = pattern.sub(self._fold, lower(original) + " ")

    def _fold(self, match: re.Match[str]) -> str:
        if len(match[0]) > 1:
            lost = self._original_at[-1] - self._folded_at[-1]
            self._folded_at.append(match.start() - lost + 1)
            self._original_at.append(match.end())
        return " " if match[0][0].isspace() else "0"

    def offset(self, position: int) -> int:
        """Where a position of `text` lies in the original."""
        index = bisect_right(self._folded_at, position) - 1
        return min(self._original_at[index] + position - self._folded_at[index], self._length)


def tandems(text: str) -> Iterator[tuple[int, int, int]]:
    """The start, period and end of each stretch that has two copies or more.

    Each short run of characters votes for the distance back to its last occurrence. A period is
    tried only after votes in proportion to its length, which pays for the comparison.
    """
    recent: dict[str, int] = {}
    older: dict[str, int] = {}
    votes = [0] * (MAX_PERIOD + 1)
    position, last = 0, len(text) - _GRAM
    while position <= last:
        if len(recent) > MAX_PERIOD:
            # Votes lapse too, or chance alone would in time elect each long and costly period.
            older, recent, votes = recent, {}, [0] * len(votes)
        gram = text[position : position + _GRAM]
        earlier = recent.get(gram, older.get(gram))
        recent[gram] = position
        if earlier is not None and (period := position - earlier) <= MAX_PERIOD:
            # Long periods pool their votes, since copies gain and lose characters.
            ballot = period if period < 64 else period & ~7
            votes[ballot] += 16
            if votes[ballot] >= period:
                votes[ballot] = 0
                start, end = extent(text, text[earlier:position], earlier)
                if end - start >= 2 * period:
                    yield start, _shortest_period(text, start, period, end), end
                    position = max(position, end - _GRAM)
        position += 1


def extent(text: str, passage: str, position: int) -> tuple[int, int]:
    """How far copies of `passage` reach on both sides of `position`, with part copies."""
    start = end = position
    allowed = letters(passage) // _LETTERS_PER_EDIT
    while length := _copy_length(text[end : end + len(passage) + allowed], passage, allowed):
        end += length
    backwards = passage[::-1]
    while length := _copy_length(
        text[max(0, start - len(passage) - allowed) : start][::-1], backwards, allowed
    ):
        start -= length
    if end - start <= len(passage):
        return start, end
    before = text[max(0, start - len(passage)) : start][::-1]
    after = text[end : end + len(passage)]
    return start - _part_length(before, backwards), end + _part_length(after, passage)


def boundaries(text: str, start: int, period: int) -> list[int]:
    """Where each whole copy of the passage at `start` begins, and where the last one ends."""
    passage = text[start : start + period]
    allowed = letters(passage) // _LETTERS_PER_EDIT
    found = [start]
    while length := _copy_length(text[start : start + period + allowed], passage, allowed):
        start += length
        found.append(start)
        if len(found) == 3 and period >= _SLIP_PERIOD:
            # The first copy may have more slips than the rest: go on with the most usual one.
            copies = [text[at : at + period] for at in found]
            passage = min(copies, key=lambda one: sum(distance(one, c) for c in copies))
    return found


def _shortest_period(text: str, start: int, period: int, end: int) -> int:
    """Where copies vary, the period that was voted for may span several of them."""
    for parts in range(min(16, period // 16), 1, -1):
        if boundaries(text[start:end], 0, round(period / parts))[-1] > end - start - period:
            return round(period / parts)
    return period


def _copy_length(window: str, passage: str, allowed: int) -> int:
    """The length of the copy that `window` begins with, or 0."""
    period = len(passage)
    if window.startswith(passage):
        return period
    if not allowed or len(window) < period - allowed:
        return 0
    if not _may_be_copy(window, passage, allowed):
        return 0
    # A copy that gained or lost characters ends near the period, or where the passage's tail is.
    tail = passage[-_GRAM:]
    lengths = [period + shift for shift in (0, -1, 1, -2, 2, -3, 3)]
    lengths.append(window.find(tail, max(0, period - allowed - len(tail))) + len(tail))
    edits = prefix_distances(window, passage)
    best = min((min(length, len(window)) for length in lengths), key=edits.__getitem__)
    return best if edits[best] <= allowed else 0


def _may_be_copy(window: str, passage: str, allowed: int) -> bool:
    """A cheap test that most text fails: an edit spoils one piece of the passage at most."""
    spare = allowed
    for at in range(0, len(passage), _PIECE):
        piece = passage[at : at + _PIECE]
        spare -= window.find(piece, max(0, at - allowed), at + _PIECE + allowed) < 0
        if spare < 0:
            return False
    return True


def _part_length(window: str, passage: str) -> int:
    """How much of `window` follows `passage`, across slight changes with agreement after them."""
    shared = reach = matched = shared_start(window, passage)
    if letters(passage) < _LETTERS_PER_EDIT:
        return shared
    edits, at = 0, reach
    while at <= len(window) - _GRAM and edits * _LETTERS_PER_EDIT <= len(window):
        limit = matched + (at - reach) + len(window) // 8 + _GRAM
        if (again := passage.find(window[at : at + _GRAM], matched, limit)) < 0:
            at += 1
            continue
        edits += distance(window[reach:at], passage[matched:again])
        run = shared_start(window[at:], passage[again:])
        at = reach = at + run
        matched = again + run
        if edits * _LETTERS_PER_EDIT <= reach:
            shared = reach
    return shared
