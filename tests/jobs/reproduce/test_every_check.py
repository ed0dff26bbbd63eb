"""Each check's reproduction fails on its fault and passes without it, in replay and as a script."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness.engines import process
from harness.jobs.run.store import load_run
from tests.broken import reporting
from tests.broken_modes import BROKEN
from tests.jobs.reproduce import forking
from tests.recording_server import recording
from tests.rows import every_fourth
from tests.toy_server import serving

ROOT = Path(__file__).parents[3]
PYTHON = (sys.executable,)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "toy-1.dist-info").mkdir()
    (site / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    (site / "toy-1.dist-info/entry_points.txt").write_text(
        "[harness.engines]\ntoy = tests.jobs.run.toy_plugin:BrokenPlugin\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setattr(process, "_launchers", {})  # those that run already have another path
        patch.setattr("harness.engines.plugins.Environment", lambda *_, **__: forking.READY)
        yield ("--engine", "toy", "--model", "tiny-idefics3", "--against", "toy")


@pytest.fixture
def keep(command):
    def keep(check_id, *flags):
        assert command("run", *flags, "--check", check_id, "--out", "run")[0] == 1
        named = flags[:4]
        assert command("replay", "run", *named, "--save", "kept")[0] == 1
        return named

    return keep


@pytest.mark.parametrize("check_id", every_fourth(BROKEN))
def test_checks_that_need_no_dataset(check_id, plugin, keep, command):
    Path("broken").write_text(check_id)
    keep(check_id, *plugin)
    assert forking.exit_status("kept") == 1
    Path("broken").write_text("")
    assert command("replay", "kept")[0] == 0
    assert forking.exit_status("kept") == 0


PAGE = "The ferry leaves at nine and returns before dark."
RULE = {"type": "present", "text": "The ferry leaves at ten", "max_diffs": 4}


@pytest.mark.parametrize(
    ("check_id", "wrong"),
    [
        ("ocr/page", PAGE + " It is late again." * 20),
        ("ocr/page", ""),
        ("ocr/page", "qz vx kj"),
        ("ocr/page", PAGE + "<|im_end|>"),
        ("ocr/page/rule", PAGE.replace("ferry leaves", "train goes")),
    ],
    ids=["loop", "empty", "garbage", "token", "rule"],
)
def test_pages(check_id, wrong, keep, command, script):
    def saying(text):
        return reporting(lambda _, answer: answer.replace(text=text, finish_reason="stop"))

    Path("page.png").write_bytes((ROOT / "datasets/codes/A.png").read_bytes())
    rule = {"id": "rule", "pdf": "page.png", **RULE}
    row = rule if "rule" in check_id else {"id": "page", "image": "page.png", "text": PAGE}
    Path("cases.jsonl").write_text(json.dumps(row))
    with serving(saying(wrong)) as server, serving(saying(PAGE)) as reference:
        flags = ("--engine", server.url, "--model", "toy", "--against", reference.url)
        named = keep(
            check_id.replace("page", "page*", "rule" in check_id),
            *flags,
            "--dataset",
            "cases.jsonl",
        )
        assert script("kept")[0] == 1
        server.toy = saying(PAGE)(None)
        assert command("replay", "kept", *named)[0] == 0
        assert script("kept")[0] == 0


def test_a_schema_and_what_its_script_needs(command, script):
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"required": ["seat"]}}}
    body = {"messages": [{"role": "user", "content": "Seat?"}], "response_format": asked}
    Path("request.json").write_text(json.dumps(body))
    with recording(rules=[{"content": "{}"}]) as server:
        flags = ("--engine", server.url, "--model", "mock", "--save", "kept")
        status, printed = command("replay", "request.json", *flags)
        assert (status, "replay/fits-schema" in printed) == (1, True)
        status, printed = script("kept")[:2]
        assert (status, "pip install 'jsonschema" in printed) == (3, True)
        assert script("kept", python=PYTHON)[0] == 1
        server.rules = [{"content": '{"seat": 1}'}]
        assert script("kept", python=PYTHON)[0] == 0


@pytest.mark.parametrize(
    ("check_id", "fault", "stage"),
    [
        ("penalty/dense", "dropped-penalty", None),
        ("penalty/dense", "weak-penalty", None),
        ("crosscheck/wide", "stray-space", "prompt"),
        ("crosscheck/wide", "double-bos", "token ids"),
        ("crosscheck/wide", "wrong-resize", "pixels"),
        ("crosscheck/wide", "skipped-vision-layer", "vision features"),
        ("crosscheck/wide", "wrong-norm-epsilon", "first logits"),
        ("crosscheck/wide", "decode-off-by-one", "decoding"),
        ("crosscheck/wide", "weak-penalty", "sampler"),
        ("crosscheck/wide", "missed-stop-token", "stopping"),
    ],
)
def test_checks_on_logits_and_other_values(check_id, fault, stage, keep, command, script):
    planted = ("--engine", "planted", "--model", "tiny-idefics3")
    keep(check_id, *planted, "--engine-option", f"fault={fault}")
    assert load_run(Path("reports/replay")).checks[0].evidence.stage == stage
    assert script("kept", python=PYTHON)[0] == 1
    assert command("replay", "kept", "--engine", "mlx")[0] == 0
    file = Path("kept/reproduce.py")
    file.write_text(re.sub(rf"'fault': '{fault}'", "", file.read_text()))
    healthy = ("--set", "plugin=harness.engines.mlx.worker:Bundled")
    assert script("kept", *healthy, python=PYTHON)[0] == 0
