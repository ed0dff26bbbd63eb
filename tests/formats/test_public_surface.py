"""Programs that were written against release 0.1.0. Names may be added here, and never removed."""

import pkgutil
import subprocess
import sys

import pytest
import typer

import harness
from harness.cases.codes import draw_code
from harness.cli import build_app

ENGINE = "engine model mmproj engine-option time-limit out"
DATA = "dataset column dpi"
STACK = "model longest-edge dtype trust-remote-code"
FLAGS = {
    "run": f"{ENGINE} {DATA} scenario against baseline check against-option thorough seed config "
    "resume jobs shard scheduler git-bisect",
    "sweep": f"{ENGINE} {DATA} param values max-tokens seeds seed",
    "compare": "out",
    "accept": "baseline config",
    "report": "baseline out config",
    "hunt": f"{ENGINE} budget histories seed",
    "replay": f"{ENGINE} check against save tries",
    "bisect": f"{ENGINE} {DATA} good bad repo build dependency scenario check reproduction scan "
    "tries restart against seed config",
    "score": "reference hypothesis column keep-case json",
    "generate": f"{STACK} image prompt system max-tokens temperature top-k top-p min-p seed "
    "repetition-penalty frequency-penalty presence-penalty penalty-window penalize-prompt "
    "no-penalize-prompt logit-bias stop logprobs prefill-step json",
    "serve": f"{STACK} host port api-key allow-urls allow-files max-request-mb prompt-cache "
    "no-prompt-cache",
    "selftest": "fault quick healthy every-scenario model against seed",
    "doctor": "clear",
    "twin": "out seed list",
    "init": "engine model source",
}
NAMES = {
    "harness": "EngineFixture EngineInfo Generation HarnessError Plugin Probe Request Run Setup "
    "UsageError assert_cer assert_history_independent assert_no_loop image load_run prompt run "
    "score to_frame unsupported",
    "harness.stack": "image load prompt",
    "harness.core.request": "Image Message Request Sampling assistant prompt system user",
    "harness.core.generation": "Candidate Step Trace",
}
TWINS = ("idefics3", "llava", "llava-next", "deepseek-vl", "qwen3-vl", "glm-ocr")
PYTEST_OPTIONS = ("scenario", "engine", "model", "option", "config")


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_has_its_flags(name):
    parameters = typer.main.get_command(build_app([name])).commands[name].params
    offered = {flag for one in parameters for flag in (*one.opts, *one.secondary_opts)}
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= offered


@pytest.mark.parametrize("module", NAMES)
def test_a_module_has_its_names(module):
    for name in NAMES[module].split():
        assert pkgutil.resolve_name(f"{module}:{name}") is not None
    assert set(NAMES["harness"].split()) <= set(harness.__all__)


def test_the_cards_and_the_pytest_options_are_there(pytestconfig):
    from harness.core.cards import find_card

    assert [find_card(f"tiny-{name}").twin for name in TWINS] == list(TWINS)
    for option in ("--harness", *(f"--harness-{name}" for name in PYTEST_OPTIONS)):
        assert not pytestconfig.getoption(option)


@pytest.mark.harness(engine="mlx", model="tiny-llava", options={"dtype": "float32"})
def test_the_fixture_the_api_and_the_stack_agree(engine, tmp_path, monkeypatch):
    from harness import stack
    from harness.checkpoints.weights import checkpoint
    from harness.core.cards import find_card

    monkeypatch.chdir(tmp_path)
    request = harness.prompt(harness.image(draw_code("A").read()), "Read it.", max_tokens=6)
    answer = engine.ask(request)
    harness.assert_cer(engine.fresh(request), answer.text, at_most=0)
    harness.assert_no_loop(answer, answer.text)
    harness.assert_history_independent(engine, [request, request])
    model = stack.load(checkpoint(find_card("tiny-llava")), dtype="float32", prompt_cache=False)
    assert harness.score(model.generate(request).text, answer.text).cer == 0
    assert "".join(chunk.text for chunk in model.stream(request)) == answer.text

    run = harness.run(engine="mlx", model="tiny-llava", scenario="load", against="none", out="out")
    assert (run.verdict.outcome, run.verdict.exit_status) == ("passed", 0)
    ids = set(harness.to_frame(harness.load_run("out"))["id"])
    assert {"load/answers", "load/image-adds-tokens", "load/image-changes-answer"} <= ids
    with pytest.raises(harness.UsageError):
        harness.run(scenario="laod")


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "harness", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(f"  {name} " in printed for name in FLAGS)
