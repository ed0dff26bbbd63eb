"""Telling a loop from the repetition that ordinary documents have."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from harness.core.answer_text import lower
from harness.core.loop import Loop
from harness.judge.loops.novelty import CELL, is_on_page, pieces, stale_stretch
from harness.judge.loops.tandem import Folded, boundaries, extent, letters, tandems

_SPACE = re.compile(r"\s{2,}|[^\S ]")
_NUMBER = re.compile(r"\d+(?:[.:]\d+)*")
_SPACE_OR_NUMBER = re.compile(f"{_SPACE.pattern}|{_NUMBER.pattern}")
_FILLER = re.compile(r"(?:[\s.\-_=*~#|:+\u00b7\u2014\u2026\u2500-\u259f]|</?t[dhr]>)*")
_BLANK_FIELD = re.compile(
    r"<t[dh][^<>]{0,200}>(?:\s|&nbsp;|<br ?/?>)*</t[dh]>|<t[dh] ?/>|<ecel>"
    r"|\|(?= *\|)|&(?= *[&\\])|\t(?=[\t\n])|[_.]{4,120}"
)
_ROWS_ON_A_PAGE = 60
_LONGEST_RULE = 240  # characters; dotted leaders and ruled lines stop at the edge of the page
_BLANKS = re.compile(rf"(?<!\s)\s{{{_LONGEST_RULE},}}")
_PARAGRAPH = 200


def find_loop(text: str, reference: str | None = None) -> Loop | None:
    return detect_loop(text, reference)[0]


def detect_loop(text: str, reference: str | None = None) -> tuple[Loop | None, int]:
    """The loop that adds most to the reference, and its copies beyond the reference's own."""
    if text == reference:
        return None, 0
    loop, repeats = _periodic(text, reference)
    if loop:
        return loop, repeats
    loop = _one_character(text, reference) or _degenerate(text, reference)
    return loop, loop.copies - 1 if loop else 0


def _degenerate(text: str, reference: str | None) -> Loop | None:
    if not (stretch := stale_stretch(text, reference)):
        return None
    onset, end, uses = stretch
    # Where all numbers count as one piece, a line is the more telling unit.
    lines = len(text[onset:end].strip().splitlines())
    copies = min(uses, lines) if lines >= 5 else uses
    second = onset + (end - onset) // copies
    return replace(_loop(text, [onset, second, end], copies), periodic=False)


def _one_character(text: str, reference: str | None) -> Loop | None:
    """An answer too short for the other measures: some servers cut such a loop off early."""
    marks = Counter("".join(lower(text).split()))
    for mark, count in marks.most_common(1):
        is_rule = bool(_FILLER.fullmatch(mark))
        if reference is None:
            found = count == marks.total() >= 24 and not is_rule and mark != "\ufffd"
        elif is_rule:
            found = count == marks.total() >= 8 + 2 * reference.count(mark) and bool(
                pieces(reference)
            )
        else:
            found = count >= max(marks.total() * 0.75, 8 + 2 * _longest_use(mark, reference))
        if found:
            onset, end = lower(text).find(mark), lower(text).rfind(mark) + 1
            return _loop(text, [onset, onset + 1, end], count)
    return None


def _longest_use(mark: str, reference: str) -> int:
    """The most of this character in one run of the reference, across spaces and punctuation."""
    kept = (one for one in lower(reference) if one == mark or one.isalnum())
    return max((len(list(run)) for one, run in groupby(kept) if one == mark), default=0)


def _periodic(text: str, reference: str | None) -> tuple[Loop | None, int]:
    worst, repeats, most = None, 0, 0
    for pattern, find in ((_SPACE, _repeating), (_SPACE_OR_NUMBER, _counting)):
        if find is _counting and not _NUMBER.search(text):
            continue
        loops = sorted(find(text, Folded(text, pattern)), key=lambda loop: loop.onset - loop.end)
        known = Folded(reference, pattern).text if loops and reference is not None else None
        for loop in loops:
            if loop.end - loop.onset <= most:
                break
            extra = loop.copies - (1 if known is None else _copies_in(known, text, loop, pattern))
            added = (loop.end - loop.onset) * extra // loop.copies
            # Copies that were found in the reference as they are written have been counted.
            is_counted = extra * 2 < loop.copies
            if added > most and (is_counted or not _is_layout(text, loop, reference)):
                worst, repeats, most = loop, extra, added
    return worst, repeats


def _is_layout(text: str, loop: Loop, reference: str | None) -> bool:
    """Whether the copies are the page's own rows, in other markup than the reference's."""
    stretch = text[loop.onset : loop.end]
    if reference is None:
        # A column of one short code, such as a receipt's tax class, after which the page goes on.
        is_column = len(loop.passage) < 8 and loop.copies - 1 <= stretch.count("\n") < 32
        if is_column and letters(text[loop.end : loop.end + _PARAGRAPH]) >= 24:
            return True
        # Only a table of blank rows that fits on a page, and that was brought to its end.
        rows = stretch.count("</tr>") or stretch.count("\n")
        is_open = "</tr>" in stretch and text.find("</table>", loop.onset) < 0
        is_blank = _BLANK_FIELD.search(stretch) and all(map(str.isdigit, pieces(stretch)))
        return (
            bool(is_blank and CELL.search(stretch) and not is_open) and 1 < rows <= _ROWS_ON_A_PAGE
        )
    if len(pieces(stretch)) > 2:
        return is_on_page(stretch, reference)
    ours, theirs = (len(_BLANK_FIELD.findall(one)) for one in (stretch, reference))
    return 0 < ours <= theirs * 1.25


