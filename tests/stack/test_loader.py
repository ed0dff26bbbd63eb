import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness import stack
from harness.cases.codes import draw_code
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import prompt
from harness.stack.kernels import mx

REQUEST = prompt(draw_code("A"), "Read it.", max_tokens=1)


@pytest.fixture
def folder(twin_folder, tmp_path):
    return shutil.copytree(twin_folder, tmp_path / "model")


@pytest.fixture
def weights(twin_folder):
    return mx.load(str(twin_folder / "model.safetensors"))


def save(folder, weights, name="model.safetensors"):
    mx.save_safetensors(str(folder / name), weights)


def edit(folder, section=None, file="config.json", **changes):
    config = json.loads((folder / file).read_text())
    (config[section] if section else config).update(changes)
    (folder / file).write_text(json.dumps(config))


def logits(model):
    return model.generate(REQUEST, Probe(observe=("logits",))).trace.logits


def community_layout(weights):
    renamed = {}
    for key, weight in weights.items():
        key = key.removeprefix("model.").replace("text_model", "language_model")
        key = "language_model." + key if key.startswith("lm_head") else key
        renamed[key] = weight.transpose(0, 2, 3, 1) if weight.ndim == 4 else weight
    return renamed


def test_shards_in_the_community_layout(cold, folder, weights):
    (folder / "model.safetensors").unlink()
    items, index = list(community_layout(weights).items()), {}
    for shard in range(2):
        save(folder, dict(items[shard::2]), f"model-{shard}.safetensors")
        index |= {key: f"model-{shard}.safetensors" for key, _ in items[shard::2]}
    save(folder, {"stray": mx.zeros(1)}, "adapter.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    np.testing.assert_array_equal(logits(stack.load(folder, dtype="float32")), logits(cold))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_agree_with_their_expansion(folder, weights, bits):
    packed = community_layout(weights)
    expanded = dict(packed)
    for key, weight in expanded.items():
        if weight.ndim == 2:
            parts = mx.quantize(weight.astype(mx.bfloat16), 32, bits)
            names = (key.replace("weight", name) for name in ("weight", "scales", "biases"))
            packed |= dict(zip(names, parts, strict=True))
            exact = (part.astype(mx.float32) for part in parts[1:])
            expanded[key] = mx.dequantize(parts[0], *exact, 32, bits)
    save(folder, expanded)
    expected = logits(stack.load(folder, dtype="float32"))
    save(folder, packed)
    edit(folder, quantization={"group_size": 32, "bits": bits})
    model, narrow = stack.load(folder, dtype="float32"), stack.load(folder, dtype="float16")
    assert model.precision == narrow.precision == f"{bits}bit"
    np.testing.assert_allclose(logits(model), expected, atol=1e-4)
    assert narrow.network.language.lm_head.bits == bits
    assert np.corrcoef(logits(narrow)[0], expected[0])[0, 1] > 0.99


def test_bfloat16_weights_run_as_float32_on_a_cpu(folder, weights):
    save(folder, {key: weight.astype(mx.bfloat16) for key, weight in weights.items()})
    expected = "float32" if mx.default_device() == mx.cpu else "bfloat16"
    assert stack.load(folder).precision == expected


def test_a_tied_head_is_the_embedding(folder, weights):
    save(folder, weights | {"lm_head.weight": weights["model.text_model.embed_tokens.weight"]})
    expected = logits(stack.load(folder))
    del weights["lm_head.weight"]
    save(folder, weights)
    with pytest.raises(UsageError, match=r"lacks weights.*lm_head"):
        stack.load(folder)
    edit(folder, tie_word_embeddings=True)
    np.testing.assert_allclose(logits(stack.load(folder)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        (None, {"model_type": "paligemma"}, "model_type = 'paligemma'"),
        (None, {"quantization_config": {"quant_method": "awq"}}, "quant_method = 'awq'"),
        ("text_config", {"model_type": "gemma"}, "model_type = 'gemma'"),
        ("text_config", {"rope_scaling": {"type": "dynamic"}}, "rope_type = 'dynamic'"),
        ("text_config", {"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ("vision_config", {"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ("text_config", {"intermediate_size": 64}, "the config implies"),
        ("text_config", {"num_hidden_layers": 1}, "has unknown weights"),
    ],
)
def test_a_setting_is_refused_by_name(folder, section, changes, message):
    edit(folder, section, **changes)
    with pytest.raises(UsageError, match=message):
        stack.load(folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_cut_short_is_refused(folder, name, share):
    data = (folder / name).read_bytes()
    (folder / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(UsageError, match="again"):
        stack.load(folder)


def test_remote_code_runs_only_when_asked_for(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    ran = tmp_path / "ran"
    (folder / "own.py").write_text(
        f"open({str(ran)!r}, 'w').close()\n"
        "from transformers import PreTrainedTokenizerFast\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    auto_map = {"AutoTokenizer": [None, "own.Own"]}
    edit(folder, file="tokenizer_config.json", tokenizer_class="Own", auto_map=auto_map)
    with pytest.raises(UsageError, match="--trust-remote-code"):
        stack.load(folder)
    assert not ran.exists()
    stack.load(folder, trust_remote_code=True)
    assert ran.exists()


def test_a_request_imports_neither_torch_nor_transformers(twin_folder):
    script = (
        "import sys; from harness import stack; assert 'mlx.core' not in sys.modules;"
        "stack.load(sys.argv[1]).generate(stack.prompt('Hi', max_tokens=2));"
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, twin_folder], text=True)
    assert output == "set()\n"


def test_an_end_token_that_only_the_models_config_names_must_be_special(twin_folder, tmp_path):
    folder = shutil.copytree(twin_folder, tmp_path / "model")
    (folder / "generation_config.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 2}))
    model = stack.load(folder)
    assert model.end_ids == {model.tokenizer.id_of(model.tokenizer.named["eos_token"])}
