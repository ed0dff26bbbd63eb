"""DeepSeek-VL: one padded square through SigLIP. The hybrid 7B also sees it larger, through SAM."""

from collections.abc import Mapping
from typing import ClassVar

import mlx.core as mx
import mlx.nn as nn
import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.stack.family import (
    CLIP_PIXELS,
    Family,
    Features,
    Network,
    Picture,
    Processor,
    normalised,
)
from harness.stack.refusals import require
from harness.stack.resample import bilinear, squared
from harness.stack.sam import Neck, SamEncoder
from harness.stack.text import TextModel
from harness.stack.tokenizer import Tokenizer
from harness.stack.vision import VisionConfig, VisionTransformer


class DeepseekVLProcessor(Processor):
    marker = image_token = "<image_placeholder>"

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        super().__init__(checkpoint, tokenizer)
        config, images = self.settings(checkpoint)
        require(images, "do_resize", [True])
        require(images, "do_pad", [True, None])
        tower = VisionConfig().updated(config["vision_config"])
        self.tokens = (tower.image_size // tower.patch_size) ** 2
        self.low = {**CLIP_PIXELS, "min_size": 14, **images, "side": tower.image_size}
        self.high: Config | None = None
        if (sam := config.get("high_res_vision_config")) is not None:
            own = {key: images.get(f"high_res_{key}", value) for key, value in CLIP_PIXELS.items()}
            self.high = {**self.low, **own, "side": sam.get("image_size", 1024)}

    def settings(self, checkpoint: Checkpoint) -> tuple[Config, Config]:
        """The model's and the image processor's, in transformers' form."""
        return checkpoint.config, checkpoint.image_config

    def prepare(self, image: PIL.Image.Image) -> Picture:
        detail = None
        if self.high:
            image = _square(image, self.high)
            detail = normalised(image, self.high)[None]
        pixels = normalised(_square(image, self.low), self.low)[None]
        return Picture(pixels, self.image_token * self.tokens, self.tokens, detail=detail)


def _square(image: PIL.Image.Image, config: Config) -> PIL.Image.Image:
    scale = config["side"] / max(image.size)
    width, height = (max(round(length * scale), config["min_size"]) for length in image.size)
    return squared(image.resize((width, height), config["resample"]), config["image_mean"])


class Detail(nn.Module):
    """SAM's last features and some early ones, brought down to SigLIP's grid."""

    def __init__(self, config: Config, side: int) -> None:
        super().__init__()
        self.side = side
        self.sam = SamEncoder(config)
        channels = self.sam.channels
        self.neck = Neck(self.sam.width, channels)
        self.alpha = mx.zeros((1,))
        self.conv1 = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1, bias=False)
        self.conv2 = nn.Conv2d(2 * channels, 4 * channels, 3, stride=2, padding=1, bias=False)

    def __call__(self, pixels: mx.array) -> mx.array:
        last, early = self.sam(pixels)
        # What follows is linear, so the two can be added first.
        x = last + self.alpha * self.neck(early)
        x = bilinear(x, 4 * self.side, 4 * self.side, align_corners=False)
        return self.conv2(self.conv1(x[None])).flatten(0, 2)


class DeepseekVL(Network):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"^model\.vision_model\.(vision_model\.)?": "vision.",
        r"^vision\.head\.": None,
        r"^model\.aligner\.(linear1|vision_proj)\.": "low_proj.",
        r"^model\.aligner\.high_res_vision_proj\.": "high_proj.",
        r"^model\.aligner\.(linear2|proj)\.": "out_proj.",
        r"^model\.high_res_vision_model\.(vision_encoder\.)?": "detail.sam.",
        r"^model\.high_res_vision_(proj\.)?": "detail.",
        r"patch_embed\.projection": "patch_embed",
        r"\.mlp\.lin": ".mlp.fc",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        tower = VisionConfig().updated(config["vision_config"])
        self.vision = VisionTransformer(tower)
        self.language = TextModel(config["text_config"])
        width, sam = self.language.width, config.get("high_res_vision_config")
        self.low_proj = nn.Linear(tower.hidden_size, width if sam is None else width // 2)
        self.out_proj = nn.Linear(width, width)
        if sam is not None:
            self.detail = Detail(sam, tower.image_size // tower.patch_size)
            self.high_proj = nn.Linear(4 * self.detail.sam.channels, width // 2)

    def encode(self, picture: Picture) -> Features:
        x = self.low_proj(self.vision(mx.array(picture.pixels).astype(self.dtype)).flatten(0, 1))
        if picture.detail is not None:
            high = self.high_proj(self.detail(mx.array(picture.detail).astype(self.dtype)))
            x = mx.concatenate([high, x], axis=-1)
        return Features(self.out_proj(nn.gelu(x)))


FAMILY = Family(DeepseekVLProcessor, DeepseekVL)