def _repeating(text: str, folded: Folded) -> Iterator[Loop]:
    for edges in _stretches(text, folded):
        copies = [folded.text[start:end] for start, end in pairwise(edges)]
        first = copies[0]
        varies = len(set(copies)) * 2 > len(copies)
        if varies and len(first) < _PARAGRAPH:
            figures = {tuple(_NUMBER.findall(copy)) for copy in copies}
            # Rows that differ, and lines that each have their own figures, are data.
            is_table = CELL.search(text[folded.offset(edges[0]) : folded.offset(edges[1])])
            if (
                is_table
                or len(figures) * 2 > len(copies)
                or len(copies) < (8 if len(first) < 80 else 4)
            ):
                continue
        loop = _loop(text, [folded.offset(edge) for edge in (*edges[:2], edges[-1])], len(copies))
        if len(copies) >= _copies_needed(text[loop.onset : loop.onset + loop.period]):
            yield loop
    for blank in _BLANKS.finditer(text):
        yield Loop(blank[0][0], *blank.span(), period=1, copies=len(blank[0]))


def _counting(text: str, folded: Folded) -> Iterator[Loop]:
    """Copies that differ only in a counter."""
    for edges in _stretches(text, folded):
        offsets = [folded.offset(edge) for edge in edges]
        figures = (_figures(text[start:end]) for start, end in pairwise(offsets))
        first = 0
        for step, group in groupby(_step(*pair) for pair in pairwise(figures)):
            steps = sum(1 for _ in group)
            passage = text[offsets[first] : offsets[first + 1]]
            if step > 0 and steps + 1 >= _counts_needed(passage):
                ends = [offsets[first], offsets[first + 1], offsets[first + steps + 1]]
                yield _loop(text, ends, steps + 1)
            first += steps


def _copies_needed(passage: str) -> int:
    """Shorter passages repeat more often by right: a refrain, a receipt's line, a table's cell."""
    if _FILLER.fullmatch(passage):
        return max(24, _LONGEST_RULE // len(passage))
    if CELL.search(passage) and letters(passage) < 24:
        return 32
    if not letters(passage):
        return max(12, 48 // len(passage))
    if len(passage) >= 80 and letters(passage) >= 40:
        return 3
    if len(passage) >= 30:
        return 5
    return 8 if len(passage) >= 8 else max(10, 24 // len(passage))


def _counts_needed(passage: str) -> int:
    if letters(passage) >= 24:
        return 5
    # A calendar counts to 31.
    return 16 if letters(passage) and not CELL.search(passage) else 32


def _figures(passage: str) -> list[int]:
    return [int(re.sub("[.:]", "", number)[-15:]) for number in _NUMBER.findall(passage)]


def _step(before: list[int], after: list[int]) -> int:
    """The one amount by which figures moved, or 0. Columns of data move by several."""
    steps = {b - a for a, b in zip(before, after, strict=False)} - {0}
    return steps.pop() if len(steps) == 1 and len(before) == len(after) else 0


def _stretches(text: str, folded: Folded) -> Iterator[list[int]]:
    """The edges of the copies in each stretch, cut where a reader would cut them."""
    for start, period, end in tandems(folded.text):
        if (end - start) * 10 < period * 27:
            continue
        edges = boundaries(folded.text, start, period)
        # A slip near the start can hide the first copy, and leave most of one over at the end.
        if end - edges[-1] > period / 2 and (earlier := start - (edges[-1] + period - end)) >= 0:
            moved = boundaries(folded.text, earlier, period)
            if len(moved) > len(edges):
                start, edges = earlier, moved
        # What precedes a loop often ends as its passage does, which moves the start too far back.
        starts = range(start, start + min(period, 32))
        opening = [p for p in starts if folded.text[p] != " " and _gap(text, folded.offset(p))]
        lines = [p for p in opening if _gap(text, folded.offset(p)) == "\n"]
        words = [p for p in opening if folded.text[p].isalnum()]
        for better in (*lines[:1], *words[:1]):
            moved = edges if better == start else boundaries(folded.text, better, period)
            if len(moved) >= len(edges):
                edges = moved
                break
        if len(edges) > 3:
            yield edges


def _gap(text: str, offset: int) -> str:
    """The white space just before `offset`, if any. The text's start is a line's start."""
    before = text[offset - 1] if offset else "\n"
    return before if before.isspace() else ""


def _loop(text: str, offsets: list[int], copies: int) -> Loop:
    onset, second, end = offsets
    passage = text[onset:second].strip()
    return Loop(passage=passage, onset=onset, end=end, period=second - onset, copies=copies)


def _copies_in(known: str, text: str, loop: Loop, pattern: re.Pattern[str]) -> int:
    """The most copies of the loop's passage that the folded reference has back to back."""
    whole = Folded(text[loop.onset : loop.end], pattern).text.strip()
    if not whole:
        return 0
    if whole in known:
        return loop.copies
    original = text[loop.onset : loop.onset + loop.period]
    passage = Folded(original, pattern).text[: None if original[-1].isspace() else -1]
    period, most = len(passage), int(passage.strip() in known)
    # Several anchors, because the model may have misread any one of them.
    size = min(period, 12)
    for shift in {(period - size) * quarter // 4 for quarter in range(5)}:
        found = known.find(passage[shift : shift + size])
        while found >= 0:
            start, end = extent(known, passage, max(0, found - shift))
            most = max(most, round((end - start) / period - 0.25))
            found = known.find(passage[shift : shift + size], max(found + 1, end))
    return most
