"""What a model family supplies: a `Processor` for its images and a `Network` for its weights."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from harness.core.checkpoint import Checkpoint, Config
from harness.core.errors import UsageError
from harness.core.request import Request
from harness.stack.rotary import Positions
from harness.stack.text import TextModel
from harness.stack.tokenizer import Tokenizer

Pixels = NDArray[np.float32]
Weights = dict[str, mx.array]

# What most of transformers' image processors assume where their config is silent.
CLIP_PIXELS: Config = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": PIL.Image.Resampling.BICUBIC,
}


@dataclass(frozen=True)
class Picture:
    """One image, made ready for the network."""

    pixels: Pixels  # views or patches along the first axis
    text: str  # what replaces the image's marker in the prompt
    tokens: int  # how many image tokens `text` holds
    grid: tuple[int, ...] = ()  # what else the family needs to know: patch rows, original size
    detail: Pixels | None = None  # for a second vision tower

    @cached_property
    def digest(self) -> bytes:
        """Equal only for pictures that the network cannot tell apart."""
        digest = hashlib.sha256(repr((self.pixels.shape, self.grid)).encode())
        for array in (self.pixels, self.detail):
            if array is not None:
                digest.update(array.tobytes())
        return digest.digest()


@dataclass(frozen=True)
class Features:
    """One image as the text model receives it. Each array is [image tokens, text width]."""

    embeddings: mx.array
    deepstack: tuple[mx.array, ...] = ()  # added after the first text layers, one for each


@dataclass(frozen=True)
class Prompt:
    text: str  # the rendered template, with one marker for each image
    ids: tuple[int, ...]
    pictures: tuple[Picture, ...]
    slots: tuple[NDArray[np.int64], ...]  # for each picture, the indices of its image tokens


class Processor:
    """Turns messages and images into a prompt's parts. It holds settings only."""

    marker = "<image>"  # what the chat template writes for an image
    image_token = "<image>"  # the token whose embedding the image's features replace

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def render(self, request: Request) -> str:
        return self.tokenizer.render(request)

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text)

    def sized(self, edge: int) -> "Processor":
        """With this image size in place of the checkpoint's."""
        raise UsageError(f"This model has no longest_edge setting, so {edge} cannot apply.")

    def prepare(self, image: PIL.Image.Image) -> Picture:
        """From an upright RGB image."""
        raise NotImplementedError

    def join(self, pictures: Sequence[Picture]) -> Pixels:
        """The `pixel_values` that transformers' processor gives for these images."""
        return np.concatenate([picture.pixels for picture in pictures])

    def split(self, pixels: Pixels, pictures: Sequence[Picture]) -> list[Picture]:
        """The inverse of `join`: these pictures with other pixel values."""
        rows = pixels.reshape(-1, *pictures[0].pixels.shape[1:])
        parts = np.split(rows, np.cumsum([len(picture.pixels) for picture in pictures])[:-1])
        return [replace(old, pixels=new) for old, new in zip(pictures, parts, strict=True)]


class Network(nn.Module):
    """A family's weights and nothing else: no call may change an attribute."""

    # Regular expressions, applied in order to each checkpoint key to give the attribute path.
    # None drops the weight. The text model's keys, in every layout, are renamed beforehand.
    renames: ClassVar[Mapping[str, str | None]] = {}

    language: TextModel

    def __init__(self, config: Config) -> None:
        super().__init__()

    @property
    def dtype(self) -> mx.Dtype:
        return self.language.model.norm.weight.dtype

    def encode(self, picture: Picture) -> Features:
        raise NotImplementedError

    def positions(self, prompt: Prompt) -> Positions:
        """Generated tokens continue, on every axis, from the largest of these."""
        return np.arange(len(prompt.ids))[None]

    def sanitize(self, weights: Weights) -> Weights:
        """The one place where a checkpoint's weights are renamed, split or dropped.

        Convolutions may stay channels-first, and a tied model may lack its `lm_head`.
        """
        renamed = {}
        for key, weight in weights.items():
            for pattern, replacement in (*_TEXT_RENAMES.items(), *self.renames.items()):
                if replacement is not None:
                    key = re.sub(pattern, replacement, key)
                elif re.search(pattern, key):
                    break
            else:
                if ".self_attn.qkv." in key:  # the vision blocks keep the three apart
                    for name, third in zip("qkv", weight.split(3), strict=True):
                        renamed[key.replace(".qkv.", f".{name}_proj.")] = third
                else:
                    renamed[key] = weight
        return renamed


_TEXT_RENAMES = {
    r"rotary_emb\.inv_freq$|\.position_ids$": None,
    r"^(model\.)?(language_model\.)?lm_head\.": "language.lm_head.",
    r"^(model\.)?(language_model|text_model)\.(model\.)?": "language.model.",
}


@dataclass(frozen=True)
class Family:
    processor: type[Processor]
    network: type[Network]


def normalised(image: PIL.Image.Image, config: Config) -> Pixels:
    """[3, height, width], scaled and standardised as an image processor's config says."""
    levels = np.arange(256.0)[:, None].repeat(3, axis=1)  # far fewer than there are pixels
    if config.get("do_rescale", True):
        levels = levels * config.get("rescale_factor", 1 / 255)
    single = levels.astype(np.float32)
    if config.get("do_normalize", True):
        mean, std = (np.array(config.get(k, 0.5), np.float32) for k in ("image_mean", "image_std"))
        single = (single - mean) / std
    channels = zip(single.T, image.split(), strict=True)
    return np.stack([values.take(np.asarray(channel)) for values, channel in channels])
