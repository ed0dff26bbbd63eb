"""Faults of published releases, found again."""

import subprocess
from pathlib import Path

import pytest

from harness.engines.mlx_vlm.spec import prepare
from harness.engines.registry import find_setup
from harness.jobs.run.store import load_run
from harness.results.bisect import Bisection

pytestmark = pytest.mark.releases


def only_change():
    [change] = Bisection.model_validate_json(Path("out/bisect.json").read_text()).transitions
    return change.kind, [revision.name for revision in change.suspects]


def test_the_release_that_fixed_mlx_vlms_second_call(command):
    asked = ("--engine", "mlx-vlm", "--model", "tiny-llava-next", "--scenario", "repeat")
    assert command("bisect", *asked, "--bad", "0.4.0", "--good", "0.6.0", "--out", "out")[0] == 0
    assert only_change() == ("fixed", ["0.4.1"])


def test_the_release_that_broke_llama_cpp_pythons_second_image(command):
    asked = ("--engine", "llama-cpp", "--model", "tiny-llava", "--scenario", "swap")
    assert command("bisect", *asked, "--good", "0.2.64", "--bad", "0.2.72", "--out", "out")[0] == 0
    assert only_change() == ("broke", ["0.2.65"])


def test_a_hunt_gives_two_requests_and_a_script_that_needs_no_harness(command, script):
    asked = ("--engine", "mlx-vlm@0.4.0", "--model", "tiny-llava-next", "--budget", 600)
    assert command("hunt", *asked, "--out", "out")[0] == 1
    [check] = load_run(Path("out")).checks
    assert [one.label for one in check.evidence.exchanges] == [
        "request 1 (image A)",
        "request 2 (image A)",
    ]
    for version, status in (("0.4.0", 1), ("0.4.1", 0)):
        python = prepare(find_setup(f"mlx-vlm@{version}", "tiny-llava-next"))[0].python
        assert subprocess.run([python, "-I", "-c", "import harness"], check=False).returncode
        assert script("out/reproduction", python=[python, "-I"])[0] == status
