import os
import re
import subprocess
import sys

import pytest

import harness

USER_TESTS = """
import pytest
import harness
from harness.cases.codes import draw_code

def test_healthy(engine, tmp_path):
    (tmp_path / "page.png").write_bytes(draw_code("A").read())
    request = harness.prompt(harness.image(tmp_path / "page.png"), "Read", max_tokens=3)
    assert engine.ask(request).text == engine.fresh(request).text != ""
    assert engine.read(tmp_path / "page.png", max_tokens=2).completion_tokens == 2

@pytest.mark.harness(engine="planted", options={"fault": "stale-features"})
def test_leaky(engine):
    harness.assert_history_independent(engine)

def test_clean_history(engine):
    harness.assert_history_independent(engine)

def test_refused(engine):
    engine.ask(harness.prompt(harness.image(b"no image"), "Read"))

@pytest.mark.harness(engine="mlxx")
def test_mistyped(engine):
    pass
"""
SETTINGS = """
[[matrix]]
engines = ["{engine}"]
models = ["tiny-idefics3"]
scenarios = ["load", "crosscheck"]
against = "none"
options = {options}
"""


def run_pytest(folder, *words):
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "vlm-harness", *words]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def test_the_fixture_follows_the_settings_and_the_marker(tmp_path):
    (tmp_path / "harness.toml").write_text(SETTINGS.format(engine="mlx", options="{}"))
    (tmp_path / "test_mine.py").write_text(USER_TESTS)
    output = run_pytest(tmp_path)
    assert "2 failed, 2 passed, 1 error" in output, output
    assert "PASSED test_mine.py::test_healthy" in output
    assert "PASSED test_mine.py::test_clean_history" in output
    assert "Request 2 (image B) was answered with image A's text" in output
    assert "mlx gave no answer (refused)" in output
    assert "Unknown engine 'mlxx'. Did you mean mlx" in output
    assert "harness/testing" not in output  # no frame of ours is in the way


def test_scenarios_are_items_that_pass_fail_skip_or_are_known(tmp_path):
    settings = SETTINGS.format(engine="planted", options='{ fault = "image-dropped" }')
    healthy = SETTINGS.format(engine="mlx", options="{}")
    known = '[[known]]\ncheck = "load/*"\nmodel = "tiny-llava"\nreason = "Not written yet."'
    settings = settings.replace('"tiny-idefics3"', '"tiny-idefics3", "tiny-llava"')
    (tmp_path / "harness.toml").write_text(settings + healthy + known)
    output = run_pytest(tmp_path, "--harness", "-k", "load or (wide and mlx)")
    assert re.search(r"FAILED \S*::load\[planted-tiny-idefics3\]", output), output
    assert re.search(r"XFAIL \S*::load\[planted-tiny-llava\] - .*Not written yet", output)
    assert re.search(r"PASSED \S*::load\[mlx-tiny-idefics3\]", output)
    assert re.search(r"(?m)^load/\S+: .*image", output)
    assert "1 failed, 1 passed, 1 skipped" in output


def test_a_mistyped_scenario_is_one_message(tmp_path):
    output = run_pytest(tmp_path, "--harness-scenario", "swpa")
    assert "Unknown scenario 'swpa'. Did you mean swap?" in output
    assert "plan.py" not in output


def test_a_project_that_does_not_use_it_loads_only_the_hooks(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = sorted(name for name in sys.modules if name.startswith('harness'))\n"
        "    assert ours[1:] == ['harness._moved', 'harness.testing', 'harness.testing.plugin']\n"
        "    assert not {'pydantic', 'numpy', 'PIL', 'typer'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest(tmp_path)


def test_a_cer_failure_shows_the_rate_and_the_differences():
    reference = "The ferry leaves at seven."
    harness.assert_cer("the ferry leaves at seven", reference, at_most=0.04)
    answer = harness.Generation(text="The ferry leaves at", finish_reason="length")
    with pytest.raises(AssertionError) as raised:
        harness.assert_cer(answer, reference, at_most=0.04)
    assert str(raised.value).splitlines() == [
        "CER is 0.2692, over the limit of 0.04: 0 wrong, 7 missing and 0 extra, in 26 characters. "
        "The answer was cut off at max_tokens.",
        '  expected: "The ferry leaves at seven."',
        '  actual:   "The ferry leaves at"',
        '  missing at 19: " seven." after "The ferry leaves at"',
    ]


def test_a_loop_failure_shows_the_passage_once_and_as_text():
    text = "Fine so far. " + "again\x1b[0m and " * 40
    harness.assert_no_loop(text, reference=text)
    with pytest.raises(AssertionError, match=r"from character 13 of 573: 40 copies") as raised:
        harness.assert_no_loop(text)
    assert str(raised.value).count("again") == 1
    assert "\x1b" not in str(raised.value)
