"""A recording as format 1 wrote it. Its keys are digests, so they must never come out otherwise."""

from pathlib import Path

import PIL.Image
import pytest

from harness.cases.images import png
from harness.core.case import Case
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.request import prompt
from harness.engines.driver import Driver
from harness.jobs.run.references import case_key
from harness.results.recording import read_recording, write_recording

FILE = Path(__file__).parent / "1" / "recording.json"


def test_it_still_answers_its_requests():
    recording = read_recording(FILE)
    request = prompt(png(PIL.Image.new("RGB", (1024, 1024), "red")), "Describe.", max_tokens=24)
    assert case_key(Case(name="red", body=request)) in recording.cases["crosscheck"]
    with Driver(Setup(engine="transformers", card=recording.card, recording=str(FILE))) as driver:
        answer = driver.ask(request.replace(logprobs=5)).answer
        assert driver.ask(request.sampled(max_tokens=25)).failure
    assert (answer.prompt_tokens, len(answer.steps), len(answer.steps[0].top)) == (120, 24, 10)


def test_it_is_written_again_with_every_value(tmp_path):
    write_recording(read_recording(FILE), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == FILE.read_text()


def test_a_windows_editor_does_it_no_harm(tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_text(FILE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_recording(saved) == read_recording(FILE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-999], "JSON is broken"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "Upgrade vlm-harness"),
    ],
    ids=["cut short", "newer"],
)
def test_one_that_cannot_be_read_says_why(tmp_path, change, message):
    (tmp_path / "other.json").write_text(change(FILE.read_text()))
    with pytest.raises(UsageError, match=message):
        read_recording(tmp_path / "other.json")
