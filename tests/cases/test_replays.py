"""Inputs in the shape of public bug reports, each run as a user would run it.

A folder's expect.json has the right result (model-labelled), the `images` to draw, and `runs`:
  args     the command; `replay` and `run` also get --engine, --model and --out
  server   the kind of server, and its `replies`, as `tests.recording_server` takes them
  want     a key of WANTS for each thing that must hold
BASE64 in any file stands for an image's data.
"""

import base64
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import load_run
from harness.cases.codes import draw_code
from tests.recording_server import described, holds, recording

PNG = draw_code("A").read()
RUNS = [
    pytest.param(file.parent, expected, run, id=f"{file.parent.name}-{run['name']}")
    for file in sorted(Path(__file__).with_name("replays").glob("*/expect.json"))
    for expected in [json.loads(file.read_text())]
    for run in expected["runs"]
]
WANTS = {
    "exit": lambda got, statuses: got.status in statuses,
    "flagged": lambda got, is_flagged: got.status == int(is_flagged),
    "wire": lambda got, fields: holds(described(*got.calls[0]), fields),
    "cer": lambda got, most: max(error_rates(got)) <= most,
    "texts": lambda got, texts: [[check.evidence.expected] for check in checks()] == texts,
}


def checks():
    return load_run("report").checks


def error_rates(got):
    if Path("report").exists():
        return [check.score.cer for check in checks()]
    return [case["cer"] for case in json.loads(got.output)["cases"]]


@pytest.mark.parametrize(("folder", "expected", "run"), RUNS)
def test_a_report_gets_the_right_result(folder, expected, run, command, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(file.read_bytes().replace(b"BASE64", base64.b64encode(PNG)))
    for name in expected.get("images", ()):
        (tmp_path / name).write_bytes(PNG)
    with recording(run.get("server", "openai"), run.get("replies", ())) as server:
        flags = ["--engine", server.url, "--model", "mock", "--out", "report"]
        status, output = command(*run["args"], *(flags if run["args"][0] != "score" else ()))
    got = SimpleNamespace(status=status, output=output, calls=server.calls)
    for name, wanted in run["want"].items():
        assert WANTS[name](got, wanted), f"{name}: {output}"
