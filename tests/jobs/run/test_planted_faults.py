"""The whole gate on a twin: green as it is, and red with the right sentence around each fault."""

import html

import pytest
from typer.testing import CliRunner

from harness.cli import build_app

TWIN = ("run", "--model", "tiny-idefics3", "--against", "none")


def run(folder, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        result = CliRunner().invoke(
            build_app(("run",)), [*TWIN, *arguments], catch_exceptions=False
        )
    return result.exit_code, html.unescape((folder / "reports/run/index.html").read_text())


def test_the_gate_is_green_three_times_in_a_row(tmp_path):
    checks = ("load/*", "repeat/same-request", "swap/image-first", "penalty/*")
    arguments = [word for check in checks for word in ("--check", check)]
    assert [run(tmp_path, *arguments)[0] for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("fault", "check", "sentence"),
    [
        ("weight-changed", "repeat/same-request", "a call changed the model's"),
        ("stale-features", "swap/image-first", "(image B) was answered with image A's text"),
        ("kept-kv-cache", "repeat/same-request", "Request 2 (image A) said"),
        ("dropped-penalty", "penalty/*", "ignored"),
    ],
)
def test_a_planted_fault_turns_it_red(tmp_path, fault, check, sentence):
    planted = ("--engine", "planted", "--engine-option", f"fault={fault}")
    status, page = run(tmp_path, *planted, "--check", check)
    assert status == 1
    assert sentence in page
