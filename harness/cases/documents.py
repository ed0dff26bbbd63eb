"""A dataset's images and PDF pages as upright RGB files, made once and kept out of memory."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import PIL.Image

from harness.cases import images, limits
from harness.core.errors import UsageError
from harness.core.files import cache_root, write_atomically
from harness.core.request import Image

SUFFIXES = (*images.SUFFIXES, ".pdf")
_RECIPE = 1  # raise it when the pixels made from a file change


class Document:
    """An image file or a PDF, on disk or in memory."""

    def __init__(self, source: Path | bytes, *, dpi: int) -> None:
        self._source, self._dpi = source, dpi
        if isinstance(source, Path):
            with source.open("rb") as file:
                self._is_pdf = _is_pdf(file.read(1024))
        else:
            self._is_pdf = _is_pdf(source[:1024])
        if self._is_pdf and isinstance(source, Path):
            limits.check_bytes(source.stat().st_size, limits.MAX_FILE_BYTES)
            with source.open("rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            self._data = images.fetch(source)
            self._digest = hashlib.sha256(self._data).hexdigest()
        self.pages = self._count_pages()
        limits.check_pages(self.pages)

    def page(self, number: int, *, name: str) -> Image:
        """A page, counted from 1."""
        if number > self.pages:
            raise UsageError(f"There is no page {number}: the file has {self.pages}.")
        name = f"{name}.png"
        if self._is_pdf:
            return self._converted(f"{number}-{self._dpi}", name, lambda: self._render(number))
        if not self._is_plain_png():
            return self._converted(str(number), name, lambda: self._decode(number))
        image = Image.of(self._data, name=name)
        if isinstance(self._source, Path):
            return image.replace(data=None, path=self._source.resolve())
        return on_disk(image)

    def _count_pages(self) -> int:
        if self._is_pdf:
            with self._pdf() as pdf:
                return len(pdf)
        with images.opened(self._data) as image:
            # Other formats' further frames are animation, previews or depth maps.
            return int(getattr(image, "n_frames", 1)) if image.format == "TIFF" else 1

    def _is_plain_png(self) -> bool:
        with images.opened(self._data) as image:
            if image.format != "PNG":
                return False
            eight_bit_rgb = self._data[24:26] == b"\x08\x02"
            may_turn = any(mark in self._data for mark in (b"eXIf", b"type exif", b":Orientation"))
            if not eight_bit_rgb or may_turn or image.has_transparency_data:
                return False
            image.verify()
        return True

    def _decode(self, number: int) -> PIL.Image.Image:
        with images.opened(self._data) as image:
            if self.pages > 1:
                image.seek(number - 1)
                limits.check_pixels(*image.size)
            return images.upright(image)

    def _render(self, number: int) -> PIL.Image.Image:
        with self._pdf() as pdf:
            pdf.init_forms()  # or filled-in fields are left blank
            page, scale = pdf[number - 1], self._dpi / 72
            width, height = (round(side * scale) for side in page.get_size())
            limits.check_pixels(width, height)
            # pdfium rounds up, so a rounding error would add a row and resample a scan.
            return images.upright(page.render(scale=scale * (1 - 1e-6)).to_pil())

    @contextmanager
    def _pdf(self) -> Iterator[Any]:
        import pypdfium2

        try:
            with pypdfium2.PdfDocument(self._source) as pdf:
                yield pdf
        except pypdfium2.PdfiumError as error:
            raise UsageError(
                f"The PDF cannot be opened: {error} Save a whole copy with no password."
            ) from error

    def _converted(self, part: str, name: str, make: Callable[[], PIL.Image.Image]) -> Image:
        # The digest names the source, not the PNG, whose compression differs between machines.
        digest = hashlib.sha256(f"{self._digest}-{part}-{_RECIPE}".encode()).hexdigest()[:24]
        path = _cache_path(digest)
        if (size := _intact_size(path)) is None:
            picture = make()
            write_atomically(path, images.png(picture).read())
            size = picture.size
        width, height = size
        return Image(digest=digest, name=name, width=width, height=height, path=path)


def on_disk(image: Image) -> Image:
    """The same bytes, held in the cache."""
    path = _cache_path(image.digest)
    if not path.is_file() or path.read_bytes() != image.read():
        write_atomically(path, image.read())
    return image.replace(data=None, path=path)


def _intact_size(path: Path) -> tuple[int, int] | None:
    """None if the cached PNG is missing or damaged: an engine would be blamed for choking on it."""
    with suppress(OSError, UsageError), images.opened(path.read_bytes()) as image:
        image.verify()
        return image.size
    return None


def _cache_path(digest: str) -> Path:
    return cache_root() / "images" / digest[:2] / digest


def _is_pdf(head: bytes) -> bool:
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")
