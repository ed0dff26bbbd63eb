"""What release 0.1.0 wrote still works. `1/project` is its run of a planted fault, accepted."""

import shutil
from pathlib import Path

import pytest

import harness
from harness.core.stored import read_json
from harness.report.bisect import write_bisect
from harness.report.sweep_page import write_sweep
from harness.results.bisect import Bisection
from harness.results.sweep import Sweep

STORED = Path(__file__).parent / "1"
FAULT = "swap/image-first"


@pytest.fixture(autouse=True)
def _project(tmp_path):
    shutil.copytree(STORED / "project", tmp_path, dirs_exist_ok=True)


def test_a_run_is_reported_compared_and_accepted(command):
    status, printed = command("report", "run")
    assert status == 1
    assert "answered with image A's text" in printed
    assert FAULT in Path("run/index.html").read_text()
    assert command("compare", "baseline.json", "run")[0] == 0
    command("accept", "run")
    assert [check.id for check in harness.load_run("baseline.json").checks].count(FAULT) == 1


def test_the_settings_card_and_baseline_gate_a_new_run(command):
    assert command("run", "--check", FAULT, "--scenario", "swap")[0] == 0
    changes = harness.load_run("reports/run").verdict.changes
    assert [(change.check, change.kind) for change in changes] == [(FAULT, "still failing")]
    other = ("--engine-option", "fault=features-not-merged")
    assert command("run", *other, "--check", "load/image-changes-answer")[0] == 1


@pytest.mark.parametrize("source", ["run", "reproduction"])
def test_a_failure_is_replayed_on_the_faulty_engine_and_on_a_healthy_one(command, source):
    assert command("replay", source)[0] == 1
    assert command("replay", source, "--engine", "mlx")[0] == 0


def test_a_reproduction_is_a_regression_case(command):
    settings = Path("harness.toml").read_text()
    Path("harness.toml").write_text(f'reproductions = ["reproduction"]\n{settings}')
    status, printed = command("run", "--check", "replay/*")
    assert status == 1
    assert "replay/reproduction" in printed


def test_a_sweep_and_a_bisect_are_shown(tmp_path):
    sweep = read_json(STORED / "sweep.json", Sweep, "sweep")
    write_sweep(sweep, tmp_path / "sweep")
    assert sweep.axes[0].name in (tmp_path / "sweep/index.html").read_text()
    write_bisect(read_json(STORED / "bisect.json", Bisection, "bisect"), tmp_path / "bisect")
    assert "passes at both 5.2.0 and 5.3.0" in (tmp_path / "bisect/index.html").read_text()
