from pathlib import Path

import pytest

from harness import load_run
from harness.engines.registry import find_setup
from harness.jobs.run.plan import Matrix, make_plan
from harness.jobs.run.units import Choices


def run(command, *words):
    status, printed = command("run", *words, "--out", "out")
    return status, printed, {check.model: check for check in load_run("out/run.json").checks}


def test_a_lacking_architecture_and_an_unsound_twin_are_not_the_engines_failures(command):
    unsound = "twin:smolvlm+text_config.hidden_act=none"
    models = ("twin:idefics3", "twin:qwen3_5", unsound)
    named = (f"--model={model}" for model in models)
    status, printed, checks = run(command, *named, "--check=load/answers", "--against=none")
    assert [checks[model].status for model in models] == ["pass", "skip", "error"]
    assert checks["twin:qwen3_5"].code == "unsupported"
    assert "says nothing about any engine" in checks[unsound].reason
    assert status == 3
    assert any("twin:qwen3_5" in line and "unsupported" in line for line in printed.splitlines())


@pytest.mark.parametrize(
    ("engine", "model"), [("mlx", "twin:qwen3_vl"), ("llama-cpp", "twin:qwen2_vl")]
)
def test_an_engine_agrees_with_transformers_on_a_twin(engine, model, command):
    words = ("--engine", engine, "--model", model, "--against=transformers")
    status, printed, checks = run(command, *words, "--check=crosscheck/two-images")
    assert (status, checks[model].status) == (0, "pass"), printed


def test_transformers_is_the_reference_for_an_architecture_that_the_stack_lacks():
    row = Matrix(engines=("llama-cpp",), models=("twin:qwen3_vl", "twin:gemma3"))
    references = [target.reference.engine for target in make_plan([row], Choices()).targets()]
    assert references == ["mlx", "transformers"]


@pytest.mark.releases
def test_a_run_of_every_twin_lists_the_architectures_that_have_none():
    engine = find_setup("mlx-vlm@0.8.6", "tiny-llava").engine
    plan = make_plan([Matrix(engines=(engine,), models=("twin:*",))], Choices())
    assert "florence2" in plan.without_twin()[engine]
    assert not {"gemma3", "llama", "kimi_vl"} & {*plan.without_twin()[engine]}


@pytest.mark.weights
@pytest.mark.parametrize("engine", ["mlx", "mlx-vlm@0.8.6"])
def test_a_hub_models_twin_needs_no_weights(engine, command, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    model = "twin:HuggingFaceTB/SmolVLM-500M-Instruct"
    words = ("--engine", engine, "--model", model, "--against=transformers")
    status, printed, _ = run(command, *words, "--check=crosscheck/several-turns")
    assert status == 0, printed
    kinds = {path.suffix for path in Path("hub").rglob("*")}
    assert ".json" in kinds
    assert ".safetensors" not in kinds
