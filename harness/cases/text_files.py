"""The text of one page's file."""

from pathlib import Path

from harness.cases import limits
from harness.core.encoding import open_text
from harness.core.errors import UsageError


def read_text(path: Path, limit: int = limits.MAX_TEXT_BYTES) -> str:
    limits.check_bytes(path.stat().st_size, limit)
    if path.is_file() and ascii_head(path).startswith(("%PDF", "PK\x03\x04", "{\\rtf")):
        raise UsageError("This is not plain text. Save it as UTF-8 text.")
    with open_text(path) as file:
        return file.read().rstrip("\0\x1a")  # padding, and the end-of-file mark of DOS


def ascii_head(path: Path) -> str:
    """The ASCII characters that a file begins with, which are enough to tell its layout."""
    with path.open("rb") as file:
        return file.read(2**12).replace(b"\0", b"").decode("ascii", errors="ignore")
