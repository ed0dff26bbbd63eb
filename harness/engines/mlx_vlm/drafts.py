"""A draft model for any checkpoint: one random layer in DFlash's published layout."""

import json
from pathlib import Path

from harness.checkpoints.twins.parts import HEAD_WIDTH, Twin, Weights
from harness.core.checkpoint import Checkpoint
from harness.core.files import cached
from harness.core.record import digest


def random_draft(target: Path) -> Path:
    config = Checkpoint(target).config
    text = {**config, **config.get("thinker_config", config).get("text_config", {})}
    width, depth = text.get("hidden_size", 0), text.get("num_hidden_layers", 0)
    settings = {
        "model_type": "qwen3",
        **{"hidden_size": width, "intermediate_size": 64, "vocab_size": text.get("vocab_size")},
        **{"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": HEAD_WIDTH},
        **{"num_hidden_layers": 1, "num_target_layers": depth, "block_size": 4},
        "dflash_config": {"mask_token_id": 1, "target_layer_ids": [0]},
    }

    def build(folder: Path) -> None:
        weights, attention = Weights(0), "layers.0.self_attn"
        shapes = {
            "fc": (width, width),
            **{f"{attention}.{name}_proj": (HEAD_WIDTH, width) for name in "qkv"},
            f"{attention}.o_proj": (width, HEAD_WIDTH),
            **{f"layers.0.mlp.{name}_proj": (64, width) for name in ("gate", "up")},
            "layers.0.mlp.down_proj": (width, 64),
        }
        for name, shape in shapes.items():
            weights.linear(name, *shape)
        for name in (
            "hidden_norm",
            "norm",
            "layers.0.input_layernorm",
            "layers.0.post_attention_layernorm",
        ):
            weights.norm(name, width)
        for name in "qk":
            weights.norm(f"{attention}.{name}_norm", HEAD_WIDTH)
        Twin(weights.tensors, {"config.json": settings}).save(folder)

    return cached("twins", f"draft-{digest(json.dumps(settings))}", build)
