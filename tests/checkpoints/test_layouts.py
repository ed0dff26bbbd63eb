"""Each quantised layout holds the very weights of the rounded checkpoint, as MLX reads them."""

import json

import mlx.core as mx
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.checkpoints.forms import republished
from harness.checkpoints.layouts import ROUNDED
from harness.engines.mlx_vlm.declared import layouts

NAME = "model.layers.0.mlp.up_proj."


def in_blocks(weight, scale):
    return mx.from_fp8(weight, mx.float32) * mx.repeat(mx.repeat(scale, 128, 0), 128, 1)[:192]


READERS = {
    "pack-quantized": lambda t: mx.dequantize(
        t["weight_packed"].view(mx.uint32), t["weight_scale"], -8 * t["weight_scale"], 32, 4
    ),
    "nvfp4-pack-quantized": lambda t: (
        mx.dequantize(t["weight_packed"].view(mx.uint32), t["weight_scale"], mode="nvfp4")
        / t["weight_global_scale"]
    ),
    "float-quantized": lambda t: in_blocks(t["weight"], t["weight_scale"]),
    "weight_scale_inv": lambda t: in_blocks(t["weight"], t["weight_scale_inv"]),
}


def tensors(folder):
    return {k.removeprefix(NAME): v for k, v in mx.load(str(folder / "model.safetensors")).items()}


@pytest.mark.parametrize("layout", READERS)
def test_a_layout_holds_the_rounded_weights_exactly(tmp_path, layout):
    weight = np.random.default_rng(0).normal(0, 0.05, (192, 256)).astype(np.float32)
    save_file({f"{NAME}weight": weight}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")
    rounded = np.array(tensors(republished(tmp_path, ROUNDED))["weight"])
    assert np.corrcoef(rounded.ravel(), weight.ravel())[0, 1] > 0.95
    folder = republished(tmp_path, layout)
    assert np.array_equal(READERS[layout](tensors(folder)).astype(mx.float32), rounded)
    assert json.loads((folder / "config.json").read_text())["quantization_config"]


def test_only_the_layouts_that_a_loader_names_are_tried(tmp_path):
    (tmp_path / "utils.py").write_text('if layout == "pack-quantized": ...')
    [setting] = layouts(tmp_path).values()
    assert setting.declared.choices == ("pack-quantized",)
    assert (setting.mode("pack-quantized").form, setting.control(None).form) == (
        "pack-quantized",
        ROUNDED,
    )
