"""Code cards: images that any model tells apart, and whose text says which one was seen."""

import functools
import random

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from harness.cases.images import png
from harness.core.errors import unknown_name
from harness.core.files import bundled
from harness.core.request import Image

LABELS = tuple("ABCDEFGH")
STANDARD_SIZE = (512, 512)
# No word is part of another, or likely in a model's own description of a card.
WORDS = (
    *("TIGER", "PIANO", "MANGO", "ROBOT", "CANOE", "WHALE", "TULIP", "FUDGE"),
    *("ZEBRA", "BANJO", "MELON", "WAGON", "IGLOO", "SHARK", "DAISY", "BREAD"),
    *("KOALA", "FLUTE", "ONION", "TRUCK", "CABIN", "SQUID", "MAPLE", "HONEY"),
)
_PLAIN_WORDS = "red blue green stone river cloud lamp north salt wheel door field glass hill iron"
# The corners of the colour cube lie as far apart as colours can.
_GROUNDS = ("#f00", "#0ff", "#00f", "#ff0", "#0f0", "#f0f", "#000", "#fff")
# Which cells of a 4 x 2 grid hold a block; any two patterns differ in at least four.
_BLOCKS = (0xF0, 0x0F, 0xCC, 0x33, 0xAA, 0x55, 0x96, 0x69)


def code_of(label: str, seed: int = 0) -> str:
    """The word on a card. For one seed, every label has its own."""
    if label not in LABELS:
        raise unknown_name("code card", label, LABELS)
    return WORDS[(LABELS.index(label) + seed * (len(LABELS) + 3)) % len(WORDS)]


@functools.lru_cache(maxsize=256)
def draw_code(label: str, size: tuple[int, int] = STANDARD_SIZE, *, seed: int = 0) -> Image:
    """A PNG with the label's word, colour and layout. Every card has the same file name."""
    if size == STANDARD_SIZE and seed == 0 and label in LABELS:
        return Image.of((bundled("datasets") / "codes" / f"{label}.png").read_bytes(), label=label)
    return png(draw_card(label, size, seed), label=label)


def passage(key: str, words: int) -> str:
    """What stands for a card where a model takes no image. Each key has its own."""
    return " ".join(random.Random(key).choices(_PLAIN_WORDS.split(), k=words)) + "."


def draw_card(label: str, size: tuple[int, int], seed: int) -> PIL.Image.Image:
    word, index = code_of(label, seed), LABELS.index(label)
    width, height = size
    card = PIL.Image.new("RGB", size, _GROUNDS[index])
    draw = PIL.ImageDraw.Draw(card)
    blocks = _BLOCKS[(index + seed) % len(_BLOCKS)]
    for cell in range(8):
        if blocks >> cell & 1:
            left, top = (cell % 4 + 0.15) * width / 4, (0.04 + cell // 4 * 0.72) * height
            draw.rectangle((left, top, left + width * 0.175, top + height / 5), _GROUNDS[index ^ 1])
    # Another seed moves the word too, so that no two seeds give the same pixels.
    middle = height * (0.42 + (index * 3 + seed) % 17 / 100)
    letter = max(1, min(width, height) // 5)
    half = (letter * 2.1, letter * 0.7)
    centre = width / 2
    draw.rectangle((centre - half[0], middle - half[1], centre + half[0], middle + half[1]), "#fff")
    draw.text((centre, middle), word, "#000", PIL.ImageFont.load_default(letter), anchor="mm")
    return card
