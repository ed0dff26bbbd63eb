"""Opening text in whichever encoding it was saved."""

import codecs
import logging
import re
from pathlib import Path
from typing import TextIO

from harness.cases import limits
from harness.core.errors import UsageError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CODE_PAGES = ["cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "cp950", "gbk"]
_CHUNK = 2**20
# What Western text never has, and other text read as Windows-1252 is full of: runs of accented
# letters, a sign inside a word, a capital in the middle of one, and bytes with no meaning.
_NOT_WESTERN = re.compile(
    "[\u00c0-\u00ff]{4}|[\ufffd\u0192\u02c6\u02dc]"
    "|[a-zA-Z][\u00a1-\u00ac\u00af\u00b1\u00b3\u00b6\u00b8-\u00bf\u201a\u201e\u2020\u2021\u2030][a-z]"
    "|[a-z][\u00c0-\u00d6\u00d8-\u00de\u0160\u017d\u0178\u0152]"
)


def read_text(path: Path) -> str:
    limits.check_bytes(path.stat().st_size, limits.MAX_TEXT_BYTES)
    with open_text(path) as file:
        return file.read().removesuffix("\x1a")  # the end-of-file mark of DOS


def open_text(path: Path) -> TextIO:
    """The file with its byte-order mark removed and every line ending made a newline."""
    return path.open(encoding=_encoding(path))


def ascii_head(path: Path) -> str:
    """The ASCII characters that a file begins with, which are enough to tell its layout."""
    with path.open("rb") as file:
        return file.read(2**12).replace(b"\0", b"").decode("ascii", errors="ignore")


def _encoding(path: Path) -> str:
    if path.exists() and not path.is_file():
        return "utf-8-sig"  # a pipe can be read only once
    with path.open("rb") as file:
        head = file.read(4096)
    stated = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if stated is None and head.count(0) * 8 > len(head):
        stated = "utf-16-be" if head[::2].count(0) > head[1::2].count(0) else "utf-16-le"
    if stated is None and head.startswith(
        (b"%PDF", b"PK\x03\x04", b"{\\rtf", b"\x89PNG", b"\xff\xd8")
    ):
        raise UsageError("This is not plain text. Save it as UTF-8 text.")
    bad_line = _first_bad_line(path, stated or "utf-8")
    if bad_line is None:
        return stated or "utf-8"
    guess = None if stated else _code_page(path)
    if guess is None or _first_bad_line(path, guess) is not None:
        raise UsageError(
            f"Line {bad_line} is not valid {(stated or 'utf-8').removesuffix('-sig').upper()}, "
            "and the file's encoding cannot be told. Save it as UTF-8."
        )
    logging.getLogger("harness").warning("%r is not UTF-8; reading it as %s.", str(path), guess)
    return guess


def _first_bad_line(path: Path, encoding: str) -> int | None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with path.open("rb") as file:
        try:
            while chunk := file.read(_CHUNK):
                line += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
    return None


def _code_page(path: Path) -> str | None:
    """Windows-1252 if that reads as Western text, or else the page that clearly fits best."""
    import charset_normalizer

    sample = bytearray()
    with path.open("rb") as file:
        while len(sample) < 2**16 and (line := file.readline(_CHUNK)):
            if not line.isascii():
                if line.decode(errors="ignore").encode() == line:
                    return None  # some lines are UTF-8, and any code page would garble them
                sample += re.sub(rb"[\w+/=]{64,}", b"", line)
    if not _NOT_WESTERN.search(sample.decode("cp1252", errors="replace")):
        return "cp1252"
    best = charset_normalizer.from_bytes(bytes(sample), cp_isolation=_CODE_PAGES).best()
    sure = best and best.chaos < 0.1 and (best.coherence > 0.3 or best.multi_byte_usage > 0.2)
    return best.encoding if best and sure else None
