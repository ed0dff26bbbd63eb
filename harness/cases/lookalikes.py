"""Images that differ from a base image in one region or in one property."""

import io
import random
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import PIL.ImageOps
from PIL.ExifTags import Base as Exif
from PIL.PngImagePlugin import PngInfo

from harness.core.request import Image

Picture = PIL.Image.Image
SIDE = 192  # square, so that no processor crops a region away
_CELL = SIDE // 4
TINT_STEP = 1000


def saved(picture: Picture, name: str, **options: Any) -> Image:
    """A file in the format that the name's ending says."""
    buffer = io.BytesIO()
    stem, _, ending = name.rpartition(".")
    picture.save(buffer, ending, **options)
    return Image.of(buffer.getvalue(), name=name, label=stem)


def turned_by_tag() -> PIL.Image.Exif:
    exif = PIL.Image.Exif()
    exif[Exif.Orientation] = 6
    return exif


@lru_cache(maxsize=512)
def lookalike(change: str, copy: int) -> Image:
    """The base image, or one of `VISIBLE` or `SUBTLE`.

    Each `copy` gives the same pixels in another file, and each `TINT_STEP` of it tints them a
    little all over. So to a cache it is new, and to a model the same or much the same.
    """
    rng = np.random.default_rng(copy // TINT_STEP)
    tint = rng.integers(-12, 13, (6, 6, 3)).repeat(SIDE // 6, 0).repeat(SIDE // 6, 1)
    picture = PIL.Image.fromarray((tint + np.array((200, 150, 90))).astype(np.uint8))
    for cell, letter in enumerate(random.Random(0).sample("ABCDEFGHKMNPRSTW", 16)):
        _write(picture, cell, letter, "#000")
    picture = (VISIBLE | SUBTLE)[change](picture) if change else picture
    padding, filler = PngInfo(), f"{copy:>{32 + copy % 997}}"[::-1].encode()
    for after_pixels in (False, True):
        padding.add(b"saLt", filler, after_idat=after_pixels)
    # Uncompressed, so that files of one size share their length and most of their bytes.
    exif = picture.info.get("exif", b"")
    image = saved(picture, "near.png", compress_level=0, exif=exif, pnginfo=padding)
    return image.replace(label=f"N with {change}" if change else "N")


def _write(picture: Picture, cell: int, text: str, colour: str) -> None:
    centre = ((cell % 4 + 0.5) * _CELL, (cell // 4 + 0.5) * _CELL)
    font = PIL.ImageFont.load_default(_CELL // 2)
    PIL.ImageDraw.Draw(picture).text(centre, text, colour, font, anchor="mm")


def _patched(cell: int, picture: Picture) -> Picture:
    left, top = cell % 4 * _CELL, cell // 4 * _CELL
    picture.paste("#00f", (left, top, left + _CELL, top + _CELL))
    _write(picture, cell, "47", "#fff")
    return picture


def _recoloured(picture: Picture) -> Picture:
    return picture.convert("L").convert("RGB")


def _one_channel(channel: int, picture: Picture) -> Picture:
    bands = list(picture.split())
    bands[channel] = PIL.ImageOps.invert(bands[channel])
    return PIL.Image.merge("RGB", bands)


def _dotted(picture: Picture) -> Picture:
    picture.putpixel((SIDE * 5 // 7, SIDE * 2 // 7), (0, 0, 255))
    return picture


def _faded(picture: Picture) -> Picture:
    picture.putalpha(PIL.Image.linear_gradient("L").resize(picture.size))
    return picture


def _tagged(picture: Picture) -> Picture:
    picture.info["exif"] = turned_by_tag()
    return picture


_REGIONS = {"top left": 0, "top": 1, "left": 8, "centre": 5, "right": 7, "bottom right": 15}
# Every engine must pass these on to its model.
VISIBLE: dict[str, Callable[[Picture], Picture]] = {
    **{f"another {name}": partial(_patched, cell) for name, cell in _REGIONS.items()},
    "no colour": _recoloured,
    "another red channel": partial(_one_channel, 0),
    "another blue channel": partial(_one_channel, 2),
    "its sides exchanged": PIL.ImageOps.mirror,
    "another shape": lambda p: PIL.Image.frombytes("RGB", (2 * SIDE, SIDE // 2), p.tobytes()),
}
# An engine's own decoding or resizing may undo these.
SUBTLE: dict[str, Callable[[Picture], Picture]] = {
    "one other pixel": _dotted,
    "transparency": _faded,
    "an EXIF rotation": _tagged,
    "twice the size": lambda p: p.resize((2 * SIDE, 2 * SIDE), PIL.Image.Resampling.NEAREST),
}
