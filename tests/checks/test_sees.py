"""`sees`, on an engine that reads the pixels, on broken forms of it, and on weak models."""

import random
from functools import cache

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from harness.cases import drawn
from harness.cases.codes import WORDS
from harness.cases.images import open_upright
from harness.checks import sees
from harness.checks.scenario import Subject, make_check
from harness.core.cards import Card, find_card
from harness.core.engine import EngineInfo, Setup, StartError
from harness.core.generation import Candidate, Generation, Step
from harness.engines.driver import Driver
from tests.toy import Toy, fail
from tests.toy_server import serving


def ink(picture):
    dark = PIL.ImageOps.invert(picture.convert("L"))
    box = dark.point(lambda value: 255 * (value > 96)).getbbox()
    if box is None or box[3] - box[1] < 8:
        return None
    values = np.asarray(dark.crop(box).resize((40, 8)), float).ravel()
    return (values - values.mean()) / (values.std() or 1)


@cache
def glyphs():
    return {word: ink(drawn._sign(word)) for word in WORDS}


def read(picture):
    if (seen := ink(picture)) is None:
        return ""
    fit, word = max(((seen * known).mean(), word) for word, known in glyphs().items())
    return word if fit > 0.7 else ""


class Reader(Toy):
    info = EngineInfo(restartable=False)

    def prepare(self, pictures):
        return pictures

    def say(self, pictures, question):
        if "color" in question:
            return ("red", "green", "blue")[np.argmax(pictures[0].getpixel((256, 256)))]
        if "first" in question or "second" in question:
            pictures = [pictures[-("second" in question)]]
        return "".join(map(read, pictures)).title() or "nothing"

    def answer(self, request):
        pictures = self.prepare([open_upright(image.read()) for image in request.images])
        text = self.say(pictures, request.messages[-1].parts[-1])
        return Generation(text=f"It is {text}.", finish_reason="stop")


def preparing(change):
    return type("Changed", (Reader,), {"prepare": lambda _, pictures: change(pictures)})


def each(change):
    return preparing(lambda pictures: [*map(change, pictures)])


def blanked(left, top, right, bottom):
    def change(picture):
        width, height = picture.size
        box = (left * width, top * height, right * width, bottom * height)
        picture.paste("white", tuple(map(round, box)))
        return picture

    return each(change)


def check(engine, name, reference=None, card=None):
    setup = Setup(engine="toy", card=card or Card(name="toy", served="toy"))
    other = reference and Driver(setup.replace(engine="other", role="reference"), starter=reference)
    subject = Subject(Driver(setup, starter=engine), other)
    return make_check(subject, "sees", (name, dict(sees.plan(subject))[name]))


SIDES_SWAPPED = each(lambda p: PIL.Image.frombytes("RGB", p.size[::-1], p.tobytes()))
LAST_ONLY = preparing(lambda pictures: pictures[-1:])
CROPPING = each(lambda p: PIL.ImageOps.fit(p, (min(p.size),) * 2))
SHRINKING = each(lambda p: p.resize((256, 256)))
BLIND = blanked(0, 0, 1, 1)
BROKEN = {
    "corners": (blanked(0.6, 0.7, 1, 1), "bottom right corner"),
    "tiles": (blanked(1 / 3, 0, 2 / 3, 1 / 3), "row 1, column 2"),
    "each-image": (LAST_ONLY, "image 1 of 2"),
    "image-order": (preparing(lambda pictures: pictures[::-1]), "in reverse"),
    "colours": (each(lambda p: PIL.Image.merge("RGB", p.split()[::-1])), "It is blue"),
    "wide": (each(lambda p: p.crop((0, 0, p.height, p.height))), "768 x 256"),
    "tall": (SIDES_SWAPPED, "256 x 768"),
}


@pytest.mark.parametrize("name", drawn.SKILLS)
def test_an_engine_that_sees_passes(name):
    found = check(Reader, name)
    assert found.status == "pass", found.reason
    assert name in (*BROKEN, "small-print")


@pytest.mark.parametrize("name", BROKEN)
def test_controls_alone_convict_a_broken_engine(name):
    engine, reason = BROKEN[name]
    found = check(engine, name)
    assert (found.status, found.code) == ("fail", "names"), found.reason
    assert reason in found.reason


