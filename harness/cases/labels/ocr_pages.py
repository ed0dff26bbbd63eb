"""hOCR and Tesseract's TSV."""

import re
from html.parser import HTMLParser
from itertools import groupby

from harness.core.errors import UsageError
from harness.core.stored import MAX_DEPTH, too_deep

HOCR = re.compile(r"""\A\s*<.*?class=["']?ocr_page""", re.S)
TESSERACT = re.compile(r"\A\s*level\W+page_num\W+block_num\W+par_num\W+line_num\W.*\btext\b", re.I)
_TESSERACT_CELLS = 12


def hocr(text: str) -> str:
    """With form feeds between pages."""
    reader = _Hocr()
    try:
        reader.feed(text)
    except AssertionError as error:  # how Python's parser refuses a declaration
        raise UsageError(f"The hOCR is broken: {error}. Export it again.") from error
    pages = ((" ".join(line.split()) for line in page) for page in reader.pages)
    return "\f".join("\n".join(filter(None, lines)) for lines in pages)


def tesseract_tsv(text: str) -> str:
    """With form feeds between pages. Quotes in it are plain text."""
    rows = []
    for number, line in enumerate(text.strip("\n").split("\n")[1:], 2):
        cells = line.split("\t")
        if line.strip() and len(cells) not in (_TESSERACT_CELLS - 1, _TESSERACT_CELLS):
            raise UsageError(
                f"It is Tesseract's TSV, but line {number} does not have {_TESSERACT_CELLS} cells "
                "parted by tabs. Give the file as Tesseract wrote it."
            )
        rows += [[*cells, ""]] if line.strip() else []
    pages = (
        (
            " ".join(row[11].strip() for row in words).strip()
            for _, words in groupby(page, key=lambda row: row[2:5])
        )
        for _, page in groupby(rows, key=lambda row: row[1])
    )
    return "\f".join("\n".join(filter(None, lines)) for lines in pages)


class _Hocr(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pages: list[list[str]] = []
        self._open: list[str] = []  # what each element that is open is

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        kind = next(iter((given.get("class") or "").split()), "")
        if kind == "ocr_page":
            self.pages.append([""])
        elif self.pages and kind == "ocrx_word":
            self.pages[-1][-1] += " "
        elif self.pages and (tag == "br" or (kind.startswith("ocr") and "cinfo" not in kind)):
            self.pages[-1].append("")
        if tag in ("div", "span", "del"):
            is_rejected = tag == "del" or re.match("lstm_choices|timestep", given.get("id") or "")
            self._open.append("rejected" if is_rejected else kind)
        if len(self._open) > MAX_DEPTH:
            raise too_deep("It")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("div", "span", "del"):
            del self._open[-1:]

    def handle_data(self, data: str) -> None:
        if "ocr_page" in self._open and "rejected" not in self._open:
            # A word's letters may each have an element, with indentation between them.
            self.pages[-1][-1] += data.strip() if "ocrx_word" in self._open else data
