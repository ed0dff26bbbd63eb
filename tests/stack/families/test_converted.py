"""Twins that the real mlx-vlm has converted to mlx-community's layout."""

import json
import shutil
import subprocess

import mlx.core as mx
import numpy as np
import pytest

from harness import stack
from harness.checkpoints.twins import twin
from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.generation import Probe
from harness.engines.environments.environments import environment
from harness.engines.mlx_vlm.spec import PACKAGE
from harness.stack import loader
from tests.stack.families.twins import REQUESTS, loaded

pytestmark = pytest.mark.releases

RECIPES = ["idefics3", "llava", "llava-qwen2", "llava-next", "qwen3-vl", "glm-ocr", "deepseek-vl"]
CONVERT = """
import sys
from mlx_vlm.convert import convert
for source, target in zip(sys.argv[1::2], sys.argv[2::2]):
    convert(source, target + "-bfloat16", dtype="bfloat16")
    for bits in (4, 8):
        convert(source, f"{target}-{bits}bit", quantize=True, q_bits=bits)
"""
ASK = REQUESTS["two shapes"].sampled(max_tokens=8)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    python = environment(PACKAGE, Setup(engine="mlx-vlm@0.8.6", card=Card())).python
    paths = [path for name in RECIPES for path in (twin(name, layout="original"), folder / name)]
    subprocess.run([python, "-c", CONVERT, *paths], check=True)
    return folder


def logits(model, recipe):
    force = loaded(recipe).generate(ASK).token_ids
    return model.generate(ASK, Probe(observe=("logits",), force=force)).trace.logits


def dequantised(source, target, bits):
    shutil.copytree(source, target)
    weights = mx.load(str(source / "model.safetensors"))
    layers = [key.removesuffix(".scales") for key in weights if key.endswith(".scales")]
    assert layers
    for layer in layers:
        scales, biases = (weights.pop(f"{layer}.{part}") for part in ("scales", "biases"))
        packed = weights[f"{layer}.weight"]
        weights[f"{layer}.weight"] = mx.dequantize(packed, scales, biases, 64, bits)
    mx.save_safetensors(str(target / "model.safetensors"), weights)
    config = json.loads((source / "config.json").read_text())
    plain = {key: value for key, value in config.items() if not key.startswith("quantization")}
    (target / "config.json").write_text(json.dumps(plain))
    return stack.load(target, dtype="float32")


@pytest.mark.parametrize("recipe", RECIPES)
def test_bfloat16_equals_the_twin(converted, recipe):
    model = stack.load(converted / f"{recipe}-bfloat16", dtype="float32")
    expected = logits(loaded(recipe), recipe)
    np.testing.assert_allclose(logits(model, recipe), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("recipe", RECIPES)
def test_quantised_agrees_with_its_dequantised_weights(
    converted, recipe, bits, tmp_path, monkeypatch
):
    folder = converted / f"{recipe}-{bits}bit"
    expected = logits(dequantised(folder, tmp_path / "plain", bits), recipe)
    assert abs(expected - logits(loaded(recipe), recipe)).max() > 1e-2
    as_loaded = stack.load(folder, dtype="float32")
    # On a Linux CPU the loader expands the weights. Elsewhere the layers stay quantised.
    monkeypatch.setattr(loader, "ON_LINUX_CPU", False)
    for model in (as_loaded, stack.load(folder, dtype="float32")):
        assert model.precision == f"{bits}bit"
        np.testing.assert_allclose(logits(model, recipe), expected, rtol=0, atol=1e-4)
