"""The text of one page, from a file in any layout that holds one page."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from harness.cases import limits
from harness.cases.labels import boxes, xml_pages
from harness.cases.text_files import ascii_head, read_text
from harness.core.encoding import open_text, text_encoding
from harness.core.errors import UsageError

CONVERT = (
    "Save each image's text beside it as NAME.gt.txt, or list images and texts in a CSV file "
    "with the header image,reference."
)
SUFFIXES = (".xml", ".txt", ".csv")

_XML: dict[str, Callable[[ElementTree.Element], tuple[str, str]]] = {
    "PcGts": xml_pages.page_xml,
    "alto": xml_pages.alto,
}
_XML_ROOT = re.compile(rf"<(?:\w+:)?(?:{'|'.join(_XML)})[\s>]".encode())
# Lines of coordinates in layouts that are not read: YOLO, Total-Text, CTW1500, DocBank, Tesseract.
_OTHER_BOXES = re.compile(
    r"\d+(?: +[01](?:\.\d+)?){4,}(?<=\d\d)|x: \[\[.*|(?:\d+,){10,}####.*"
    r"|\S+(?:\t\d+){7}\t\S+\t\w+|\S(?: \d{2,}){4} 0"
)


class Page(NamedTuple):
    layout: Literal["text", "boxes", "xml", "unknown"]  # an unknown layout's text is no reference
    text: str
    image: str = ""  # the image's name, where the file gives it


def read_page(path: Path) -> Page:
    if path.suffix.lower() == ".xml":
        return _xml_page(path) if is_xml_page(path) else Page("unknown", read_text(path))
    text = read_text(path)
    found = boxes.box_file(text)
    if found and any(box.text for box in found):
        return Page("boxes", boxes.in_reading_order(found))
    lines = text.strip().splitlines()
    is_other = lines and all(_OTHER_BOXES.fullmatch(line.strip()) for line in lines)
    return Page("unknown" if found or is_other else "text", text)


def is_xml_page(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return False
    with path.open("rb") as file:
        return bool(_XML_ROOT.search(file.read(2**14).replace(b"\0", b"")))


def is_box_file(path: Path) -> bool:
    """Going by its first lines, so that a large table is not read for this."""
    head = ascii_head(path)
    try:
        return bool(boxes.box_file("\n".join(head.splitlines()[:10])))
    except UsageError:
        return True


def _xml_page(path: Path) -> Page:
    limits.check_bytes(path.stat().st_size, limits.MAX_XML_BYTES)
    declared = re.match(r"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", ascii_head(path), re.I)
    try:
        with text_encoding(declared[1] if declared else None), open_text(path) as file:
            root = ElementTree.fromstring(file.read().strip())
    except ElementTree.ParseError as error:
        raise UsageError(f"The XML is broken: {error}. Export it again.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # each version has a namespace of its own
    if root.tag not in _XML:
        return Page("unknown", read_text(path))
    return Page("xml", *_XML[root.tag](root))
