"""Segment Anything's image encoder, whose attention works in windows, by relative position."""

from dataclasses import replace

import mlx.core as mx
import mlx.nn as nn

from harness.core.checkpoint import Config
from harness.stack.kernels import attention
from harness.stack.refusals import require
from harness.stack.vision import MLP, VisionConfig

_SAM_BASE = VisionConfig(image_size=1024, hidden_act="gelu")


class WindowAttention(nn.Module):
    """Attention within each square of `window` x `window` patches."""

    def __init__(self, config: VisionConfig, window: int) -> None:
        super().__init__()
        width, self.heads, self.window = config.hidden_size, config.num_attention_heads, window
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.rel_pos_h = mx.zeros((2 * window - 1, width // self.heads))
        self.rel_pos_w = mx.zeros((2 * window - 1, width // self.heads))

    def __call__(self, x: mx.array) -> mx.array:
        """[side, side, width] in and out."""
        side, window = len(x), self.window
        count = -(-side // window)
        # The padding is attended to like any patch, as it was in training.
        x = mx.pad(x, [(0, count * window - side)] * 2 + [(0, 0)])
        x = x.reshape(count, window, count, window, -1).swapaxes(1, 2)
        qkv = self.qkv(x).reshape(count**2, window**2, 3, self.heads, -1)
        queries, keys, values = qkv.transpose(2, 0, 3, 1, 4)
        mixed = attention(queries, keys, values, queries.shape[-1] ** -0.5, self._bias(queries))
        mixed = mixed.swapaxes(1, 2).reshape(x.shape).swapaxes(1, 2)
        return self.proj(mixed.reshape(count * window, count * window, -1)[:side, :side])

    def _bias(self, queries: mx.array) -> mx.array:
        """[windows, heads, queries, keys]: a term for the rows apart, and one for the columns."""
        windows, heads, length, _ = queries.shape
        steps = mx.arange(self.window)
        apart = steps[:, None] - steps + self.window - 1
        queries = queries.reshape(windows, heads, self.window, self.window, -1)
        rows = mx.einsum("nhrcd,rkd->nhrck", queries, self.rel_pos_h[apart])
        columns = mx.einsum("nhrcd,ckd->nhrck", queries, self.rel_pos_w[apart])
        return (rows[..., None] + columns[..., None, :]).reshape(windows, heads, length, length)


class WindowBlock(nn.Module):
    def __init__(self, config: VisionConfig, window: int) -> None:
        super().__init__()
        self.layer_norm1 = config.norm(config.hidden_size)
        self.attn = WindowAttention(config, window)
        self.layer_norm2 = config.norm(config.hidden_size)
        self.mlp = MLP(config)

    def __call__(self, x: mx.array) -> mx.array:
        x = x + self.attn(self.layer_norm1(x))
        return x + self.mlp(self.layer_norm2(x))


class Neck(nn.Module):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, channels, 1, bias=False)
        self.layer_norm1 = nn.LayerNorm(channels, eps=1e-6)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.layer_norm2 = nn.LayerNorm(channels, eps=1e-6)

    def __call__(self, x: mx.array) -> mx.array:
        return self.layer_norm2(self.conv2(self.layer_norm1(self.conv1(x[None]))))[0]


class SamEncoder(nn.Module):
    def __init__(self, settings: Config) -> None:
        super().__init__()
        for setting in ("use_abs_pos", "use_rel_pos", "qkv_bias"):
            require(settings, setting, [True])
        config = _SAM_BASE.updated(settings)
        self.width, patch = config.hidden_size, config.patch_size
        inner = settings.get("mlp_dim") or int(self.width * settings.get("mlp_ratio", 4))
        config = replace(config, intermediate_size=inner)
        side, window = config.image_size // patch, settings.get("window_size", 14)
        whole = settings.get("global_attn_indexes", (2, 5, 8, 11))  # layers without windows
        self.first_whole: int = whole[0]
        self.channels: int = settings.get("output_channels", 256)
        self.patch_embed = nn.Conv2d(3, self.width, patch, patch)
        self.pos_embed = mx.zeros((1, side, side, self.width))
        self.layers = [
            WindowBlock(config, side if index in whole else window)
            for index in range(config.num_hidden_layers)
        ]
        self.neck = Neck(self.width, self.channels)

    def __call__(self, pixels: mx.array) -> tuple[mx.array, mx.array]:
        """From [1, 3, side, side]: the neck's output, and that of the first layer to see it all."""
        x = early = (self.patch_embed(pixels.transpose(0, 2, 3, 1)) + self.pos_embed)[0]
        for index, layer in enumerate(self.layers):
            x = layer(x)
            mx.eval(x)  # frees the attention bias, which is large
            if index == self.first_whole:
                early = x
        return self.neck(x), early
