import json
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file, save_file

from harness.checkpoints.twins import generic
from harness.checkpoints.twins.generic import table
from harness.checkpoints.twins.generic.proof import UnprovedError, prove
from harness.checkpoints.twins.generic.shrink import WINDOW
from harness.core.errors import UsageError

# These need nothing from the table.
PLAIN = {
    *("deepseek_vl", "deepseek_vl_hybrid", "exaone4_5", "hy_v4_vl", "hyperclovax_vision_v2"),
    "video_llama_3",
}


def config_of(name):
    return json.loads((generic.generic_twin(name) / "config.json").read_text())


def test_every_installed_type_has_a_twin_or_a_stated_reason():
    known = {*table._table()["types"], *table.reasons(), *PLAIN}
    for new in {name for name, sees in generic.installed_types().items() if sees} - known:
        generic.generic_twin(f"twin:{new}")
    assert {*table.reasons(), *PLAIN} <= set(generic.installed_types())


@pytest.mark.releases
@pytest.mark.parametrize("name", generic.twin_names())
def test_a_twin_proves_itself(name):
    proof = json.loads((generic.generic_twin(f"twin:{name}") / "twin.json").read_text())["proof"]
    assert proof["modules"] > 10


def test_a_twin_keeps_every_kind_of_layer():
    gemma = config_of("twin:gemma4")["text_config"]
    shared = gemma["layer_types"][-gemma["num_kv_shared_layers"] :]
    assert set(shared) == set(gemma["layer_types"]) == {"sliding_attention", "full_attention"}
    assert gemma["num_hidden_layers"] < 10
    assert WINDOW <= gemma["sliding_window"] < 100
    qwen = config_of("twin:qwen3_5")["text_config"]
    assert set(qwen["layer_types"]) == {"linear_attention", "full_attention"}


def test_no_norm_and_no_bias_is_left_as_it_was_initialised():
    tensors = load_file(generic.generic_twin("twin:smolvlm") / "model.safetensors")
    vectors = {name: values for name, values in tensors.items() if values.ndim == 1}
    assert len(vectors) > 20
    assert [name for name, values in vectors.items() if values.min() == values.max()] == []


def test_a_seed_decides_the_weights(command, tmp_path, monkeypatch):
    first = (generic.generic_twin("twin:smolvlm") / "model.safetensors").read_bytes()
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    for seed in (0, 1):
        command("twin", "smolvlm", "--seed", seed, "--out", seed)
        assert ((tmp_path / f"{seed}/model.safetensors").read_bytes() == first) == (seed == 0)


@pytest.mark.parametrize(
    ("zeroed", "why"),
    [
        ("connector.modality_projection.proj.weight", "another image moves its logits"),
        ("text_model.layers.1.mlp.down_proj.weight", "ignore the weights of .*layers.1.mlp"),
    ],
)
def test_a_twin_that_ignores_something_fails_its_proof(zeroed, why, tmp_path):
    folder = shutil.copytree(generic.generic_twin("twin:smolvlm"), tmp_path / "twin")
    tensors = load_file(folder / "model.safetensors")
    tensors[f"model.{zeroed}"] *= 0
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(UnprovedError, match=why):
        prove(folder)


def test_a_folders_twin_keeps_its_settings_and_cuts_its_sizes(tmp_path):
    real = shutil.copytree(generic.generic_twin("twin:smolvlm"), tmp_path / "real")
    (real / "model.safetensors").write_text("These weights are never read.")
    config = json.loads((real / "config.json").read_text())
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128}
    config["text_config"] |= sizes | heads | {"rope_theta": 273768.0}
    (real / "config.json").write_text(json.dumps(config))

    twin = generic.generic_twin(f"twin:{real}+text_config.attention_bias=true")
    text = json.loads((twin / "config.json").read_text())["text_config"]
    assert (text["hidden_size"], text["num_hidden_layers"]) == (256, 4)
    assert (text["rope_theta"], text["attention_bias"]) == (273768.0, True)
    for name in ("tokenizer.json", "chat_template.jinja", "preprocessor_config.json"):
        assert (twin / name).read_bytes() == (real / name).read_bytes()


def test_naming_a_twin_imports_no_torch():
    program = (
        "import sys; from harness.checkpoints.twins.generic import expand; "
        "print(*expand('twin:qwen3_5*'), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert printed == [
        f"twin:qwen3_5{end}" for end in ("", "+tied", "_moe", "_moe_text", "_text")
    ] + ["False"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["qwen35", "--out", "new"], "qwen3_5"),
        (["blip", "--out", "new"], "blip has no twin: it captions"),
        (["qwen3_5+tide", "--out", "new"], "tied"),
        (["qwen3_5+text_config.colour=1", "--out", "new"], "no 'colour'"),
        (["./full", "--out", "new"], "no config.json"),
        (["qwen3_5", "--out", "full"], "holds other files"),
        (["qwen3_5"], "--out"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(words, message, command, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes.txt").write_text("mine")
    with pytest.raises(UsageError, match=message):
        command("twin", *words)
    assert [path.name for path in tmp_path.glob("*/*")] == ["notes.txt"]
