"""The largest inputs that are read. Each is checked before the work that it guards."""

from harness.core.errors import UsageError

MAX_PIXELS = 160_000_000  # an A3 page at 600 DPI has 70 million, and an A2 page 139 million
MAX_IMAGE_BYTES = 1024 * 2**20  # that A3 page as an uncompressed 16-bit TIFF takes 400 MiB
MAX_FILE_BYTES = 16 * 2**30  # a table or a PDF; both are read piece by piece
MAX_TEXT_BYTES = 8 * 2**20  # one reference or hypothesis file
MAX_XML_BYTES = 64 * 2**20  # also hOCR and JSON: a newspaper page with an outline for each glyph
MAX_ALIGNED = 1_000_000  # characters in the shorter of two texts; alignment is quadratic
MAX_PAGES = 5_000  # of one PDF or TIFF
MAX_DPI = 1_200


def check_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(
            f"It takes {size / 2**20:,.0f} MiB, and the limit is {limit // 2**20:,} MiB. "
            "Split it or make it smaller."
        )


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UsageError(
            f"It has {width} x {height} pixels, and the limit is {MAX_PIXELS:,} in all. "
            "Use a lower resolution."
        )


def check_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise UsageError(f"It has {count:,} pages, and the limit is {MAX_PAGES:,}. Split it.")
