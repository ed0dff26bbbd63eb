"""Questions about pictures that are drawn here, so that their answers are known.

Each has controls: questions that take the same of a model, and that the fault in view spares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import PIL.ImageOps

from harness.cases.codes import WORDS
from harness.cases.images import png
from harness.core.request import Image

Size = tuple[int, int]
Place = tuple[float, float]  # of a word's middle, as shares of the width and the height

_SQUARE, _LARGE, _CENTRE = (512, 512), (1536, 1536), (0.5, 0.5)
_ANY_IMAGE = "Only one of the images has a word in it. What is that word?"
_NTH_IMAGE = "What is the word in the {} image? Answer with one word."
_COLOUR = "What color is the circle? Answer with one word."


@dataclass(frozen=True)
class Question:
    about: str
    pictures: tuple[PIL.Image.Image, ...]
    word: str  # a right answer has it
    wrong: str = ""  # and lacks this one
    text: str = ""  # by default the card's prompt, which is all that an OCR model knows

    def parts(self, prompt: str) -> tuple[Image | str, ...]:
        return (*map(png, self.pictures), self.text or prompt)


@dataclass(frozen=True)
class Trial:
    questions: tuple[Question, ...]
    controls: tuple[Question, ...] = ()


@dataclass(frozen=True)
class Skill:
    passed: str
    control: str  # what right answers to the controls show
    trials: tuple[Callable[[int], Trial], ...]  # each draws other pictures for each number
    enough: int = 1  # right trials that luck does not explain
    weak_control: bool = False  # a model may pass it and still lack the skill


def _word(number: int) -> str:
    return WORDS[number % len(WORDS)]


def _sign(word: str, size: Size = _SQUARE, at: Place = _CENTRE, high: int = 64) -> PIL.Image.Image:
    picture = PIL.Image.new("RGB", size, "white")
    middle, font = (
        (round(at[0] * size[0]), round(at[1] * size[1])),
        PIL.ImageFont.load_default(high),
    )
    PIL.ImageDraw.Draw(picture).text(middle, word, "black", font, anchor="mm")
    return picture


def _corner(name: str, at: Place, number: int) -> Trial:
    word = _word(number)
    return Trial(
        (Question(f"the word in the {name} corner", (_sign(word, at=at, high=36),), word),),
        (Question("the word in the centre", (_sign(word, high=36),), word),),
    )


def _tile(row: int, column: int, number: int) -> Trial:
    def question(row: int, column: int) -> Question:
        # The word moves about, so that no model's own seams cut it every time.
        left, up = 0.045 * (-1) ** number, 0.02 * (number % 3 - 1)
        at = ((column + 0.5) / 3 - left, (row + 0.5) / 3 - up)
        about = f"the word in row {row + 1}, column {column + 1} of a large picture"
        return Question(about, (_sign(_word(number), _LARGE, at, 40),), _word(number))

    control = question(0, 0) if (row, column) == (1, 1) else question(1, 1)
    return Trial((question(row, column),), (control,))


def _among_blanks(place: int, number: int) -> Trial:
    word = _word(number)

    def question(place: int, count: int) -> Question:
        pictures = tuple(_sign(word if index == place else "") for index in range(count))
        return Question(f"the word in image {place + 1} of {count}", pictures, word, "", _ANY_IMAGE)

    return Trial((question(place, 2),), (question(0, 1), question(1 - place, 2)))


def _order(number: int) -> Trial:
    words = _word(2 * number), _word(2 * number + 1)

    def questions(shown: tuple[str, ...]) -> tuple[Question, ...]:
        pictures, text = tuple(map(_sign, shown)), _NTH_IMAGE.format
        return tuple(
            Question(f"the word in the {nth} image", pictures, words[i], words[1 - i], text(nth))
            for i, nth in enumerate(("first", "second"))
        )

    # A model that cannot tell the order is not wrong about both images every time.
    return Trial(questions(words), questions(words[::-1]))


def _colours(number: int) -> Trial:
    def question(drawn: str, named: str, wrong: str) -> Question:
        picture = _sign("")
        edge, level = 40 + 4 * (number % 24), 255 - 5 * (number % 8)
        fill = tuple(level * (drawn == channel) for channel in ("red", "green", "blue"))
        PIL.ImageDraw.Draw(picture).ellipse((edge, edge, 512 - edge, 512 - edge), fill)
        return Question(f"the colour of a {drawn} circle", (picture,), named, wrong, _COLOUR)

    pairs = (("red", "blue"), ("blue", "red"))
    swapped = (question(other, one, other) for one, other in pairs)
    return Trial(
        tuple(question(one, one, other) for one, other in pairs),
        (question("green", "green", "red"), *swapped),
    )


def _oblong(size: Size, where: str, at: Place, number: int) -> Trial:
    word = _word(number)
    picture, long, short = _sign(word, size, at, 44), max(size), min(size)
    # The ways in which processors make a square. One that crops loses the ends by design.
    squares = {
        "cropped": PIL.ImageOps.fit(picture, (short, short)),
        "squashed": picture.resize(_SQUARE),
        "padded": PIL.ImageOps.pad(picture, (long, long), color="white"),
    }
    about = f"the word {where} of a {size[0]} x {size[1]} picture"
    return Trial(
        (Question(about, (picture,), word),),
        tuple(Question(f"{about}, {way}", (one,), word) for way, one in squares.items()),
    )


def _small_print(number: int) -> Trial:
    """No picture shows what resolution a model has a right to, so there is no control."""
    picture = _sign(_word(number), (1024, 1024), (0.3, 0.3), 16)
    return Trial((Question("a word in small print", (picture,), _word(number)),))


def _oblongs(name: str, size: Size, ends: dict[str, Place]) -> Skill:
    places = {"in the middle": _CENTRE, **ends}
    return Skill(
        f"A word is read in the middle and at both ends of a {name} picture",
        "the model reads it when the picture is cropped, squashed or padded to a square",
        tuple(partial(_oblong, size, *place) for place in places.items()),
    )


# Clear of the thin border that some processors crop.
_CORNERS = {
    f"{row} {column}": (x, y)
    for row, y in (("top", 0.12), ("bottom", 0.88))
    for column, x in (("left", 0.2), ("right", 0.8))
}
SKILLS = {
    "corners": Skill(
        "A word is read in each corner",
        "the model reads it in the centre",
        tuple(partial(_corner, *corner) for corner in _CORNERS.items()),
    ),
    "tiles": Skill(
        "A word is read in each ninth of a large picture",
        "the model reads it elsewhere in that picture",
        tuple(partial(_tile, *cell) for cell in product(range(3), repeat=2)),
    ),
    "each-image": Skill(
        "A word is read in either of two images",
        "the model reads it alone, and in the other image",
        (partial(_among_blanks, 0), partial(_among_blanks, 1)),
        weak_control=True,
    ),
    "image-order": Skill(
        "Two images are seen in their order",
        "it gives those answers for the same images in reverse",
        (_order,),
        enough=4,
    ),
    "colours": Skill(
        "Red and blue are named rightly",
        "green is right, and red and blue are taken for each other",
        (_colours,),
    ),
    "wide": _oblongs("wide", (768, 256), {"at the left": (0.13, 0.5), "at the right": (0.87, 0.5)}),
    "tall": _oblongs("tall", (256, 768), {"at the top": (0.5, 0.1), "at the foot": (0.5, 0.9)}),
    "small-print": Skill("Small print is read", "", (_small_print,)),
}
