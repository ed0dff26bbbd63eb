"""Finding text that goes on while it says next to nothing new, with or without a period.

Text is cut into pieces: a few letters, a number, a Chinese character or a sign. A piece that was
used a moment ago earns a point, a new one costs several, and a stretch that keeps earning is
degenerate. Table markup and ordinary punctuation are no pieces, so layout does not count.
"""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from harness.core.answer_text import lower

CELL = re.compile(r"[|\t]|</?t[dh]\b")
_LAYOUT = (
    r"</?(?:t[dhr]|table|thead|tbody|br|[biup]|li|[eflux]cel|[cr]hed|nl)\b[^<>]{0,200}>"
    r"|&nbsp;|\\(?:hline|quad|[lc]?dots)\b"
)
_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
_SIGNS = "!?$%@\uff01\uff1f\u2190-\u24ff\u25a0-\u27bf\U0001f000-\U0001faff"
# Letters are whatever is left, because \w leaves out the vowel marks of Indian scripts and Thai.
_NO_LETTERS = (
    r"\s\d\x00-\x40\x5b-\x60\x7b-\xbf\u2000-\u2bff\u3000-\u303f"
    r"\ufe00-\ufe6f\uff00-\uff20\uff3b-\uff40\uff5b-\uff65\ufffd"
)
_PIECE = re.compile(rf"{_LAYOUT}|(\d+|[{_HAN}{_SIGNS}]|[^{_NO_LETTERS}{_HAN}{_SIGNS}]{{1,4}})")
_LINE = re.compile(r"(?:(?!</tr>).){1,200}")
_MEMORY = 768  # pieces; over a longer reach, honest prose has few new pieces too
# What a piece costs. A unit that grows by a word gains a fifth by its fifth copy. Verse with a
# refrain gains a tenth, and an answer in JSON spends up to 20 pieces on each word of the page.
_NEW, _NEW_WITHOUT_REFERENCE, _ON_THE_PAGE = 4, 12, 24
_SHORTEST, _SHORTEST_WITHOUT_REFERENCE = 64, 160  # pieces
_USES = 5  # of each piece, on average; a paragraph written twice has about two


class Stretch(NamedTuple):
    onset: int
    end: int
    uses: int  # how often it uses each of its pieces, on average


def pieces(text: str) -> list[str]:
    return [_plain(piece) for piece in _PIECE.findall(lower(text)) if piece]


def stale_stretch(text: str, reference: str | None) -> Stretch | None:
    """The longest stretch that says little new, and that the reference does not account for."""
    starts = array("q", (found.start() for found in _PIECE.finditer(lower(text)) if found[1]))
    said, page = pieces(text), pieces(reference or "")
    if reference is None:
        shapes, shortest = said, _SHORTEST_WITHOUT_REFERENCE
        points = list(_points_alone(text, said, starts))
    else:
        shapes, unread = _shapes(said), Counter(page)
        points = list(_points_against(said, unread))
        # What the page repeats may have been spelled otherwise: 1,200 as 1200, or a tick as "yes".
        repetitive = _stretches([-_NEW if new else 1 for new in _are_new(_shapes(page))], 16)
        respelled = Counter(piece for a, b in repetitive for piece in page[a:b]) & unread
        shortest = _SHORTEST + 2 * respelled.total()
    for first, last in sorted(_stretches(points, shortest), key=lambda ends: ends[0] - ends[1]):
        used = Counter(shapes[first:last])
        # A reference often leaves out the figures of a chart, so a few more numbers are no loop.
        is_few = used["0"] * 2 > last - first and (last - first) * 2 < len(page)
        if not is_few and last - first >= _USES * len(used):
            # The first use of each piece was new, and belongs to the loop all the same.
            while first and shapes[first - 1] in used and points[first - 1] != -_ON_THE_PAGE:
                first -= 1
            end = starts[last] if last < len(starts) else len(text)
            return Stretch(starts[first], end, (last - first) // len(used))
    return None


def is_on_page(passage: str, reference: str) -> bool:
    """Whether the reference says all that `passage` does, in whichever markup."""
    ours, theirs = (
        Counter(zip(said, said[1:], said[2:], strict=False))
        for said in (pieces(passage), pieces(reference))
    )
    return bool(ours) and (ours - theirs).total() * 8 <= ours.total()


def _points_against(said: list[str], unread: Counter[str]) -> Iterator[int]:
    """Each piece of the reference excuses one use, and is taken out of `unread`."""
    for piece, is_new in zip(said, _are_new(_shapes(said)), strict=True):
        if unread[piece]:
            unread[piece] -= 1
            yield -_ON_THE_PAGE
        else:
            yield -_NEW if is_new else 1


def _points_alone(text: str, said: list[str], starts: Iterable[int]) -> Iterator[int]:
    """With nothing to hold it against, a new line that has figures or cells is taken for data."""
    lines, seen = _LINE.finditer(text), set()
    end, is_data = 0, False
    for piece, start, is_new in zip(said, starts, _are_new(said), strict=True):
        while start >= end and (line := next(lines, None)):
            is_data = line[0] not in seen and bool(re.search(rf"\d|{CELL.pattern}", line[0]))
            end = line.end()
            seen.add(line[0])
        if is_new:
            yield -_NEW_WITHOUT_REFERENCE
        else:
            # Grids of letters, digits and ticks have few values by right.
            is_value = piece.isdigit() or (len(piece) == 1 and piece < "\u3400")
            yield 0 if is_value else -1 if is_data else 1


def _are_new(said: list[str]) -> Iterator[bool]:
    latest: dict[str, int] = {}
    for index, piece in enumerate(said):
        yield index - latest.get(piece, -_MEMORY - 1) > _MEMORY
        latest[piece] = index


def _stretches(points: list[int], shortest: int) -> Iterator[tuple[int, int]]:
    """Each stretch up to its highest sum, if `shortest` of its pieces earned a point."""
    first = last = total = best = 0
    for index, point in enumerate([*points, -len(points) - 1], 1):
        total += point
        if total > best:
            best, last = total, index
        # Ending it after a long fall lets a later stretch be found, too.
        if total <= max(0, best - 8 * _SHORTEST):
            if last - first >= shortest and points[first:last].count(1) >= shortest:
                yield first, last
            first, last, total, best = index, index, 0, 0


def _shapes(said: list[str]) -> list[str]:
    """A template that is filled with new numbers says nothing new."""
    return ["0" if piece.isdigit() else piece for piece in said]


@lru_cache(maxsize=4096)
def _plain(piece: str) -> str:
    return unicodedata.normalize("NFKC", piece)
