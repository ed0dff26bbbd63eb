"""The one vision transformer. Attributes are named after CLIP's and SigLIP's checkpoint keys."""

from dataclasses import dataclass, replace
from typing import Self

import mlx.core as mx
import mlx.nn as nn

from harness.core.checkpoint import Config
from harness.stack.kernels import ACTIVATIONS, attention
from harness.stack.refusals import require
from harness.stack.rotary import Rotation


@dataclass(frozen=True)
class VisionConfig:
    """The defaults are SigLIP's."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    patch_size: int = 16
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: float = 1e-6
    bias: bool = True  # of the blocks' linear layers
    rms_norm: bool = False
    gated_mlp: bool = False
    qk_norm: bool = False
    class_token: bool = False  # as in CLIP, with a norm before the blocks and no patch bias
    post_norm: bool = True

    def updated(self, config: Config) -> Self:
        """These values, overridden by those of a transformers vision config."""
        require(config, "hidden_act", ACTIVATIONS)
        require(config, "num_channels", [3])
        sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
        names = (*sizes, "image_size", "patch_size", "hidden_act", "layer_norm_eps")
        return replace(self, **{name: config[name] for name in names if name in config})

    def norm(self, width: int) -> nn.Module:
        return (nn.RMSNorm if self.rms_norm else nn.LayerNorm)(width, eps=self.layer_norm_eps)


class Attention(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width, bias=config.bias) for _ in range(4)
        )
        self.q_norm, self.k_norm = (
            config.norm(width // self.heads) if config.qk_norm else nn.Identity() for _ in range(2)
        )

    def __call__(self, x: mx.array, rotation: Rotation | None) -> mx.array:
        queries, keys, values = (
            project(x).reshape(*x.shape[:2], self.heads, -1).transpose(0, 2, 1, 3)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        queries, keys = self.q_norm(queries), self.k_norm(keys)
        if rotation is not None:
            queries, keys = rotation(queries), rotation(keys)
        mixed = attention(queries, keys, values, queries.shape[-1] ** -0.5, None)
        return self.out_proj(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class MLP(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.activation = ACTIVATIONS[config.hidden_act]
        self.gate = nn.Linear(width, inner, bias=config.bias) if config.gated_mlp else None
        self.fc1 = nn.Linear(width, inner, bias=config.bias)
        self.fc2 = nn.Linear(inner, width, bias=config.bias)

    def __call__(self, x: mx.array) -> mx.array:
        if self.gate is None:
            return self.fc2(self.activation(self.fc1(x)))
        return self.fc2(self.activation(self.gate(x)) * self.fc1(x))


class Block(nn.Module):
    """One layer. A family with a patch embedding of its own stacks these itself."""

    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        self.layer_norm1 = config.norm(config.hidden_size)
        self.self_attn = Attention(config)
        self.layer_norm2 = config.norm(config.hidden_size)
        self.mlp = MLP(config)

    def __call__(self, x: mx.array, rotation: Rotation | None = None) -> mx.array:
        x = x + self.self_attn(self.layer_norm1(x), rotation)
        return x + self.mlp(self.layer_norm2(x))


class Embeddings(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width, patch = config.hidden_size, config.patch_size
        self.patch_embedding = nn.Conv2d(3, width, patch, patch, bias=not config.class_token)
        self.class_embedding = mx.zeros((width,)) if config.class_token else None
        self.length = (config.image_size // patch) ** 2 + config.class_token
        self.position_embedding = nn.Embedding(self.length, width)

    def __call__(self, pixels: mx.array) -> mx.array:
        x = self.patch_embedding(pixels.transpose(0, 2, 3, 1)).flatten(1, 2)
        if self.class_embedding is not None:
            first = mx.broadcast_to(self.class_embedding, (x.shape[0], 1, x.shape[2]))
            x = mx.concatenate([first, x], axis=1)
        return x + self.position_embedding(mx.arange(self.length))


class VisionTransformer(nn.Module):
    """For square views of a fixed size. To read an earlier layer, configure fewer layers."""

    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.embeddings = Embeddings(config)
        self.pre_layrnorm = config.norm(width) if config.class_token else nn.Identity()
        self.encoder = {"layers": [Block(config) for _ in range(config.num_hidden_layers)]}
        self.post_layernorm = config.norm(width) if config.post_norm else nn.Identity()

    def __call__(self, pixels: mx.array) -> mx.array:
        """[views, 3, side, side] to [views, positions, width]."""
        # One view at a time, so that a page of many tiles needs no more memory than one.
        return mx.concatenate([self._view(view[None]) for view in pixels])

    def _view(self, pixels: mx.array) -> mx.array:
        x = self.pre_layrnorm(self.embeddings(pixels))
        for block in self.encoder["layers"]:
            x = block(x)
        x = self.post_layernorm(x)
        mx.eval(x)
        return x
