"""Qwen3-VL: images at their own size, interleaved M-RoPE, and deepstack."""

import math
from collections.abc import Mapping
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn

from harness.core.checkpoint import Config
from harness.stack import patches
from harness.stack.family import CLIP_PIXELS, Family, Features, Network, Picture, Prompt
from harness.stack.refusals import require
from harness.stack.resample import bilinear
from harness.stack.rotary import MultiAxisRope, Positions
from harness.stack.text import TextModel, text_settings
from harness.stack.vision import Block, VisionConfig

_VISION = VisionConfig(1152, 4304, num_hidden_layers=27, num_attention_heads=16)


class Qwen3VLProcessor(patches.PatchProcessor):
    marker = image_token = "<|image_pad|>"
    defaults: ClassVar[Config] = {**CLIP_PIXELS, "merge_size": 2, "temporal_patch_size": 2}


class Merger(nn.Module):
    """Makes one token of each square of patches, normalising them apart or together."""

    def __init__(self, width: int, merge: int, out: int, *, together: bool) -> None:
        super().__init__()
        self.merged = width * merge**2
        self.norm = nn.LayerNorm(self.merged if together else width, eps=1e-6)
        self.linear_fc1 = nn.Linear(self.merged, self.merged)
        self.linear_fc2 = nn.Linear(self.merged, out)

    def __call__(self, x: mx.array) -> mx.array:
        x = self.norm(x.reshape(-1, self.norm.dims)).reshape(-1, self.merged)
        return self.linear_fc2(nn.gelu(self.linear_fc1(x)))


def _rope(text: Config) -> MultiAxisRope:
    """Time, row and column take turns over the pairs, until row and column have had their share."""
    settings = text_settings(text)
    require(settings["rope_scaling"], "mrope_interleaved", [True])
    shares = settings["rope_scaling"].get("mrope_section", (24, 20, 20))
    pairs = range(settings["head_dim"] // 2)
    axes = [pair % 3 if pair < 3 * shares[pair % 3] else 0 for pair in pairs]
    return MultiAxisRope(settings["rope_theta"], axes)


class Qwen3VL(Network):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"^(model\.visual|visual|vision_tower)\.": "",
        r"^(blocks\.\d+)\.norm": r"\1.layer_norm",
        r"\.attn\.proj\.": ".self_attn.out_proj.",
        r"\.attn\.": ".self_attn.",
        r"\.mlp\.linear_": ".mlp.",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        vision = config["vision_config"]
        text = {"head_dim": 128, "rope_theta": 500000.0, **config["text_config"]}
        require(text, "attention_bias", [False])
        text["tie_word_embeddings"] = True  # TextModel has the output layer, where there is one
        self.language = TextModel(text, architecture="qwen3", rope=_rope(text))
        self.tower = tower = patches.vision_config(vision, _VISION)
        self.merge: int = vision.get("spatial_merge_size", 2)
        self.taps = tuple(vision.get("deepstack_visual_indexes", (8, 16, 24)))
        width, frames = tower.hidden_size, vision.get("temporal_patch_size", 2)
        self.patch_embed = patches.PatchEmbedding(width, frames, tower.patch_size)
        self.table_side = math.isqrt(vision.get("num_position_embeddings", 2304))
        self.pos_embed = nn.Embedding(self.table_side**2, width)
        self.blocks = [Block(tower) for _ in range(tower.num_hidden_layers)]
        self.merger = Merger(width, self.merge, self.language.width, together=False)
        self.deepstack_merger_list = [
            Merger(width, self.merge, self.language.width, together=True) for _ in self.taps
        ]

    def encode(self, picture: Picture) -> Features:
        places = patches.patch_places(picture, self.merge)
        rotation = patches.patch_rotation(places, self.tower)
        side, (rows, columns) = self.table_side, picture.grid
        table = self.pos_embed(mx.arange(side**2).reshape(side, side))
        learned = bilinear(table, rows, columns, align_corners=True)
        x = (self.patch_embed(picture) + learned[mx.array(places[0]), mx.array(places[1])])[None]
        deepstack = []
        for index, block in enumerate(self.blocks):
            x = block(x, rotation)
            if index in self.taps:
                deepstack.append(self.deepstack_merger_list[self.taps.index(index)](x))
        return Features(self.merger(x), tuple(deepstack))

    def positions(self, prompt: Prompt) -> Positions:
        return patches.grid_positions(prompt, self.merge)


FAMILY = Family(Qwen3VLProcessor, Qwen3VL)
