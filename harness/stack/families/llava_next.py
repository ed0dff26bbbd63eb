"""LLaVA-NeXT: an overview, then tiles whose features are joined, unpadded and read row by row.

A picture's grid is its rows and columns of tiles, then the margins above and beside it in patches.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx
import numpy as np
import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.stack.families.llava import Llava, LlavaProcessor
from harness.stack.family import Family, Features, Picture, Pixels, normalised
from harness.stack.refusals import require
from harness.stack.resample import centred
from harness.stack.tokenizer import Tokenizer


class LlavaNextProcessor(LlavaProcessor):
    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        self.canvases = [(w, h) for h, w in checkpoint.config["image_grid_pinpoints"]]

    def prepare(self, image: PIL.Image.Image) -> Picture:
        side, resample = self.side, self.config["resample"]
        canvas = max(self.canvases, key=lambda canvas: _merit(image.size, canvas))
        padded = centred(image.resize(_fitted(image.size, canvas), resample), canvas, (0, 0, 0))
        columns, rows = (length // side for length in canvas)
        views = [image.resize((side, side), resample)]
        for row, column in np.ndindex(rows, columns):
            left, top = column * side, row * side
            views.append(padded.crop((left, top, left + side, top + side)))

        across, down = columns * self.patches, rows * self.patches
        beside, above = _margins(image.size, across, down)
        tokens = self.view_tokens + (down - 2 * above) * (across - 2 * beside + 1)
        pixels = np.stack([normalised(view, self.config) for view in views])
        return Picture(pixels, self.image_token * tokens, tokens, (rows, columns, above, beside))

    def join(self, pictures: Sequence[Picture]) -> Pixels:
        most = max(len(picture.pixels) for picture in pictures)
        joined = np.zeros((len(pictures), most, 3, self.side, self.side), np.float32)
        for views, picture in zip(joined, pictures, strict=True):
            views[: len(picture.pixels)] = picture.pixels
        return joined

    def split(self, pixels: Pixels, pictures: Sequence[Picture]) -> list[Picture]:
        pairs = zip(pictures, pixels, strict=True)
        return [replace(old, pixels=views[: len(old.pixels)]) for old, views in pairs]


def _merit(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    """The best canvas keeps most of the image's pixels, and then is smallest."""
    (width, height), scale = size, min(canvas[0] / size[0], canvas[1] / size[1])
    return min(int(width * scale) * int(height * scale), width * height), -math.prod(canvas)


def _fitted(size: tuple[int, int], canvas: tuple[int, int]) -> tuple[int, int]:
    by_width, by_height = canvas[0] / size[0], canvas[1] / size[1]
    if by_width < by_height:
        return canvas[0], min(math.ceil(size[1] * by_width), canvas[1])
    return min(math.ceil(size[0] * by_height), canvas[0]), canvas[1]


def _margins(size: tuple[int, int], across: int, down: int) -> tuple[int, int]:
    """The columns and rows of patches, on each side, that hold only padding."""
    width, height = size
    if width / height > across / down:
        return 0, (down - int(round(height * (across / width), 7))) // 2
    return (across - int(round(width * (down / height), 7))) // 2, 0


class LlavaNext(Llava):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        require(config, "use_image_newline_parameter", [True])
        # A class token has no place in the grid of tiles.
        has_class = self.vision.embeddings.class_embedding is not None
        require(config, "vision_feature_select_strategy", ["default" if has_class else "full"])
        self.image_newline = mx.zeros((self.language.width,))

    def encode(self, picture: Picture) -> Features:
        views = self.views(picture)
        rows, columns, above, beside = picture.grid
        side, width = math.isqrt(views.shape[1]), views.shape[2]
        tiles = views[1:].reshape(rows, columns, side, side, width).swapaxes(1, 2)
        whole = tiles.reshape(rows * side, columns * side, width)
        inner = whole[above : rows * side - above, beside : columns * side - beside]
        ends = mx.broadcast_to(self.image_newline, (len(inner), 1, width))
        lines = mx.concatenate([inner, ends], axis=1)
        return Features(mx.concatenate([views[0], lines.flatten(0, 1)]))


FAMILY = Family(LlavaNextProcessor, LlavaNext)
