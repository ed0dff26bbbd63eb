"""Adds random weights to a drafter's config. It runs in the engine's environment.

drafter FOLDER
"""

from __future__ import annotations

import sys
from pathlib import Path

import mlx.core as mx
from mlx.utils import tree_flatten

from harness.engines.mlx_vlm.twins.build import empty_model

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    mx.save_safetensors(str(folder / "model.safetensors"), {"nothing": mx.zeros(1)})
    mx.random.seed(0)
    tensors = dict(tree_flatten(empty_model(folder).parameters()))
    mx.eval(tensors)
    mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})
