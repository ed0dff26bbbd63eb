"""Files that look the same are answered the same. Their bytes are sent as they are."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as Exif

from harness.cases.images import open_upright
from harness.core.request import Image
from harness.core.text import first_line, quoted
from harness.scenarios.consistency import Ask, isolated
from harness.scenarios.inputs import code_image, corrupt, image_request
from harness.scenarios.margins import differ, mismatch, revealing
from harness.scenarios.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    broken,
    held,
    unanswered,
)

Picture = PIL.Image.Image


def plan(subject: Subject) -> Iterator[Planned]:
    tests: dict[str, Callable[[Ask], Finding]] = {
        **{name: partial(_lossless, subject, name) for name in _LOSSLESS},
        "transparency": partial(_transparency, subject),
        "odd-sizes": partial(_odd_sizes, subject),
    }
    for name, test in tests.items():
        yield name, partial(isolated, subject, test)
    yield "exif-rotation", lambda: _exif_rotation(subject)
    yield "corrupt", lambda: _corrupt(subject)


def _file(picture: Picture, name: str, **options: Any) -> Image:
    buffer = io.BytesIO()
    stem, _, ending = name.rpartition(".")
    picture.save(buffer, ending, **options)
    return Image.of(buffer.getvalue(), name=name, label=stem)


def _picture(subject: Subject) -> Picture:
    return open_upright(code_image(subject, "C").read())


def _sixteen_bit(grey: Picture) -> Picture:
    return PIL.Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)


_OPTIONAL = ("webp", "tiff")  # an engine need not read these
# For each form: how to reduce a picture to what the form can hold, and how to save that.
_LOSSLESS: dict[str, tuple[Callable[[Picture], Picture], Callable[[Picture], Image]]] = {
    "opaque-alpha": (lambda p: p, lambda p: _file(p.convert("RGBA"), "opaque-alpha.png")),
    "webp": (lambda p: p, lambda p: _file(p, "lossless.webp", lossless=True, method=0)),
    "tiff": (lambda p: p, lambda p: _file(p, "plain.tiff")),
    "palette": (lambda p: p.quantize(64), lambda p: _file(p, "palette.png")),
    "grey": (lambda p: p.convert("L"), lambda p: _file(p, "grey.png")),
    "16-bit": (lambda p: p.convert("L"), lambda p: _file(_sixteen_bit(p), "16-bit.png")),
    "1-bit": (lambda p: p.convert("1"), lambda p: _file(p, "1-bit.png")),
}


def _lossless(subject: Subject, form: str, ask: Ask) -> Finding:
    reduce, save = _LOSSLESS[form]
    picture = reduce(_picture(subject))
    plain = ask(
        image_request(subject, _file(picture.convert("RGB"), "rgb.png")), "the plain RGB file"
    )
    image = save(picture)
    variant = ask(image_request(subject, image), f"the {form} file")
    # A library has no way to refuse but to raise, and many servers pass that on as a 500.
    lack = variant.failure
    declined = lack and lack.kind in ("refused", "crashed") and not lack.fatal
    if plain.generation and lack and declined and form in _OPTIONAL:
        return Finding("skip", f"The engine does not read {form} files: {first_line(lack.message)}")
    reason = (
        f"The {form} file is answered {quoted(variant.text)}, "
        f"but the same pixels as plain RGB {quoted(plain.text)}"
    )
    return mismatch(subject, plain, variant, reason) or held(
        f"The {form} file is answered as plain RGB is", plain, variant
    )


def _transparency(subject: Subject, ask: Ask) -> Finding:
    """Whatever background an engine chooses, colours that nobody can see must not matter."""
    pixels = np.array(_picture(subject).convert("RGBA"))
    half = pixels.shape[1] // 2
    answers = []
    for name, hidden in (("hidden-white", 255), ("hidden-black", 0)):
        pixels[:, half:] = (hidden, hidden, hidden, 0)
        image = _file(PIL.Image.fromarray(pixels), f"{name}.png")
        answers.append(ask(image_request(subject, image), f"the {name} file"))
    reason = "Alpha is dropped: the colour under fully transparent pixels changes the answer"
    return mismatch(subject, answers[0], answers[1], reason) or held(
        "The colour under transparent pixels makes no difference", *answers
    )


def _exif_rotation(subject: Subject) -> Finding:
    """JPEG decoders round differently, so the tag is compared with its absence, not with a PNG."""
    sideways = _picture(subject).transpose(PIL.Image.Transpose.ROTATE_90)
    exif = PIL.Image.Exif()
    exif[Exif.Orientation] = 6
    untagged, tagged, upright = (
        revealing(subject, image_request(subject, image))
        for image in (
            _file(sideways, "sideways.jpeg", quality=95),
            _file(sideways, "tagged.jpeg", quality=95, exif=exif),
            _file(_picture(subject), "upright.jpeg", quality=95),
        )
    )
    without = subject.driver.fresh(untagged, "a sideways JPEG")
    with_tag = subject.driver.fresh(tagged, "the same JPEG, with a tag that turns it upright")
    if differ(subject, without, with_tag):
        return held("The EXIF orientation is applied", without, with_tag)
    if not differ(subject, without, subject.driver.fresh(upright, "an upright JPEG")):
        return Finding("skip", "The model answers alike whichever way up the image is")
    reason = (
        "EXIF rotation is ignored: a photo that viewers show upright is answered as if sideways"
    )
    return broken(reason, "different_text", with_tag, without)


def _odd_sizes(subject: Subject, ask: Ask) -> Finding:
    answers = []
    for width, height in ((33, 35), (499, 41)):
        image = _file(_picture(subject).resize((width, height)), f"{width}x{height}.png")
        answers.append(ask(image_request(subject, image), f"a {width}x{height} image"))
        if answers[-1].failure:
            return unanswered(subject, answers[-1:])
    return held("A tiny image and a thin one are both answered", *answers)


def _corrupt(subject: Subject) -> Finding:
    request = corrupt(subject)
    with subject.driver.history() as history:
        exchange = history.ask(request, "a corrupt image")
        survived = history.can_take(request)
    if exchange.failure is None:
        reason = f"A corrupt image is answered, with {quoted(exchange.text)}, and not refused"
        return broken(reason, "refuses", exchange)
    if exchange.failure.kind in ("unreachable", "unsupported"):
        return unanswered(subject, [exchange])
    if survived and exchange.failure.kind != "hung":
        return held(
            f"A corrupt image gets an error: {first_line(exchange.failure.message)}", exchange
        )
    reason = f"A corrupt image brings the engine down: {exchange.failure.message}"
    return broken(reason, "survives", exchange)


SCENARIO = Scenario("images", plan)
