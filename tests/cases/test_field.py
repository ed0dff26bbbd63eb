"""Inputs in the shapes of public reports and datasets. The right values are model-labelled."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.cases.pasted.reading import read_body

FIELD = Path(__file__).with_name("field")
UNREAD = {"truth-funsd": "annotations/a.json", "truth-iam-lines": "lines.txt"}


def examples(prefix):
    return pytest.mark.parametrize(
        "name", [path.name for path in sorted(FIELD.glob(f"{prefix}-*"))]
    )


@pytest.fixture
def example(name, tmp_path):
    """The example's arguments and its right value, in a copy that has its images."""
    folder, image = shutil.copytree(FIELD / name, tmp_path / name), draw_code("A").read()
    expected = json.loads((folder / "expect.json").read_text())
    for file in expected.get("images", ()):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(image)
    for file in folder.glob("request.txt"):
        file.write_bytes(file.read_bytes().replace(b"BASE64", base64.b64encode(image)))
    return [folder / file for file in expected["args"]], expected["want"]


@examples("loop")
def test_loops(example, command):
    (reference, hypothesis), want = example
    printed = command("score", "--reference", reference, "--hypothesis", hypothesis, "--json")[1]
    assert (json.loads(printed)["repeats"] > 0) == want["loop"]


@examples("request")
def test_requests(name, example):
    [path], want = example
    request, _ = read_body(path)
    if name == "request-llama-completion":
        assert (request.written.route, request.written.uncarried) == ("completion", ("raw prompt",))
        return
    parts = [part for message in request.messages for part in message.parts]
    assert [part for part in parts if isinstance(part, str)] == want["texts"]
    assert len(request.images) == want["images"]
    assert request.sampling.model_dump(include=set(want["fields"])) == want["fields"]


@examples("truth")
def test_ground_truth(name, example, caplog):
    [path], want = example
    cases = load_dataset(path)
    assert [len(case.request("Read.", 1).images) for case in cases] == [1, 1]
    assert all(len(case.request("Read.", 1).messages) == 1 for case in cases)
    if name in UNREAD:
        assert [case.reference for case in cases] == [None, None]
        assert UNREAD[name] in caplog.text
        assert "NAME.gt.txt" in caplog.text
    else:
        assert [case.reference for case in cases] == want["references"]
