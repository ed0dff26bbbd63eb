"""Idefics3 and SmolVLM: square tiles and an overview, SigLIP, and a pixel shuffle."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.stack.family import Family, Features, Network, Picture, Pixels, Processor, normalised
from harness.stack.text import TextModel
from harness.stack.tokenizer import Tokenizer
from harness.stack.vision import VisionConfig, VisionTransformer

_LARGEST_SIDE = 4096
_FENCE = "<fake_token_around_image>"
_VISION = VisionConfig(hidden_size=1152, num_attention_heads=16, patch_size=32)


class Idefics3Processor(Processor):
    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        config = checkpoint.config
        self.config = checkpoint.image_config
        self.tile: int = self.config.get("max_image_size", {}).get("longest_edge", 364)
        self.longest_edge: int = self.config.get("size", {}).get("longest_edge", 1456)
        patch = _VISION.updated(config["vision_config"]).patch_size
        self.view_tokens: int = (self.tile // patch // config.get("scale_factor", 2)) ** 2

    def sized(self, edge: int) -> Processor:
        other = copy.copy(self)
        other.longest_edge = edge
        return other

    def prepare(self, image: PIL.Image.Image) -> Picture:
        if self.config.get("do_resize", True):
            image = self.resize(image, _fitted(image.size, self.longest_edge))
        tile, run = self.tile, self.image_token * self.view_tokens
        views, text = [], ""
        if self.config.get("do_image_splitting", True):
            columns, rows = _grid(image.size, tile)
            image = self.resize(image, (columns * tile, rows * tile))
            if rows * columns > 1:
                for row in range(rows):
                    for column in range(columns):
                        left, top = column * tile, row * tile
                        views.append(image.crop((left, top, left + tile, top + tile)))
                        text += f"{_FENCE}<row_{row + 1}_col_{column + 1}>{run}"
                    text += "\n"
                text += "\n"
        views.append(self.resize(image, (tile, tile)))
        return Picture(
            pixels=np.stack([normalised(view, self.config) for view in views]),
            text=f"{text}{_FENCE}<global-img>{run}{_FENCE}",
            tokens=len(views) * self.view_tokens,
        )

    def resize(self, image: PIL.Image.Image, size: tuple[int, int]) -> PIL.Image.Image:
        return image.resize(size, self.config.get("resample", PIL.Image.Resampling.LANCZOS))

    def join(self, pictures: Sequence[Picture]) -> Pixels:
        return super().join(pictures)[None]


def _fitted(size: tuple[int, int], longest_edge: int) -> tuple[int, int]:
    """The longer side at `longest_edge` and the shorter one even, within the largest size."""
    width, height = size
    wide, ratio = width >= height, width / height
    short = int(longest_edge / ratio if wide else longest_edge * ratio)
    short = max(short + short % 2, 1)
    fitted = (longest_edge, short) if wide else (short, longest_edge)
    if longest_edge <= _LARGEST_SIDE:
        return fitted
    ratio = fitted[0] / fitted[1]
    short = max(int(_LARGEST_SIDE / ratio if wide else _LARGEST_SIDE * ratio), 1)
    return (_LARGEST_SIDE, short) if wide else (short, _LARGEST_SIDE)


def _grid(size: tuple[int, int], tile: int) -> tuple[int, int]:
    """Columns and rows. The longer side is rounded up to whole tiles, and the other follows."""
    width, height = size
    wide, ratio = width >= height, width / height
    long = math.ceil(max(size) / tile)
    short = max(math.ceil(int(long * tile / ratio if wide else long * tile * ratio) / tile), 1)
    return (long, short) if wide else (short, long)


class Idefics3(Network):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"^(model\.)?vision_model\.": "vision.",
        r"^(model\.)?connector\.modality_projection\.proj\.": "connector.",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        vision = _VISION.updated(config["vision_config"])
        self.scale: int = config.get("scale_factor", 2)
        self.vision = VisionTransformer(vision)
        self.language = TextModel(config["text_config"])
        shuffled = vision.hidden_size * self.scale**2
        self.connector = nn.Linear(shuffled, self.language.width, bias=False)

    def encode(self, picture: Picture) -> Features:
        patches = self.vision(mx.array(picture.pixels).astype(self.dtype))
        views, length, width = patches.shape
        # Each square of scale x scale patches becomes one token.
        side, scale = math.isqrt(length) // self.scale, self.scale
        squares = patches.reshape(views, side, scale, side, scale, width).swapaxes(2, 3)
        return Features(self.connector(squares.reshape(views * side * side, -1)))


FAMILY = Family(Idefics3Processor, Idefics3)
