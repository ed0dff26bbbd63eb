"""Text that is labelled box by box: ICDAR and SROIE files, and PaddleOCR's detection labels."""

import re
from itertools import pairwise
from typing import NamedTuple

from harness.cases.columns import as_text
from harness.core.errors import UsageError

_NUMBER = r"-?\d{1,6}(?:\.\d+)?"
# Four corners; or two, which ordinary text can look like unless commas or quotes mark them.
_ROWS = [
    re.compile(pattern.replace("N", _NUMBER))
    for pattern in (
        r"(N(?: *[,;\t] *N){7})(?: *[,;\t](.*))?",
        r"(N(?: +N){7}) +(.*[^\d\s.,-].*)",
        r"(N(?: *[,\t] *N){3}) *[,\t](?! *N *(?:[,\t]|$))(.*)",
        r'(N(?: +N){3}) +(".*")',
    )
]
# What some of the competitions put before the text: its script, or whether it is hard to read.
_EXTRA_COLUMN = re.compile(
    r'(?:Latin|Arabic|Chinese|Japanese|Korean|Bangla|Hindi|Symbols|Mixed|None),|[01],(?=")'
)
_UNREADABLE = ("###", "")


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    text: str

    @classmethod
    def around(cls, numbers: list[float], text: str) -> "Box":
        xs, ys = numbers[::2], numbers[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys), text.strip())

    def is_level_with(self, other: "Box") -> bool:
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared * 2 > max(self.bottom - self.top, other.bottom - other.top) * 0.8


def box_file(text: str) -> list[Box] | None:
    """The boxes of a file whose lines are coordinates and then text, or None for other text."""
    lines = {n: line.strip() for n, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")}
    for pattern in _ROWS:
        rows = {
            number: ([float(one) for one in re.findall(_NUMBER, found[1])], found[2] or "")
            for number, line in lines.items()
            if (found := pattern.fullmatch(line))
        }
        if sum(_is_box(numbers) for numbers, _ in rows.values()) * 2 <= len(lines):
            continue
        # Lines above the first box are a title or a header.
        if odd := [number for number in lines if number > min(rows) and number not in rows]:
            raise UsageError(
                f"It is a box file, but line {odd[0]} ({lines[odd[0]]!r:.60}) does not begin with "
                "coordinates as the others do. Mend that line, or remove it."
            )
        texts = _bare([label.strip() for _, label in rows.values()])
        return [Box.around(row[0], one) for row, one in zip(rows.values(), texts, strict=True)]
    return None


def detection_label(label: object) -> str | None:
    """The text of PaddleOCR's list of boxes. None for anything else."""
    if not (isinstance(label, list) and label and isinstance(label[0], dict)):
        return None
    if "transcription" not in label[0]:
        return None
    try:
        boxes = [
            Box.around(
                [float(number) for point in one["points"] for number in point],
                as_text(one["transcription"], "transcription"),
            )
            for one in label
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UsageError(
            "Each of its boxes needs a 'transcription', and 'points' as a list of [x, y]."
        ) from error
    return in_reading_order(boxes)


def in_reading_order(boxes: list[Box]) -> str:
    """The file's own order if one could read the page so; otherwise line by line from the top.

    Annotation tools write boxes as they were drawn or detected, often from the bottom up.
    """
    boxes = [box for box in boxes if box.text not in _UNREADABLE]
    if not all(may_follow(*pair) for pair in pairwise(boxes)):
        lines: list[list[Box]] = []
        for box in sorted(boxes, key=lambda box: box.top + box.bottom):
            if lines and box.is_level_with(lines[-1][0]):
                lines[-1].append(box)
            else:
                lines.append([box])
        boxes = [box for line in lines for box in sorted(line)]
    return "\n".join(box.text for box in boxes)


def may_follow(box: Box, then: Box) -> bool:
    if then.is_level_with(box):
        return then.left >= box.left or bool(re.search("[\u0590-\u08ff]", box.text + then.text))
    return then.top >= box.top or then.left >= box.right  # the next line, or the next column


def _is_box(numbers: list[float]) -> bool:
    """Rows of a table of figures seldom happen to go round an area."""
    if len(numbers) == 4:
        return numbers[0] < numbers[2] and numbers[1] < numbers[3]
    corners = [complex(x, y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]
    sides = [b - a for a, b in pairwise([*corners, *corners[:2]])]
    turns = [(a.conjugate() * b).imag for a, b in pairwise(sides)]
    return min(turns) > 0 or max(turns) < 0


def _bare(texts: list[str]) -> list[str]:
    """Without a column that all have in front, and without quotes that only wrap the text."""
    if all(map(_EXTRA_COLUMN.match, texts)):
        texts = [text.partition(",")[2] for text in texts]
    quoted = [len(text) > 1 and text[0] == text[-1] == '"' for text in texts]
    return [
        re.sub(r'["\\]"', '"', text[1:-1]) if wraps and (all(quoted) or "," in text) else text
        for text, wraps in zip(texts, quoted, strict=True)
    ]
