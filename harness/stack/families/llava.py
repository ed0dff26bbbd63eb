"""LLaVA-1.5: one square view, a late layer of CLIP or SigLIP, and a two-layer projector."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn
import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.core.request import Request
from harness.stack.family import (
    CLIP_PIXELS,
    Family,
    Features,
    Network,
    Picture,
    Processor,
    Weights,
    normalised,
)
from harness.stack.kernels import ACTIVATIONS
from harness.stack.refusals import require
from harness.stack.resample import squared
from harness.stack.text import TextModel
from harness.stack.tokenizer import Tokenizer
from harness.stack.vision import VisionConfig, VisionTransformer

_TOWERS = {
    "clip_vision_model": VisionConfig(
        patch_size=32, hidden_act="quick_gelu", layer_norm_eps=1e-5, class_token=True
    ),
    "siglip_vision_model": VisionConfig(),
}
_LONGEST_STRIP = 1 << 16  # pixels; a thinner image would be enlarged without bound


def _tower(config: Config) -> VisionConfig:
    """The vision tower, cut off at the layer whose output is used."""
    settings = {"model_type": "clip_vision_model", **config["vision_config"]}
    require(settings, "model_type", _TOWERS)
    tower = _TOWERS[settings["model_type"]].updated(settings)
    states = tower.num_hidden_layers + 1
    require(config, "vision_feature_layer", range(-states, states))
    layers = config.get("vision_feature_layer", -2) % states
    return replace(tower, num_hidden_layers=layers, post_norm=False)


def _skipped(config: Config) -> int:
    """How many of a view's first features are left out."""
    require(config, "vision_feature_select_strategy", ["default", "full"])
    return int(config.get("vision_feature_select_strategy", "default") == "default")


class LlavaProcessor(Processor):
    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        self.config = {**CLIP_PIXELS, **checkpoint.image_config}
        require(self.config, "do_resize", [True])
        tower = _tower(checkpoint.config)
        self.side, self.patches = tower.image_size, tower.image_size // tower.patch_size
        self.view_tokens = self.patches**2 + tower.class_token - _skipped(checkpoint.config)

    def render(self, request: Request) -> str:
        return self.tokenizer.render(request, plain_marker=self.marker + "\n")

    def prepare(self, image: PIL.Image.Image) -> Picture:
        kind = self.config.get("image_processor_type", "")
        if self.config.get("do_pad") and kind.startswith("Llava"):
            image = squared(image, self.config["image_mean"])
        image = image.resize(self._fitted(*image.size), self.config["resample"])
        left, top = ((length - self.side) // 2 for length in image.size)
        view = image.crop((left, top, left + self.side, top + self.side))
        tokens = self.view_tokens
        return Picture(normalised(view, self.config)[None], self.image_token * tokens, tokens)

    def _fitted(self, width: int, height: int) -> tuple[int, int]:
        size = self.config["size"]
        short = size if isinstance(size, int) else size.get("shortest_edge")
        if short is None:
            return size["width"], size["height"]
        long = int(short * max(width, height) / min(width, height))
        if long > _LONGEST_STRIP:
            raise UsageError(f"An image of {width}x{height} is too narrow for LLaVA. Pad it.")
        return (short, long) if width <= height else (long, short)


class Llava(Network):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"^(model\.)?vision_tower\.(vision_model\.)?": "vision.",
        r"^vision\.(post_layernorm|head)\.": None,
        r"^(model\.)?multi_modal_projector\.": "",
        r"^model\.image_newline": "image_newline",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        require(config, "projector_hidden_act", ACTIVATIONS)
        tower, bias = _tower(config), config.get("multimodal_projector_bias", True)
        self.skipped = _skipped(config)
        self.vision = VisionTransformer(tower)
        self.language = TextModel(config["text_config"])
        self.linear_1 = nn.Linear(tower.hidden_size, self.language.width, bias=bias)
        self.activation = ACTIVATIONS[config.get("projector_hidden_act", "gelu")]
        self.linear_2 = nn.Linear(self.language.width, self.language.width, bias=bias)

    def views(self, picture: Picture) -> mx.array:
        """[views, tokens, text width]"""
        x = self.vision(mx.array(picture.pixels).astype(self.dtype))[:, self.skipped :]
        return self.linear_2(self.activation(self.linear_1(x)))

    def encode(self, picture: Picture) -> Features:
        return Features(self.views(picture).flatten(0, 1))

    def sanitize(self, weights: Weights) -> Weights:
        def is_used(key: str) -> bool:
            layer = re.match(r"vision\.encoder\.layers\.(\d+)", key)
            return not layer or int(layer[1]) < len(self.vision.encoder["layers"])

        return {key: weight for key, weight in super().sanitize(weights).items() if is_used(key)}


FAMILY = Family(LlavaProcessor, Llava)
