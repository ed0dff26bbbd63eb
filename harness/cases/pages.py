"""Draws the bundled images: `python -m harness.cases.pages [FOLDER]`.

The results are committed, because font rendering and PNG compression differ between machines.
"""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
import PIL.ImageChops
import PIL.ImageDraw
import PIL.ImageFilter
import PIL.ImageFont

from harness.cases.codes import LABELS, STANDARD_SIZE, code_of, draw_card
from harness.core.files import bundled


@dataclass(frozen=True)
class Layout:
    size: tuple[int, int] = (512, 512)
    letter: int = 26  # pixels
    margin: int = 32
    scanned: bool = False


# Whether the default model loops on "dense" depends on its exact pixels: check after any change.
LAYOUTS = {
    "clean": Layout(letter=28),
    "scan": Layout(letter=24, scanned=True),
    "receipt": Layout(letter=28, margin=72),
    "dense": Layout(size=(1000, 1000), letter=19, margin=60),
    "wide": Layout(size=(1024, 512), letter=36, margin=56),
    "one-tile": Layout(letter=30),
}


def draw_page(text: str, layout: Layout) -> PIL.Image.Image:
    """Wrapped text on a white page. What follows two spaces is set at the right margin."""
    page = PIL.Image.new("L", layout.size, 255)
    draw = PIL.ImageDraw.Draw(page)
    font = PIL.ImageFont.load_default(layout.letter)
    right, top = layout.size[0] - layout.margin, float(layout.margin)
    for paragraph in text.strip().splitlines():
        words, _, amount = paragraph.partition("  ")
        draw.text((right, top), amount, 0, font, anchor="ra")
        lines = [""]
        for word in words.split():
            longer = f"{lines[-1]} {word}".strip()
            if layout.margin + font.getlength(longer) <= right:
                lines[-1] = longer
            else:
                lines.append(word)
        for line in lines:
            draw.text((layout.margin, top), line, 0, font)
            top += layout.letter * (1.35 if line else 0.8)
    if top > layout.size[1]:
        raise ValueError(f"The text needs {top:.0f} pixels, and the page has {layout.size[1]}.")
    return (_scanned(page) if layout.scanned else page).convert("RGB")


def _scanned(page: PIL.Image.Image) -> PIL.Image.Image:
    """Slightly askew and soft, on grainy paper."""
    askew = page.rotate(0.8, PIL.Image.Resampling.BICUBIC, fillcolor=255)
    soft = askew.filter(PIL.ImageFilter.GaussianBlur(0.5)).point(lambda value: 45 + value * 0.78)
    noise = random.Random(0).randbytes(page.width * page.height)
    grain = PIL.Image.frombytes("L", page.size, noise).point(lambda value: value // 12)
    return PIL.ImageChops.subtract(soft, grain)


def draw_all(folder: Path) -> None:
    for part in ("pages", "codes"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, layout in LAYOUTS.items():
        text = (bundled("datasets") / "pages" / f"{name}.gt.txt").read_text(encoding="utf-8")
        draw_page(text, layout).save(folder / "pages" / f"{name}.png", optimize=True)
    for label in LABELS:
        draw_card(label, STANDARD_SIZE, 0).save(folder / "codes" / f"{label}.png", optimize=True)
        (folder / "codes" / f"{label}.gt.txt").write_text(f"{code_of(label)}\n", encoding="utf-8")


if __name__ == "__main__":
    draw_all(Path(sys.argv[1]) if len(sys.argv) > 1 else bundled("datasets"))
