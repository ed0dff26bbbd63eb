"""Getting an image's bytes from wherever they are, and its pixels as a viewer shows them."""

import base64
import io
import struct
import urllib.parse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import PIL.Image
import PIL.ImageOps

from harness.cases import limits
from harness.core.errors import UnavailableError, UsageError
from harness.core.harmless import shown_urls
from harness.core.request import Image
from harness.core.secrets import HIDDEN
from harness.core.text import first_line

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".heic", ".heif", ".avif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_INK_CONTRAST = 48  # of 255
_PIXELS_PER_SPECK = 10_000  # one short word on an A4 page takes more
# Pillow would also open EPS, by running Ghostscript on it.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)
_DOWNLOAD_SECONDS = 30


def image(source: str | Path | bytes | PIL.Image.Image) -> Image:
    """An image for a request, from a path, a URL, a data URI, bytes or a Pillow image."""
    return Image.of(fetch(source))


def fetch(source: str | Path | bytes | PIL.Image.Image) -> bytes:
    """The bytes of a path, a URL or a data URI, unchanged. A Pillow image becomes a PNG."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, PIL.Image.Image):
        return png(upright(source)).read()
    if isinstance(source, str):
        if is_url(source):
            return _download(source)
        if source[:5].lower() == "data:":
            header, _, payload = source.partition(",")
            if header.lower().endswith(";base64"):
                return from_base64(urllib.parse.unquote(payload))
            return urllib.parse.unquote_to_bytes(payload)
        if source.startswith("file://"):
            source = urllib.parse.unquote(urllib.parse.urlsplit(source).path)
    try:
        path = Path(source).expanduser()
        limits.check_bytes(path.stat().st_size, limits.MAX_IMAGE_BYTES)
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(
            f"Cannot read the image {str(source)!r:.200}: {cause}. Check the path."
        ) from error


def is_url(source: str) -> bool:
    return source[:8].lower().startswith(("http://", "https://"))


def from_base64(text: str) -> bytes:
    """Decode either alphabet, with or without line breaks and padding."""
    packed = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(packed + "=" * (-len(packed) % 4), altchars=b"-_", validate=True)
    except ValueError as error:
        raise UsageError(
            f"The image data {text[:24]!r}... is not valid base64. It may have been cut short."
        ) from error


@contextmanager
def opened(data: bytes) -> Iterator[PIL.Image.Image]:
    """An image whose header alone has been read. Damage met inside the block is a UsageError."""
    formats: tuple[str, ...] = _FORMATS
    if data[4:8] == b"ftyp":
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats += ("HEIF",)
    try:
        with warnings.catch_warnings():
            # Pillow warns of odd metadata, and of sizes well within our own limit.
            warnings.simplefilter("ignore")
            image = PIL.Image.open(io.BytesIO(data), formats=formats)
            limits.check_pixels(*image.size)
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise UsageError(
            f"The image is over the limit of {limits.MAX_PIXELS:,} pixels. Use a lower resolution."
        ) from error
    except PIL.UnidentifiedImageError as error:
        found = f"begins with {data[:16]!r}" if data else "is empty"
        raise UsageError(
            f"This is not a readable image: it {found}. Use PNG, JPEG, TIFF, WebP or HEIC."
        ) from error
    except _DAMAGE as error:
        raise UsageError(f"The image is damaged ({error}). Save or copy it again.") from error


def open_upright(data: bytes) -> PIL.Image.Image:
    """An image file's first page as 8-bit RGB: turned by its EXIF tag, and laid on white."""
    with opened(data) as image:
        return upright(image)


def is_blank(image: Image) -> bool:
    """Whether next to no pixel stands out from the paper. A file that is no image is not blank."""
    try:
        levels = open_upright(image.read()).convert("L").histogram()
    except (UsageError, UnavailableError):
        return False
    paper = levels.index(max(levels))
    ink = sum(count for level, count in enumerate(levels) if abs(level - paper) > _INK_CONTRAST)
    return ink * _PIXELS_PER_SPECK < sum(levels)


def upright(image: PIL.Image.Image) -> PIL.Image.Image:
    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}
    return image


def png(pixels: PIL.Image.Image, *, name: str = "image.png", label: str = "") -> Image:
    buffer = io.BytesIO()
    pixels.save(buffer, "PNG", compress_level=1)
    return Image.of(buffer.getvalue(), name=name, label=label)


def _eight_bit(image: PIL.Image.Image) -> PIL.Image.Image:
    """Scale deep grey down. Pillow's own conversion clips it, which turns a scan white."""
    import numpy as np

    values = np.asarray(image)
    if image.mode.startswith("I;16") or values.max() > 255:
        grey = (values.clip(0, 65535) // 256).astype(np.uint8)
    else:
        scale = 255 if image.mode == "F" and values.max() <= 1 else 1
        grey = (values.clip(0) * scale).round().astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        grey[values == clear] = 255
    return PIL.Image.fromarray(grey)


def _download(url: str) -> bytes:
    import httpx

    data, shown = bytearray(), shown_urls(url, lambda _: HIDDEN)
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=_DOWNLOAD_SECONDS) as response:
            if response.is_client_error:
                raise UsageError(
                    f"{shown} answered HTTP {response.status_code}. Check the address."
                )
            response.raise_for_status()
            for chunk in response.iter_bytes():
                data += chunk
                limits.check_bytes(len(data), limits.MAX_IMAGE_BYTES)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        raise UsageError(f"{shown!r:.200} is not a valid URL: {error}") from error
    except httpx.HTTPError as error:
        cause = first_line(shown_urls(str(error), lambda _: HIDDEN))
        raise UnavailableError(
            f"Cannot download {shown}: {cause}. Save the image and give its path."
        ) from error
    return bytes(data)
