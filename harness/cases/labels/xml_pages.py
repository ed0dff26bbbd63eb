"""PAGE XML and ALTO, of any version, in reading order."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element

from harness.cases.columns import as_count
from harness.cases.labels.boxes import Box, may_follow


def page_xml(root: Element) -> tuple[str, str]:
    """The text and the image's name. Regions that the reading order leaves out come last."""
    regions = [one for one in root.iter() if _is_region(one)]
    by_id = {region.get("id"): region for region in regions}
    named = [by_id[name] for name in _listed(root.find("Page/ReadingOrder")) if name in by_id]
    # A table is named as a whole, and its cells are regions inside it.
    placed = set(named)
    ordered = [
        one
        for region in named
        for one in region.iter()
        if one is region or (_is_region(one) and one not in placed)
    ]
    texts = (_region_text(region) for region in dict.fromkeys([*ordered, *_by_index(regions)]))
    page = root.find("Page")
    return "\n".join(filter(None, texts)), "" if page is None else page.get("imageFilename", "")


def alto(root: Element) -> tuple[str, str]:
    """The text, with form feeds between pages, and the image's name."""
    named = [name for one in root.iter("ElementRef") for name in one.get("REF", "").split()]
    pages = ("\n".join(filter(None, _alto_lines(page, named))) for page in root.iter("Page"))
    return "\f".join(pages), root.findtext(".//sourceImageInformation/fileName", "").strip()


def _is_region(element: Element) -> bool:
    return element.tag.endswith("Region") or element.tag == "TableCell"


def _listed(group: Element | None) -> Iterator[str]:
    """The regions that a reading order names. Its groups nest, and may name a region too."""
    for member in _by_index([] if group is None else group):
        if name := member.get("regionRef"):
            yield name
        yield from _listed(member)


def _by_index(elements: Iterable[Element]) -> list[Element]:
    """In the order of their indexes if all have one. Transkribus keeps it in `custom`."""
    found = [one for one in elements if one.tag not in ("Labels", "UserDefined")]
    indexes = {}
    for one in found:
        custom = re.search(r"readingOrder *\{ *index: *(\d+)", one.get("custom", ""))
        index = as_count(one.get("index", custom and custom[1]), "index", least=0)
        if index is None:
            return found
        indexes[one] = index
    return sorted(found, key=indexes.__getitem__)


def _region_text(region: Element) -> str:
    """The same text may stand at four levels. Editors keep the lines up to date."""
    lines = [_text(line, "Word", " ") for line in _by_index(_top_down(region.findall("TextLine")))]
    # A region's own text repeats that of the regions inside it.
    is_outer = any(_is_region(one) and one.findtext(".//Unicode") for one in region)
    is_reordered = sorted(_text(region).split()) == sorted(" ".join(lines).split())
    if (lines and all(lines) and not is_reordered) or is_outer:
        return "\n".join(filter(None, lines))
    return _text(region) or "\n".join(filter(None, lines))


def _top_down(lines: list[Element]) -> list[Element]:
    """Editors write lines as they were drawn. Vertical text keeps that order."""
    boxes = {}
    for line in lines:
        points = [
            one.get("points") or f"{one.get('x')},{one.get('y')}"
            for one in (*line.findall("Coords[@points]"), *line.findall("Coords/Point"))
        ]
        if len(numbers := re.findall(r"-?\d{1,9}(?:\.\d+)?", " ".join(points))) < 4:
            return lines
        boxes[line] = Box.around([*map(float, numbers)], "")
    if sum(box.right - box.left > box.bottom - box.top for box in boxes.values()) * 2 <= len(lines):
        return lines
    is_in_order = all(may_follow(*pair) for pair in pairwise(boxes.values()))
    return (
        lines if is_in_order else sorted(lines, key=lambda one: boxes[one].top + boxes[one].bottom)
    )


def _text(element: Element, part: str = "", between: str = "") -> str:
    """Of several readings, the one with the lowest index. Failing that, the text of its parts."""
    for reading in _by_index(element.findall("TextEquiv"))[:1]:
        if text := (reading.findtext("Unicode") or reading.findtext("PlainText") or "").strip():
            return text
    return between.join(_text(one, "Glyph") for one in element if one.tag == part).strip()


def _alto_lines(page: Element, named: list[str]) -> Iterator[str]:
    """By `ReadingOrder` (from version 4.3), or by chains of `IDNEXT`, or as they are written."""
    by_id = {one.get("ID"): one for one in page.iter() if one.get("ID")}
    blocks = dict.fromkeys(by_id[name] for name in named if name in by_id)
    followers = {one.get("IDNEXT") for one in page.iter()} - {None}
    for first in page.iter("TextBlock"):
        block = None if first.get("ID") in followers else first
        while block is not None and block not in blocks:
            blocks[block] = None
            block = by_id.get(block.get("IDNEXT"))
    for line in dict.fromkeys(line for one in (*blocks, page) for line in one.iter("TextLine")):
        words = (
            (" " if one.tag == "String" else "") + one.get("CONTENT", "")
            for one in line
            if one.tag in ("String", "HYP")
        )
        yield "".join(words).strip()
