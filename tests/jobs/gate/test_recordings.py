"""`harness record`, and servers that are judged by its file."""

import io
import json
import shutil
from pathlib import Path

import PIL.Image
import pytest

import harness
from harness.cases.codes import draw_code
from harness.core.errors import UnavailableError, UsageError
from harness.core.request import Image, prompt
from harness.engines.recorded import key_of
from tests.broken import altering, raise_, seeing
from tests.toy import Toy, fail
from tests.toy_server import varying

PAGES = ("--dataset", "pages", "--against", "toy.json")
EXACT = ("--engine-option", "precision=float32")
LOOP = "It is late again. " * 30


@pytest.fixture
def record(command, serve, pages):
    pages(1)

    def record(engine=Toy, *words, out="toy.json", **habits):
        named = ("--engine", serve(engine, **habits).url, "--model", "toy", *EXACT)
        words = words or ("--scenario", "crosscheck")
        return command("record", *named, "--dataset", "pages", "--out", out, *words)[0] or 0

    return record


def last_image_only(_, request):
    dropped = request.images[:-1]
    turns = [m.replace(parts=[p for p in m.parts if p not in dropped]) for m in request.messages]
    return request.replace(messages=turns)


def test_a_server_that_sees_one_of_two_images_fails_and_a_healthy_one_passes(command, serve, run):
    named = ("--engine", serve().url, "--model", "toy", "--scenario", "crosscheck", *EXACT)
    command("record", *named, "--out", "toy.json")
    asked = ("--against", "toy.json", "--check", "crosscheck/t*")
    healthy = run(serve(varying(Toy, 0.05)), *asked)
    assert (healthy.status, {check.status for check in healthy.run.checks}) == (0, {"pass"})
    broken = run(serve(altering(last_image_only)), *asked)
    assert (broken.status, [c.id for c in broken.having("fail")]) == (1, ["crosscheck/two-images"])


def test_the_same_words_with_other_probabilities_do_not_pass(record, serve, run):
    class Sharper(Toy):
        def logits(self, context, ids):
            return [4 * logit for logit in super().logits(context, ids)]

    record()
    ran = run(serve(Sharper), *PAGES, *EXACT)
    assert (ran.status, "the margins among the likeliest tokens" in ran.printed) == (1, True)
    unknown = run(serve(Sharper), *PAGES)
    assert (len(unknown.having("error")), "precision is not known" in unknown.printed) == (1, True)


@pytest.mark.parametrize("logprobs", [True, False], ids=["an unknown token", "no probabilities"])
def test_a_difference_that_it_cannot_judge_is_no_pass(record, serve, run, logprobs):
    class Reversed(Toy):
        def logits(self, context, ids):
            return [-logit for logit in super().logits(context, ids)]

    record(logprobs=logprobs)
    ran = run(serve(Reversed, logprobs=False), *PAGES, "--engine-option", "precision=q4_k_m")
    assert (ran.status, ran.having("pass")) == (3, [])


def test_it_says_whose_fault_a_loop_is_only_if_it_holds_the_page(record, serve, run, pages):
    looping = serve(pages(3, lambda number, text: text if number else LOOP))
    record(pages(3), "--scenario", "ocr", logprobs=False)
    assert run(looping, *PAGES).status == 1
    record(pages(3))
    ran = run(looping, *PAGES, "--scenario", "ocr,crosscheck", "--check", "ocr/*")
    assert (ran.status, [check.id for check in ran.having("error")]) == (3, ["ocr/00"])


def test_another_model_case_seed_or_scenario_is_refused(record, serve, run, pages):
    record()
    server = serve()
    for words, message in [
        (("--seed", 1), "Add --seed 0"),
        (("--scenario", "load"), "none of these scenarios"),
        (("--against-model", "other"), "a recording of toy, and not of other"),
        (("--against-option", "a=1"), "has no options"),
        (("--against", "lost.json"), "does not exist"),
        (("--against", "pages/00.gt.txt"), "is not a recording"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(server, *PAGES, *words)
    copy = {"engine": server.url, "model": "copy", "dataset": "pages", "against": Path("toy.json")}
    with pytest.raises(UsageError, match="add --against-model toy"):
        harness.run(**copy)
    assert harness.run(**copy, against_model="toy").exit_status == 0
    pages(2)
    with pytest.raises(UsageError, match="other cases: it lacks 01"):
        run(server, *PAGES)


def test_a_matrix_finds_it_beside_the_settings(record, serve, command):
    record()
    Path("ci").mkdir()
    shutil.move("toy.json", "ci")
    Path("ci/harness.toml").write_text(
        f'[[matrix]]\nengines = ["{serve().url}"]\nmodels = ["copy"]\ndatasets = ["../pages"]\n'
        'against = "toy.json"\nagainst_model = "toy"\n'
    )
    assert command("run", "--config", "ci/harness.toml")[0] == 0


def test_only_a_recording_is_replaced_and_only_by_a_whole_one(record, pages):
    Path("mine.json").write_text('{"format": 1}')
    for out in ("mine.json", "pages"):
        with pytest.raises(UsageError, match="is not a recording"):
            record(out=out)
    assert Path("mine.json").read_text() == '{"format": 1}'
    record()
    whole = Path("toy.json").read_text()

    def failing(kind):
        return seeing(lambda _, image: image.height == 65 and raise_(fail(kind, "no")))

    pages(2)
    with pytest.raises(UnavailableError, match="Nothing was written"):
        record(failing("unreachable"))
    assert Path("toy.json").read_text() == whole
    assert record(failing("crashed")) == 3


def test_it_holds_no_secret(record, monkeypatch):
    key, token = "key-0123456789abcdef", "tenant-0123456789abcdef"
    monkeypatch.setenv("HARNESS_API_KEY", key)

    class Telling(Toy):
        def answer(self, request):
            return super().answer(request).replace(text=f"{key} {token}")

    record(Telling, "--scenario", "ocr", "--engine-option", f"body.tenant={token}")
    stored = Path("toy.json").read_text()
    assert json.loads(stored)["answers"]
    assert "0123456789" not in stored


def test_a_picture_is_the_same_however_it_was_compressed():
    image, packed = draw_code("C", (64, 64)), io.BytesIO()
    PIL.Image.open(io.BytesIO(image.read())).save(packed, "PNG", compress_level=0)
    assert key_of(prompt(Image.of(packed.getvalue(), name="x.png"))) == key_of(prompt(image))
    assert key_of(prompt(draw_code("D", (64, 64)))) != key_of(prompt(image))
