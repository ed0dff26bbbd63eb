"""Ways of getting worse that must not exit with 0, through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from harness.core.errors import UsageError
from tests.broken import BROKEN, altering, opened, raise_, reporting, seeing
from tests.toy import Toy, fail

OCR = ("--scenario", "ocr", "--dataset", "pages")
LOOP = "It is late again. " * 30


@pytest.fixture
def accept(command, run):
    def accept(server=None, *words):
        ran = run(server, *words)
        command("accept", "reports/run")
        assert run(server, *words).status == 0
        return ran

    return accept


def test_an_engine_that_starts_to_refuse_requests(serve, settle, accept, run):
    server = serve()
    settle(server, "load", "params", "stream", "chat")
    accept()
    picky = altering(lambda _, r: raise_(fail("refused", "no")) if len(r.messages) > 1 else r)
    server.toy = picky(None)
    ran = run(None)
    assert (ran.status, ran.having("fail")) == (1, [])
    assert "newly skipped" in ran.printed


def test_another_spelling_of_the_address_still_meets_its_baseline(
    serve, settle, accept, run, pages
):
    server = serve(pages(2))
    settle(server, "ocr", more='datasets = ["pages"]')
    accept()
    server.toy = pages(2, lambda _, text: text[:50])(None)
    server.url = server.url.replace("127.0.0.1", "localhost") + "/chat/completions"
    ran = run(server)
    assert (ran.status, "CER went from 0.000" in ran.printed) == (1, True)


def test_a_baseline_that_pairs_with_nothing(serve, settle, accept, run, pages):
    server = serve(pages(2))
    settle(server, "ocr", more='datasets = ["pages"]')
    accept()
    renamed = run(None, "--model", "another-name")
    assert (renamed.status, "Nothing was compared" in renamed.printed) == (3, True)
    Path("pages/00.gt.txt").write_text("Page 0 says that the ferry leaves at nine and returns.")
    changed = run(None)
    assert (changed.status, "is not the baseline's" in changed.printed) == (3, True)


def test_a_missing_baseline_is_named_in_the_verdict(serve, settle, run):
    settle(serve(), "load")
    ran = run(None)
    assert ran.status == 0
    assert "The baseline accepted.json does not exist" in ran.run.verdict.headline


@pytest.mark.parametrize("has_codes", [True, False], ids=["with codes", "first release"])
@pytest.mark.parametrize(
    "worse",
    [
        lambda answer: raise_(fail("crashed", "boom")),
        lambda answer: answer.replace(text=""),
        lambda answer: answer.replace(text=LOOP),
    ],
    ids=["crash", "empty", "loop"],
)
def test_an_accepted_failure_that_becomes_another(serve, settle, accept, run, worse, has_codes):
    def on_webp(change):
        def changed(request, answer):
            is_webp = request.images and opened(request.images[0]).format == "WEBP"
            return change(answer) if is_webp else answer

        return reporting(changed)

    server = serve(on_webp(lambda answer: answer.replace(text=answer.text + " more")))
    settle(server, "images")
    assert len(accept(None, "--check", "images/webp").having("fail")) == 1
    if not has_codes:
        forget_codes(Path("accepted.json"))
        assert run(None, "--check", "images/webp").status == 0
    server.toy = on_webp(worse)(None)
    ran = run(None, "--check", "images/webp")
    assert (ran.status, "in another way" in ran.printed) == (1, True)


def forget_codes(path):
    stored = json.loads(path.read_text())
    for check in stored["checks"]:
        for key in ("code", "severity", "evidence"):
            check.pop(key, None)
    path.write_text(json.dumps(stored))


def test_cases_that_vanish_unless_the_run_is_narrowed(serve, settle, accept, run, pages):
    settle(serve(pages(20)), "ocr", more='datasets = ["pages"]')
    accept()
    shutil.copytree("pages", "few", ignore=shutil.ignore_patterns("1*"))
    for flags in (("--check", "ocr/03"), ("--dataset", "few"), ("--shard", "1/2")):
        ran = run(None, *flags)
        assert (ran.status, "missing" in ran.printed) == (0, False)
    for file in sorted(Path("pages").iterdir())[2:]:
        file.unlink()
    ran = run(None)
    assert (ran.status, "19 results of the baseline" in ran.printed) == (3, True)


@pytest.mark.parametrize("text", [LOOP, "qz vx kj 0f"], ids=["loop", "garbage"])
def test_unreadable_pages_with_no_baseline(serve, run, pages, text):
    one = run(serve(pages(3, lambda number, right: right if number else text)), *OCR)
    assert (one.status, [check.id for check in one.having("skip")]) == (0, ["ocr/00"])
    most = run(serve(pages(3, lambda number, right: text if number else right)), *OCR)
    assert (most.status, "Most pages could not be read" in most.printed) == (3, True)


def test_a_loop_is_the_engines_unless_the_reference_shares_it(serve, run, pages):
    looping = serve(pages(2, lambda *_: LOOP))
    assert run(looping, *OCR, "--against", serve(pages(2, lambda *_: LOOP)).url).status == 0
    assert run(looping, *OCR, "--against", serve(pages(2)).url).status == 1


def test_what_could_not_be_judged_is_no_pass(serve, run):
    one_answer = reporting(lambda _, answer: answer.replace(text="Code", steps=None))
    ran = run(serve(one_answer), "--check", "swap/image-first", "--check", "chat/image-order")
    assert [(c.status, c.code) for c in ran.run.checks] == [("skip", "inconclusive")] * 2
    assert ran.status == 3


def test_an_unknown_precision_does_not_excuse_a_wide_gap(serve, run):
    def scaled(factor):
        class Scaled(Toy):
            def logits(self, context, ids):
                return [factor * logit for logit in super().logits(context, ids)]

        return serve(Scaled)

    ran = run(scaled(-5), "--check", "crosscheck/wide", "--against", scaled(5).url)
    assert (ran.status != 0, ran.having("pass")) == (True, [])


def test_a_crash_on_a_webp_image(serve, run):
    engine = seeing(lambda _, i: opened(i).format == "WEBP" and raise_(fail("crashed", "boom")))
    ran = run(serve(engine), "--check", "images/webp")
    assert (ran.status, ran.run.checks[0].code) == (1, "crashed")


def test_resuming_a_finished_run_asks_the_server_again(serve, run, pages):
    server = serve()
    assert run(server, "--scenario", "load").status == 0
    server.toy = BROKEN["load/image-changes-answer"][0](None)
    assert run(server, "--scenario", "load", "--resume").status == 1

    server = serve(pages(2))
    assert run(server, *OCR).status == 0
    Path("pages/00.gt.txt").write_text("Another text.")
    with pytest.raises(UsageError, match="cannot be resumed"):
        run(server, *OCR, "--resume")


def test_resuming_retries_what_could_not_be_made(serve, run, pages):
    reading = pages(3)

    class HalfGone(reading):
        def answer(self, request):
            if request.images[0].height == 65:
                raise fail("unreachable", "the gateway is down")
            return super().answer(request)

    server = serve(HalfGone)
    assert len(run(server, *OCR).having("error")) == 1
    server.toy = reading(None)
    ran = run(server, *OCR, "--resume")
    assert (ran.status, len(ran.having("pass")), server.toy.calls) == (0, 3, 1)


def test_a_references_known_defect_shows_as_such(run):
    ran = run(None, "--model", "tiny-idefics3", "--check", "crosscheck/one-tile")
    [check] = ran.having("known")
    assert "a known defect of the reference, llama-cpp" in check.listed
    assert "a known defect of the reference" in Path("reports/run/summary.md").read_text()
    planted = ("--engine", "planted", "--engine-option", "fault=stray-space")
    asked = ("--model", "tiny-idefics3", "--check", "crosscheck/one-tile", "--against", "llama-cpp")
    assert run(None, *planted, *asked).status == 1
