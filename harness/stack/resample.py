"""Resizing, of images and of feature maps."""

import mlx.core as mx
import numpy as np
import PIL.Image

Colour = tuple[int, ...]


def centred(image: PIL.Image.Image, size: tuple[int, int], colour: Colour) -> PIL.Image.Image:
    canvas = PIL.Image.new("RGB", size, colour)
    canvas.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return canvas


def squared(image: PIL.Image.Image, mean: list[float]) -> PIL.Image.Image:
    """Padded to a square with the colour that normalises to zero."""
    side = max(image.size)
    return centred(image, (side, side), tuple(int(channel * 255) for channel in mean))


def bilinear(x: mx.array, rows: int, columns: int, *, align_corners: bool) -> mx.array:
    """[rows, columns, channels] at another size, as torch's `interpolate` gives it."""
    for size in (rows, columns):
        weights = mx.array(_blend(len(x), size, align_corners)).astype(x.dtype)
        x = mx.tensordot(weights, x, 1).swapaxes(0, 1)
    return x


def _blend(source: int, target: int, align_corners: bool) -> np.ndarray:
    """[target, source]: each output's share of its two nearest inputs."""
    if align_corners:
        places = np.linspace(0, source - 1, target)
    else:
        places = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    return np.maximum(0, 1 - abs(places[:, None] - np.arange(source)), dtype=np.float32)
