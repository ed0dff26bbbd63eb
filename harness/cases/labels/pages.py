"""The text of one page, from a file in any layout that holds one page."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from harness.cases import limits
from harness.cases.columns import structure
from harness.cases.labels import boxes, ocr_json, ocr_pages, xml_pages
from harness.cases.paths import is_image_name
from harness.cases.text_files import ascii_head, read_text
from harness.core.encoding import open_text, text_encoding
from harness.core.errors import UsageError
from harness.core.stored import MAX_DEPTH, too_deep

CONVERT = (
    "Save each image's text beside it as NAME.gt.txt, or list images and texts in a CSV file "
    "with the header image,reference."
)
SUFFIXES = (".xml", ".txt", ".csv")
_NEVER_PLAIN = (".json", ".hocr", ".tsv", ".csv", ".box", ".xml")
# PPOCRLabel's fileState.txt looks like a list of labels, and says only which images were checked.
_NO_LABELS = re.compile(r"(?i)(readme|licen[cs]e|copying|changelog|mets|filestate)\b")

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
    layout: Literal["text", "labels", "unknown"]  # an unknown layout's text is no reference
    text: str
    image: str = ""  # the image's name, where the file gives it
    written: str = ""  # its JSON, if a model may be asked to write just that


def read_page(path: Path) -> Page:
    if is_xml_page(path):
        return _xml_page(path)
    is_markup = path.suffix.lower() in (*_NEVER_PLAIN, ".html")
    text = read_text(path, limits.MAX_XML_BYTES if is_markup else limits.MAX_TEXT_BYTES)
    if ocr_pages.HOCR.match(text):
        return Page("labels", ocr_pages.hocr(text))
    if ocr_pages.TESSERACT.match(text):
        return Page("labels", ocr_pages.tesseract_tsv(text))
    is_blank = is_markup and "".join(text.split()) in ("[]", "[[]]", "[null]")
    if (lines := "" if is_blank else ocr_json.page_text(value := structure(text))) is not None:
        return Page("labels", lines, written=text if lines and ocr_json.blocks_text(value) else "")
    found = boxes.box_file(text)
    if found and any(box.text for box in found):
        return Page("labels", boxes.in_reading_order(found))
    rows = text.strip().splitlines()
    is_other = rows and all(_OTHER_BOXES.fullmatch(row.strip()) for row in rows)
    is_unknown = found or is_other or path.suffix.lower() in _NEVER_PLAIN
    return Page("unknown" if is_unknown else "text", text)


def is_one_page(path: Path) -> bool:
    """Whether a file with a table's ending holds the boxes or words of one document."""
    if path.suffix.lower() != ".json":
        return is_box_file(path) or bool(ocr_pages.TESSERACT.match(ascii_head(path)))
    if path.stat().st_size > limits.MAX_XML_BYTES:
        return False
    rows = structure(read_text(path, limits.MAX_XML_BYTES))
    first = rows[0] if isinstance(rows, list) and rows else None
    names_images = isinstance(first, dict) and any(map(is_image_name, first.values()))
    return not names_images and read_page(path).layout == "labels"


def is_about_folder(path: Path) -> bool:
    return bool(_NO_LABELS.match(path.name))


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
    level = [root]
    for _ in range(MAX_DEPTH):
        level = [inner for element in level for inner in element]
    if level:
        raise too_deep("It")
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # each version has a namespace of its own
    if root.tag not in _XML:
        return Page("unknown", read_text(path))
    return Page("labels", *_XML[root.tag](root))