@pytest.mark.parametrize(
    ("engine", "name"), [(SHRINKING, "small-print"), (CROPPING, "wide"), (BLIND, "colours")]
)
def test_what_may_be_the_models_own_takes_a_reference(engine, name):
    alone = check(engine, name)
    assert (alone.status, alone.code, "--against" in alone.reason) == ("skip", "inconclusive", True)
    assert "other gets them right" in check(engine, name, Reader).reason


def test_a_reference_that_misses_too_overrules_the_controls():
    found = check(LAST_ONLY, "each-image", LAST_ONLY)
    assert (found.status, "other misses it too" in found.reason) == ("skip", True)


def test_the_controls_stand_in_for_a_reference_with_no_answer():
    def absent(_):
        raise StartError("no weights")

    def refuse(_):
        raise fail("unsupported", "not recorded")

    for reference in (absent, preparing(refuse)):
        assert check(LAST_ONLY, "each-image", reference).status == "fail"


def test_a_model_that_overlooks_an_image_which_reached_it_is_no_alarm():
    class Inattentive(LAST_ONLY):
        info = Reader.info.replace(features=("logprobs",))

        def answer(self, request):
            first = read(open_upright(request.images[0].read()))
            chosen = Candidate(text="It", logprob=-("", *WORDS).index(first))
            return super().answer(request).replace(steps=[Step(chosen=chosen, top=[chosen])])

    assert check(Inattentive, "each-image").status == "skip"


@pytest.mark.parametrize("name", ["corners", "image-order", "colours"])
def test_a_model_that_is_often_wrong_is_no_alarm(name):
    rng = random.Random(0)

    class Weak(Reader):
        def say(self, pictures, question):
            return super().say(pictures, question) if rng.random() < 0.5 else "unclear"

    assert "fail" not in {check(Weak, name).status for _ in range(3)}


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("image-order", lambda pictures: read(pictures[-1])),
        ("image-order", lambda pictures: " and ".join(map(read, pictures))),
        ("colours", lambda _: "red, green or blue"),
    ],
)
def test_an_answer_that_ignores_the_question_neither_passes_nor_fails(name, says):
    model = type("Deaf", (Reader,), {"say": lambda _, pictures, __: says(pictures)})
    assert check(model, name).status == "skip"


@pytest.mark.parametrize(("kind", "status"), [("refused", "skip"), ("crashed", "fail")])
def test_a_second_image_may_be_refused_but_not_crashed_on(kind, status):
    def one_only(pictures):
        raise fail(kind, "one image at most")

    found = check(preparing(one_only), "each-image")
    assert (found.status, "one image at most" in found.reason) == (status, True)


def test_a_twin_is_asked_nothing():
    found = check(None, "tiles", card=find_card("tiny-llava"))
    assert (found.status, bool(found.listed), found.evidence.exchanges) == ("skip", True, ())


def test_a_bare_url_from_the_verdict_to_a_reproduction(command, script):
    with serving(LAST_ONLY) as server:
        named = ("--engine", server.url, "--model", "toy")
        run = ("run", *named, "--check", "sees/each-image", "--out", "run")
        assert command(*run)[0] == 1
        assert command("replay", "run", *named, "--save", "kept")[0] == 1
        assert script("kept")[0] == 1
        server.toy = Reader()
        assert (script("kept")[0], command(*run)[0]) == (0, 0)
        server.toy = BLIND()
        assert command(*run)[0] == 3


def test_a_recording_holds_all_that_convicts_a_blind_server(command):
    asked = ("--model", "toy", "--scenario", "sees")
    with pytest.MonkeyPatch.context() as patch, serving(Reader) as server:
        patch.setattr(sees, "SKILLS", {"colours": drawn.SKILLS["colours"]})
        assert not command("record", "--engine", server.url, *asked, "--out", "kept.json")[0]
        server.toy = BLIND()
        status, printed = command("run", "--engine", server.url, *asked, "--against", "kept.json")
    assert (status, "kept.json gets them right" in " ".join(printed.split())) == (1, True)
