"""GLM-OCR: images at their own size, a gated vision tower, and M-RoPE in sections."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn

from harness.core.checkpoint import Checkpoint, Config
from harness.stack import patches
from harness.stack.family import CLIP_PIXELS, Family, Features, Network, Picture, Prompt, Weights
from harness.stack.refusals import require
from harness.stack.rotary import MultiAxisRope, Positions
from harness.stack.text import TextModel, text_settings
from harness.stack.tokenizer import Tokenizer
from harness.stack.vision import MLP, Block, VisionConfig

_VISION = VisionConfig(
    hidden_size=1024,
    intermediate_size=4096,
    num_hidden_layers=24,
    num_attention_heads=16,
    patch_size=14,
    hidden_act="silu",
    layer_norm_eps=1e-5,
    rms_norm=True,
    gated_mlp=True,
    qk_norm=True,
)


class GlmOcrProcessor(patches.PatchProcessor):
    marker = image_token = "<|image|>"
    defaults: ClassVar[Config] = {
        **CLIP_PIXELS,
        "patch_size": 14,
        "merge_size": 2,
        "temporal_patch_size": 2,
    }

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        # GLM counts the pixels of every frame.
        self.least /= self.frames
        self.most /= self.frames

    def fitted(self, width: int, height: int) -> tuple[int, int]:
        grow = max(1, self.patch * self.merge / min(width, height))
        return super().fitted(int(width * grow), int(height * grow))


def _rope(text: Config) -> MultiAxisRope:
    """Time has the first pairs, then the row, then the column."""
    settings = text_settings(text)
    shares = settings["rope_scaling"].get("mrope_section", (8, 12, 12))
    axes = [axis for axis, share in enumerate(shares) for _ in range(share)]
    return MultiAxisRope(settings["rope_theta"], axes, adjacent=True)


class GlmOcr(Network):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"^(model\.visual|visual|vision_tower)\.": "",
        r"^merger\.(proj|post_projection_norm)\.": r"\1.",
        r"^(blocks\.\d+)\.norm": r"\1.layer_norm",
        r"\.attn\.proj\.": ".self_attn.out_proj.",
        r"\.attn\.": ".self_attn.",
        r"^(merger|blocks\.\d+\.mlp)\.gate_proj": r"\1.gate",
        r"^(merger|blocks\.\d+\.mlp)\.up_proj": r"\1.fc1",
        r"^(merger|blocks\.\d+\.mlp)\.down_proj": r"\1.fc2",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        vision = config["vision_config"]
        text = {"rms_norm_eps": 1e-5, "partial_rotary_factor": 1.0, **config["text_config"]}
        require(text, "attention_bias", [False])
        self.language = TextModel(text, architecture="glm4", rope=_rope(text))
        tower = replace(_VISION, bias=vision.get("attention_bias", True))
        self.tower = tower = patches.vision_config(vision, tower)
        self.merge: int = vision.get("spatial_merge_size", 2)
        width, out = tower.hidden_size, self.language.width
        frames = vision.get("temporal_patch_size", 2)
        self.patch_embed = patches.PatchEmbedding(width, frames, tower.patch_size)
        self.blocks = [Block(tower) for _ in range(tower.num_hidden_layers)]
        self.post_layernorm = tower.norm(width)
        self.downsample = nn.Conv2d(width, out, self.merge, self.merge)
        self.proj = nn.Linear(out, out, bias=False)
        self.post_projection_norm = nn.LayerNorm(out)
        self.merger = MLP(replace(tower, hidden_size=out, intermediate_size=3 * out, bias=False))

    def encode(self, picture: Picture) -> Features:
        rotation = patches.patch_rotation(patches.patch_places(picture, self.merge), self.tower)
        x = self.patch_embed(picture)[None]
        for block in self.blocks:
            x = block(x, rotation)
        squares = self.post_layernorm(x).reshape(-1, self.merge, self.merge, x.shape[-1])
        x = self.proj(mx.flatten(self.downsample(squares), 1))
        return Features(self.merger(nn.gelu(self.post_projection_norm(x))))

    def positions(self, prompt: Prompt) -> Positions:
        return patches.grid_positions(prompt, self.merge)

    def sanitize(self, weights: Weights) -> Weights:
        # One more layer follows the last, to draft tokens for speculative decoding.
        draft = f"language.model.layers.{len(self.language.model.layers)}."
        renamed = super().sanitize(weights)
        return {key: weight for key, weight in renamed.items() if not key.startswith(draft)}


FAMILY = Family(GlmOcrProcessor, GlmOcr)
