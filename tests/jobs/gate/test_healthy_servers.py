"""Habits of healthy servers raise no alarm, and hide no fault."""

from pathlib import Path

import PIL.Image
import pytest

from harness.core.files import cache_root
from tests.toy import Toy
from tests.toy_server import WITHOUT_PAGES, varying

HABITS = {
    "reasoning_content": (Toy, {"thinks": "field"}),
    "think tags": (Toy, {"thinks": "tags"}),
    "no image tokens": (Toy, {"usage": "no images"}),
    "constant usage": (Toy, {"usage": "constant"}),
    "zero usage": (Toy, {"usage": "zero"}),
    "varying": (varying(Toy), {}),
    "varying, without log-probabilities": (varying(Toy), {"logprobs": False}),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_healthy_server_passes(serve, run, habit):
    engine, habits = HABITS[habit]
    ran = run(serve(engine, **habits), *WITHOUT_PAGES)
    assert ran.status == 0, ran.printed
    assert len(ran.having("pass")) >= 50
    if "usage" in habits:
        assert ran.printed.count("The usage cannot be trusted") == 1


@pytest.mark.parametrize("habit", HABITS)
def test_a_stale_image_is_still_caught(serve, run, habit):
    class Stale(HABITS[habit][0]):
        def answer(self, request):
            kept = self.previous if self.previous and self.previous.images else request
            return super().answer(request.replace(messages=kept.messages))

    assert run(serve(Stale, **HABITS[habit][1]), "--check", "swap/image-first").status == 1


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_cache_that_keeps_the_first_image_of_each_size_is_caught(serve, run, logprobs):
    kept = {}

    class BySize(Toy):
        def see(self, image):
            return kept.setdefault((image.width, image.height), super().see(image))

    ran = run(serve(BySize, logprobs=logprobs), "--check", "swap/image-first")
    assert ran.status == 1
    assert "Images of one size are taken for each other" in ran.printed


def test_reasoning_is_recorded_and_can_be_turned_off(serve, run):
    server = serve(thinks="field")
    [check] = run(server, "--check", "load/answers").run.checks
    assert check.evidence.exchanges[0].answer.reasoning.startswith("Let me look")
    [check] = run(server, "--check", "load/answers", "--engine-option", "think=false").run.checks
    assert check.evidence.exchanges[0].answer.reasoning is None
    assert server.bodies[-1]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-40], lambda data: data[:60] + b"\0" * 9 + data[69:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_file_in_our_image_cache_is_made_again(serve, run, pages, monkeypatch, damage):
    monkeypatch.setenv("HARNESS_CACHE", str(Path("cache").resolve()))
    server = serve(pages(1))
    PIL.Image.open("pages/00.png").save("pages/00.bmp")
    Path("pages/00.png").unlink()
    asked = ("--scenario", "ocr", "--dataset", "pages")
    assert run(server, *asked).status == 0
    [cached] = cache_root().glob("images/*/*")
    cached.write_bytes(damage(cached.read_bytes()))
    assert run(server, *asked).status == 0


@pytest.mark.parametrize(("wrong", "status"), [(1, 0), (2, 1)])
def test_drift_blocks_only_beyond_its_threshold(serve, run, pages, command, wrong, status):
    server, asked = serve(pages(5)), ("--scenario", "ocr", "--dataset", "pages")
    length = len(Path("pages/00.gt.txt").read_text())
    Path("harness.toml").write_text(f'baseline = "b.json"\nthresholds.cer_drift = {1 / length}')
    run(server, *asked)
    command("accept", "reports/run")
    server.toy = pages(5, lambda _, text: "x" * wrong + text[wrong:])(None)
    assert run(server, *asked).status == status
