"""Twins from mlx-vlm's own classes, text-only twins, and mlx-lm."""

import json
from pathlib import Path

import pytest

from benchmarks.engine_source import repository
from harness import load_run
from harness.core.engine import UnsupportedModelError
from harness.core.errors import UsageError
from harness.engines.mlx_vlm.twins import configs, table
from harness.engines.mlx_vlm.twins.prompting import prompting
from harness.engines.registry import find_recipe, find_setup
from harness.jobs.run.twins import twins_by_architecture
from tests.jobs.pull_request.conftest import Repository


@pytest.fixture
def checkout(tmp_path):
    """Only the source is read to tell which twins an engine has."""
    folders = {"llama": "", "minimax": "", "novel": "VisionModel", "plamo2vl": "", "bert": ""}
    for name, source in folders.items():
        (folder := tmp_path / "mlx_vlm/models" / name).mkdir(parents=True)
        (folder / "__init__.py").write_text(source)
    (tmp_path / "mlx_vlm/__init__.py").touch()
    return f"mlx-vlm@{tmp_path}"


def test_a_folder_gets_its_own_twin_unless_one_from_transformers_will_do(checkout):
    offered = twins_by_architecture(find_setup(checkout, "tiny-llava"), ["llama", "minimax"])
    assert offered == {
        "plamo2vl": [],
        "llama": ["twin:llama"],
        "minimax": ["own:minimax"],
        "novel": ["own:novel"],
    }
    assert [find_setup(checkout, name).card.sees for name in ("own:novel", "own:llama")] == [
        True,
        False,
    ]
    with pytest.raises(UsageError, match="own:novel"):
        find_setup(checkout, "own:novell")


def test_a_twin_that_says_no_words_is_only_compared_with_a_base(checkout):
    (folder := Path(checkout.partition("@")[2], "mlx_vlm/models/olmo")).mkdir()
    (folder / "__init__.py").touch()
    with pytest.raises(UnsupportedModelError, match="needs --base"):
        find_recipe(find_setup(checkout, "own:olmo"))


def test_a_config_is_filled_in_and_cut_under_the_class_s_own_names():
    fields = {"d_model": "?int", "n_layers": 80, "n_heads": 64, "rope_theta": "?float"}
    config = next(configs.candidates({"fields": fields, "examples": []}, "novel", table.Row()))
    assert config.keys() == {*fields, "model_type"}
    assert (config["d_model"], config["n_layers"], config["rope_theta"]) == (256, 4, 1e4)


def test_a_token_gets_the_id_that_a_processor_holds_for_it():
    described = {"tokens": [], "fields": {}, "processor_words": []}
    config, row = {"vocab_size": 0}, table.Row(ids={"<|pad|>": 5000})
    made = prompting(config, described, row, sees=True)
    assert made.vocabulary.tokenizer.encode("<|pad|> the").ids == [
        5000,
        made.vocabulary.word_ids[0],
    ]
    assert config["vocab_size"] > 5000


def test_a_text_model_gets_the_checks_that_need_no_image(command):
    words = ("--engine", "transformers", "--model", "twin:llama", "--against", "none")
    status, printed = command("run", *words, "--scenario", "load,images")
    made = [check.id for check in load_run(Path("reports/run")).checks]
    assert (status, made) == (0, ["load/answers", "load/prompt-changes-answer"]), printed


def test_twin_takes_the_names_that_model_takes(command):
    assert command("twin", "tiny-idefics3", "--out", "twin")[0] is None
    assert json.loads(Path("twin/config.json").read_text())["model_type"] == "idefics3"


@pytest.mark.releases
def test_mlx_lm_agrees_with_transformers(command):
    words = ("--engine", "mlx-lm", "--model", "twin:llama", "--against", "transformers")
    assert command("run", *words, "--check", "crosscheck/text-only")[0] == 0


@pytest.mark.releases
def test_a_fault_in_an_architecture_that_only_the_engine_defines_is_red(tmp_path):
    own = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    own.edit("mlx_vlm/models/telechat3/language.py", "**-0.5", "**-0.25")
    assert {check.model for check in own.gate("--fail-fast", status=1).checks} == {"own:telechat3"}


@pytest.mark.releases
@pytest.mark.parametrize(
    ("file", "old", "new", "check"),
    [
        ("generate/diffusion.py", "gen_length=max_tokens", "gen_length=2", "outputs/one-image"),
        ("moe_offload.py", "else arr[j]", "else arr[0]", "modes/offloaded"),
    ],
)
def test_a_fault_in_code_that_serves_one_kind_of_model_is_red(tmp_path, file, old, new, check):
    own = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    own.edit(f"mlx_vlm/{file}", old, new)
    assert check in {one[1] for one in own.gate("--check", check, status=1).blocked()}


@pytest.mark.releases
def test_a_new_architecture_is_held_to_itself_and_not_failed_for_being_new(tmp_path):
    own = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    own.git("rm", "-rq", "mlx_vlm/models/telechat3")
    own.commit()
    own.git("checkout", "HEAD~", "--", "mlx_vlm/models/telechat3")
    run = own.gate("--check", "repeat/same-request", "--check", "outputs/*", status=3)
    assert [check.id for check in run.checks if check.judged] == ["repeat/same-request"]
