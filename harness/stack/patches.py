"""Images at their own size, as Qwen-VL and GLM read them: a list of patches, placed by RoPE.

Patches are listed square by square, so the few that merge into one token lie together.
A picture's grid is its rows and columns of patches.
"""

import math
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.stack.family import Picture, Processor, Prompt, normalised
from harness.stack.refusals import require
from harness.stack.rotary import Positions, Rotation
from harness.stack.tokenizer import Tokenizer
from harness.stack.vision import VisionConfig

_WIDEST_RATIO = 200


class PatchProcessor(Processor):
    defaults: ClassVar[Config]  # of transformers' image processor

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        given = {key: value for key, value in checkpoint.image_config.items() if value is not None}
        self.config = config = {**self.defaults, **given}
        require(config, "do_resize", [True])
        self.patch: int = config["patch_size"]
        self.merge: int = config["merge_size"]
        self.frames: int = config["temporal_patch_size"]
        # Despite their names, these count pixels.
        self.least: float = config.get("min_pixels") or config["size"]["shortest_edge"]
        self.most: float = config.get("max_pixels") or config["size"]["longest_edge"]

    def prepare(self, image: PIL.Image.Image) -> Picture:
        image = image.resize(self.fitted(*image.size), self.config["resample"])
        patch, merge = self.patch, self.merge
        rows, columns = image.height // patch, image.width // patch
        shape = (3, rows // merge, merge, patch, columns // merge, merge, patch)
        squares = normalised(image, self.config).reshape(shape).transpose(1, 4, 2, 5, 0, 3, 6)
        # A still image is a short video of equal frames.
        video = squares.reshape(rows * columns, 3, 1, -1).repeat(self.frames, axis=2)
        tokens = rows * columns // merge**2
        pixels = video.reshape(rows * columns, -1)
        return Picture(pixels, self.image_token * tokens, tokens, grid=(rows, columns))

    def fitted(self, width: int, height: int) -> tuple[int, int]:
        """The nearest size in whole tokens that has neither too few pixels nor too many."""
        if max(width, height) > _WIDEST_RATIO * min(width, height):
            raise UsageError(
                f"An image of {width}x{height} is too narrow for this model. "
                f"Pad it until its sides are within {_WIDEST_RATIO} times of each other."
            )
        unit, sides = self.patch * self.merge, (width, height)
        columns, rows = (round(side / unit) for side in sides)
        if columns * rows * unit**2 > self.most:
            shrink = math.sqrt(width * height / self.most)
            columns, rows = (max(1, math.floor(side / shrink / unit)) for side in sides)
        elif columns * rows * unit**2 < self.least:
            grow = math.sqrt(self.least / (width * height))
            columns, rows = (math.ceil(side * grow / unit) for side in sides)
        return columns * unit, rows * unit


class PatchEmbedding(nn.Module):
    def __init__(self, width: int, frames: int, patch: int) -> None:
        super().__init__()
        self.proj = nn.Conv3d(3, width, (frames, patch, patch))

    def __call__(self, picture: Picture) -> mx.array:
        """[patches, width]. Each filter covers one whole patch, so this is a matrix product."""
        filters = mx.moveaxis(self.proj.weight, -1, 1).flatten(1)
        return mx.array(picture.pixels).astype(filters.dtype) @ filters.T + self.proj.bias


def vision_config(config: Config, base: VisionConfig) -> VisionConfig:
    """These families have names of their own for the usual sizes."""
    require(config, "in_channels", [3])
    require(config.get("rope_parameters") or {}, "rope_type", ["axial", "default"])
    require(config.get("rope_parameters") or {}, "rope_theta", [10000])
    names = {
        "depth": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "rms_norm_eps": "layer_norm_eps",
    }
    return base.updated({names.get(key, key): value for key, value in config.items()})


def patch_places(picture: Picture, merge: int) -> Positions:
    """[2, patches]: the row and the column of each."""
    rows, columns = picture.grid
    places = np.indices((rows, columns)).reshape(2, rows // merge, merge, columns // merge, merge)
    return places.swapaxes(2, 3).reshape(2, -1)


def patch_rotation(places: Positions, config: VisionConfig) -> Rotation:
    """Half of a head's pairs of channels follow the row, and half the column."""
    pairs = config.hidden_size // config.num_attention_heads // 4
    frequencies = 1 / 10000 ** (np.arange(pairs, dtype=np.float32) / pairs)
    angles = places.T[:, :, None].astype(np.float32) * frequencies
    return Rotation(mx.array(angles.reshape(len(angles), -1)))


def grid_positions(prompt: Prompt, merge: int) -> Positions:
    """[3, length]. Text counts up on every axis; an image is one moment, with rows and columns."""
    runs, done, position = [], 0, 0
    for picture, slots in zip(prompt.pictures, prompt.slots, strict=True):
        runs.append(np.tile(position + np.arange(slots[0] - done), (3, 1)))
        position += slots[0] - done
        rows, columns = (side // merge for side in picture.grid)
        runs.append(position + np.indices((1, rows, columns)).reshape(3, -1))
        done, position = slots[-1] + 1, position + max(rows, columns)
    runs.append(np.tile(position + np.arange(len(prompt.ids) - done), (3, 1)))
    return np.concatenate(runs, axis=1)
