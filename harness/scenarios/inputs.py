"""The code cards and requests that scenarios share, so that they share fresh answers too."""

from harness.cases.codes import draw_code
from harness.core.request import Image, Request, prompt
from harness.scenarios.scenario import Subject

# A and B are of one size, and C and D of another.
SIZES = {"A": (512, 512), "B": (512, 512), "C": (512, 320), "D": (512, 320), "E": (256, 448)}
TEXT_ONLY = "Name three rivers and say where each one ends."


def answer_length(subject: Subject) -> int:
    return 24 if subject.in_depth else 12


def code_image(subject: Subject, label: str) -> Image:
    image = draw_code(label, SIZES[label], seed=subject.seed)
    # On a small budget every image has one name, so that each swap is a same-name swap as well.
    return image.replace(name=f"{label}.png" if subject.in_depth else "image.png")


def image_request(subject: Subject, image: Image | str, *, text_first: bool = False) -> Request:
    """The card's prompt, with an image or the label of a code card."""
    parts = (code_image(subject, image) if isinstance(image, str) else image, subject.card.prompt)
    return prompt(*(parts[::-1] if text_first else parts), max_tokens=answer_length(subject))


def text_only(subject: Subject) -> Request:
    return prompt(TEXT_ONLY, max_tokens=answer_length(subject))


def corrupt(subject: Subject) -> Request:
    """A request that no engine can answer: its image is a PNG signature and then noise."""
    data = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    return image_request(subject, Image.of(data, name="corrupt.png", label="corrupt"))


def describe(request: Request) -> str:
    labels = [image.label or image.name for image in request.images]
    if not labels:
        return "text only"
    return f"image {labels[0]}" if len(labels) == 1 else f"images {' and '.join(labels)}"


def numbered(number: int, request: Request, detail: str = "") -> str:
    return f"request {number} ({detail or describe(request)})"
