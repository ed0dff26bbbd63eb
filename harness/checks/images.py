"""Files that look the same are answered the same. Their bytes are sent as they are."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import PIL.Image

from harness.cases.images import open_upright
from harness.cases.lookalikes import Picture, saved, turned_by_tag
from harness.checks.common.comparing import different, same, with_logprobs
from harness.checks.common.consistency import isolated
from harness.checks.common.requests import Ask, code_image, corrupt, image_request
from harness.checks.scenario import Finding, Planned, Scenario, Subject, judged, skipped
from harness.core.generation import Exchange
from harness.core.request import Image
from harness.core.text import first_line
from harness.judge.claims.contract import Answers, Refuses, SamePromptTokens


def plan(subject: Subject) -> Iterator[Planned]:
    tests: dict[str, Callable[[Ask], Finding]] = {
        **{name: partial(_lossless, subject, name) for name in _LOSSLESS},
        "transparency": partial(_transparency, subject),
        "file-size": partial(_file_size, subject),
        "odd-sizes": partial(_odd_sizes, subject),
    }
    for name, test in tests.items():
        yield name, partial(isolated, subject, test)
    yield "exif-rotation", lambda: _exif_rotation(subject)
    yield "corrupt", lambda: _corrupt(subject)


def _picture(subject: Subject) -> Picture:
    return open_upright(code_image(subject, "C").read())


def _sixteen_bit(grey: Picture) -> Picture:
    return PIL.Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)


_OPTIONAL = ("webp", "tiff")  # an engine need not read these
# For each form: how to reduce a picture to what the form can hold, and how to save that.
_LOSSLESS: dict[str, tuple[Callable[[Picture], Picture], Callable[[Picture], Image]]] = {
    "opaque-alpha": (lambda p: p, lambda p: saved(p.convert("RGBA"), "opaque-alpha.png")),
    "webp": (lambda p: p, lambda p: saved(p, "lossless.webp", lossless=True, method=0)),
    "tiff": (lambda p: p, lambda p: saved(p, "plain.tiff")),
    "palette": (lambda p: p.quantize(64), lambda p: saved(p, "palette.png")),
    "grey": (lambda p: p.convert("L"), lambda p: saved(p, "grey.png")),
    "16-bit": (lambda p: p.convert("L"), lambda p: saved(_sixteen_bit(p), "16-bit.png")),
    "1-bit": (lambda p: p.convert("1"), lambda p: saved(p, "1-bit.png")),
}


def _lossless(subject: Subject, form: str, ask: Ask) -> Finding:
    reduce, save = _LOSSLESS[form]
    picture = reduce(_picture(subject))
    plain = ask(image_request(subject, saved(picture.convert("RGB"), "rgb.png")), "the RGB file")
    variant = ask(image_request(subject, save(picture)), f"the {form} file")
    if variant.failure and variant.failure.kind == "refused" and form in _OPTIONAL:
        why = first_line(variant.failure.message)
        return skipped(f"The engine does not read {form} files: {why}", "unsupported")
    says = "$of is answered $got, but the same pixels as plain RGB $wanted"
    passed = f"The {form} file is answered as plain RGB is"
    return same(subject, variant, plain, says).reworded(passed)


def _file_size(subject: Subject, ask: Ask) -> Finding:
    """The picture is tiny, so that an engine that reads the file as text still answers soon."""
    picture, answers = _picture(subject).resize((64, 64)).convert("1"), []
    for name, level in (("compressed", 9), ("uncompressed", 0)):
        image = saved(picture, f"{name}.png", compress_level=level)
        answers.append(ask(image_request(subject, image).sampled(max_tokens=1), f"the {name} file"))
    says = "The file's bytes reach the prompt: $of takes $got tokens, and $other $wanted"
    finding = judged(subject, "", SamePromptTokens(answers[1], answers[0], says=says))
    if finding.failed and any(answer.answer.cached_tokens for answer in answers):
        return skipped("The engine may not count the tokens that it had cached", "usage")
    return finding.reworded("A picture takes as many tokens however its file is compressed")


def _transparency(subject: Subject, ask: Ask) -> Finding:
    """Whatever background an engine chooses, colours that nobody can see must not matter."""
    pixels = np.array(_picture(subject).convert("RGBA"))
    half = pixels.shape[1] // 2
    answers = []
    for name, hidden in (("hidden-white", 255), ("hidden-black", 0)):
        pixels[:, half:] = (hidden, hidden, hidden, 0)
        image = saved(PIL.Image.fromarray(pixels), f"{name}.png")
        answers.append(ask(image_request(subject, image), f"the {name} file"))
    says = "Alpha is dropped: the colour under fully transparent pixels changes the answer"
    passed = "The colour under transparent pixels makes no difference"
    return same(subject, answers[1], answers[0], says).reworded(passed)


def _exif_rotation(subject: Subject) -> Finding:
    """JPEG decoders round differently, so the tag is compared with its absence, not with a PNG."""

    def ask(picture: Picture, name: str, label: str, **options: object) -> Exchange:
        request = image_request(subject, saved(picture, f"{name}.jpeg", quality=95, **options))
        return subject.driver.first_answer(with_logprobs(subject, request), label)

    sideways = _picture(subject).transpose(PIL.Image.Transpose.ROTATE_90)
    without = ask(sideways, "sideways", "a sideways JPEG")
    tagged = ask(sideways, "tagged", "that JPEG with a rotation tag", exif=turned_by_tag())
    says = "EXIF rotation is ignored: a photo that viewers show upright is answered as if sideways"
    finding = different(subject, tagged, without, says)
    if finding.failed and tagged.generation and without.generation:
        upright = ask(_picture(subject), "upright", "an upright JPEG")
        if not different(subject, upright, without).passed:
            return skipped("The model answers alike whichever way up the image is")
    return finding.reworded("The EXIF orientation is applied")


def _odd_sizes(subject: Subject, ask: Ask) -> Finding:
    claims = []
    for width, height in ((33, 35), (499, 41)):
        image = saved(_picture(subject).resize((width, height)), f"{width}x{height}.png")
        exchange = ask(image_request(subject, image), f"a {width}x{height} image")
        claims.append(Answers(exchange, may_refuse=True))
    return judged(subject, "A tiny image and a thin one are both answered", *claims)


def _corrupt(subject: Subject) -> Finding:
    exchange = subject.driver.control(corrupt(subject), "a corrupt image")
    return judged(subject, "", Refuses(exchange))


SCENARIO = Scenario("images", plan, about_images=("*",))
