"""mlx-lm's text models, run on embeddings and positions that the request owns."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import mlx.core as mx
import mlx.nn as nn

from harness.core.checkpoint import Config
from harness.stack import kernels
from harness.stack.refusals import require
from harness.stack.rotary import MultiAxisRope, Positions, Rotation

# What transformers assumes for a value that a published config leaves out.
_LLAMA: Config = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "attention_bias": False,
}
_DEFAULTS: dict[str, Config] = {
    "mistral": {
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": {"vocab_size": 151936, "intermediate_size": 22016, "max_position_embeddings": 32768},
    "phi3": {
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    },
}
# transformers' model type, and the mlx-lm module that implements it.
_ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "phi3": "phi3"}


@functools.cache
def mlx_lm_module(name: str) -> ModuleType:
    """A private copy of `mlx_lm.models.NAME` that uses our kernels.

    The `mlx_lm` package imports transformers, and with it torch where that is installed, which
    takes longer than loading a model. Its `models` folder needs neither.
    """
    package = "harness_mlx_lm_models"
    if package not in sys.modules:
        found = importlib.util.find_spec("mlx_lm")
        if found is None or found.origin is None:
            raise ModuleNotFoundError("No module named 'mlx_lm'")
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(Path(found.origin).with_name("models"))]
        sys.modules[package] = importlib.util.module_from_spec(spec)
    module = importlib.import_module(f"{package}.{name}")
    if kernels.ON_LINUX_CPU:
        vars(module).update(scaled_dot_product_attention=_attention, swiglu=_swiglu)
    return module


def _attention(
    queries: mx.array,
    keys: mx.array,
    values: mx.array,
    cache: object,
    scale: float,
    mask: mx.array | str | None,
) -> mx.array:
    return kernels.attention(queries, keys, values, scale, mask)


def _swiglu(gate: mx.array, x: mx.array) -> mx.array:
    return kernels.silu(gate) * x


class KVCache:
    """Keys and values of every layer, for one or more sequences of one length."""

    def __init__(self, layers: int) -> None:
        self.layers = [mlx_lm_module("cache").KVCache() for _ in range(layers)]

    def __len__(self) -> int:
        return int(self.layers[0].offset)

    @property
    def nbytes(self) -> int:
        return sum(layer.nbytes for layer in self.layers)

    def copy(self, length: int | None = None, rows: Sequence[int] = (0,)) -> "KVCache":
        """A cache of its own with the first `length` positions of some sequences."""
        copy = KVCache(len(self.layers))
        picked = mx.array(rows)
        for source, target in zip(self.layers, copy.layers, strict=True):
            keys, values = (part[:, :, :length][picked] for part in source.keys_and_values())
            target.state = (keys, values, keys.shape[2])
        copy.evaluate()
        return copy

    def evaluate(self) -> None:
        mx.eval([(layer.keys, layer.values) for layer in self.layers])


@dataclass(frozen=True)
class _Placed:
    """A layer's cache as mlx-lm's attention sees it, which hands `offset` to its `rope`."""

    update_and_fetch: Any
    offset: int | Rotation


def _rotate(x: mx.array, offset: Rotation) -> mx.array:
    return offset(x)


def text_settings(config: Config) -> dict[str, Any]:
    """A transformers text config of any age, completed and in the form that mlx-lm reads."""
    given = {key: value for key, value in config.items() if value is not None}
    settings = {"model_type": "llama", **_LLAMA, **_DEFAULTS.get(given.get("model_type", ""), {})}
    settings |= given
    heads = settings["num_attention_heads"]
    settings.setdefault("num_key_value_heads", heads)
    settings.setdefault("head_dim", settings["hidden_size"] // heads)
    rope = dict(given.get("rope_parameters") or given.get("rope_scaling") or {})
    for name in ("rope_theta", "partial_rotary_factor"):
        if name in rope:
            settings[name] = rope.pop(name)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    settings["rope_scaling"] = {**rope, "type": kind, "rope_type": kind}
    if settings["model_type"] in ("mistral", "phi3"):
        settings["sliding_window"] = config.get("sliding_window", settings.get("sliding_window"))
    else:
        settings["sliding_window"] = None
    return settings


class TextModel(nn.Module):
    """Its weights are `model.embed_tokens`, `model.layers`, `model.norm` and, untied, `lm_head`.

    `architecture` names the mlx-lm module, for a model type that is not a plain text model's.
    """

    def __init__(
        self, config: Config, *, architecture: str | None = None, rope: MultiAxisRope | None = None
    ) -> None:
        super().__init__()
        settings = text_settings(config)
        kind = settings["model_type"]
        if architecture is None:
            require(settings, "model_type", _ARCHITECTURES)
        require(settings, "hidden_act", ["silu"])
        require(settings, "use_sliding_window", [False])
        if rope is None and kind != "phi3":
            require(settings, "partial_rotary_factor", [1])
        # Dynamic and long RoPE change with the length so far, so chunks would not equal one pass.
        scalings = ["default", "mrope"] if rope else ["default", "linear", "llama3"]
        require(settings["rope_scaling"], "rope_type", scalings[:1] if kind == "phi3" else scalings)
        if settings["rope_scaling"]["rope_type"] in ("default", "mrope"):
            settings["rope_scaling"] = None
            plain = architecture is None and settings.get("partial_rotary_factor", 1) == 1
            if rope is None and plain and kernels.ON_LINUX_CPU:
                # There MLX's own RoPE works out the same angles twice in every layer.
                rope = MultiAxisRope(settings["rope_theta"], [0] * (settings["head_dim"] // 2))

        module = mlx_lm_module(architecture or _ARCHITECTURES[kind])
        self.model = module.Model(module.ModelArgs.from_dict(settings)).model
        self.vocabulary: int = settings["vocab_size"]
        self.width: int = settings["hidden_size"]
        self.context: int = settings["max_position_embeddings"]
        self.window: int | None = settings["sliding_window"]
        self.lm_head = nn.Linear(self.width, self.vocabulary, bias=False)
        self.rope = rope
        if rope is not None:
            for layer in self.model.layers:
                layer.self_attn.rope = _rotate

    def embed(self, ids: Sequence[int]) -> mx.array:
        return self.model.embed_tokens(mx.array(ids))

    def new_cache(self) -> KVCache:
        return KVCache(len(self.model.layers))

    def __call__(
        self, x: mx.array, positions: Positions, cache: KVCache, deepstack: Sequence[mx.array] = ()
    ) -> mx.array:
        """[batch, length, width] in and out. `deepstack[i]` is added to the output of layer i."""
        offset = self.rope.at(positions) if self.rope else int(positions[0, 0])
        mask = self._mask(x.shape[1], len(cache))
        for index, (layer, stored) in enumerate(zip(self.model.layers, cache.layers, strict=True)):
            x = layer(x, mask, _Placed(stored.update_and_fetch, offset))
            if index < len(deepstack):
                x = x + deepstack[index]
        return x

    def logits(self, hidden: mx.array) -> mx.array:
        head = self.model.embed_tokens.as_linear if self.lm_head is None else self.lm_head
        return head(self.model.norm(hidden)).astype(mx.float32)

    def _mask(self, length: int, seen: int) -> mx.array | str | None:
        if self.window and seen + length > self.window:
            return mlx_lm_module("base").create_causal_mask(length, seen, self.window)
        return "causal" if length > 1 else None
