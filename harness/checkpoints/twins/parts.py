"""Random weights, scaled so that a twin's answer depends on everything in its prompt.

The usual initialisation gives even attention and level logits, and such a model says one token
for ever whatever it is shown. Here attention is sharp, patch filters respond to ink rather than
to paper, and a few reserved channels of the residual stream keep the answer printable.
"""

import json
import math
import zlib
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from harness.checkpoints.twins.vocabulary import MARKS, SPLIT_CHARACTERS, Vocabulary

Array = NDArray[np.float32]

# Widths are multiples of 64, the group size of MLX's quantisation.
WIDTH, MLP_WIDTH, HEADS, KV_HEADS, HEAD_WIDTH, LAYERS = 128, 192, 4, 2, 32, 3
VISION_WIDTH, VISION_MLP_WIDTH, VISION_HEADS = 64, 128, 2
CONTEXT = 16384
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

# Sharper attention notices more of a long prompt, and magnifies rounding more. These gains keep
# float32 engines within 1e-4 of one another's logits.
SHARPNESS = 1.65  # of queries and of keys: attention scores spread by its square
ATTENTION_GAIN, MLP_GAIN = 1.5, 2.0
EMBEDDING_SPREAD, LOGIT_SPREAD = 0.7, 1.2
IMAGE_PREFERENCE = 0.7
# In a vision tower: low, so that what a patch holds outweighs where it is and what surrounds it.
POSITION_SPREAD, VISION_GAIN = 0.4, 0.3

# No layer writes to the first channels. Four of them are the same for every token and act as the
# output bias that these architectures lack; each later four mark a place in a split character.
FLAG_WIDTH = 4
RESERVED = 4 * FLAG_WIDTH


@dataclass(frozen=True)
class Twin:
    tensors: dict[str, Array]
    files: dict[str, Any]  # by name: text, or a value to write as JSON

    def save(self, folder: Path) -> None:
        # Values that bfloat16 and float16 hold exactly, so converting a twin loses nothing.
        rounded = {name: _to_bfloat16(values) for name, values in self.tensors.items()}
        save_file(rounded, folder / "model.safetensors", metadata={"format": "pt"})
        for name, content in self.files.items():
            text = content if isinstance(content, str) else json.dumps(content, indent=2)
            (folder / name).write_text(text, encoding="utf-8")


class Weights:
    """Tensors by name. Each depends only on the seed and its own name."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.tensors: dict[str, Array] = {}

    def normal(self, name: str, *shape: int, spread: float = 1.0, mean: float = 0.0) -> Array:
        # RandomState's stream is frozen; Generator's may change between NumPy releases.
        random = np.random.RandomState([self.seed % 2**32, zlib.crc32(name.encode())])
        self.tensors[name] = random.normal(mean, spread, shape).astype(np.float32)
        return self.tensors[name]

    def linear(self, name: str, *shape: int, gain: float = 1.0, bias: bool = False) -> Array:
        """A linear layer or a convolution: outputs first, then the shape of one filter."""
        if bias:
            self.normal(f"{name}.bias", shape[0], spread=0.05)
        return self.normal(f"{name}.weight", *shape, spread=gain / math.sqrt(math.prod(shape[1:])))

    def norm(self, name: str, width: int, *, gain: float = 1.0, bias: bool = False) -> Array:
        if bias:
            self.normal(f"{name}.bias", width, spread=0.05)
        return self.normal(f"{name}.weight", width, spread=0.1 * gain, mean=gain)

    def patches(self, name: str, *shape: int, bias: bool = True) -> None:
        """Filters that see a flat colour only faintly, or white paper would drown the ink."""
        filters = self.linear(name, *shape, gain=1.5, bias=bias)
        # Not to nothing: a norm would then magnify the rounding of a flat patch's sum.
        filters -= 0.7 * filters.mean(axis=tuple(range(2, filters.ndim)), keepdims=True)

    def fuse(self, name: str, whole: str, *pieces: str) -> None:
        """Stack the outputs of several layers into one. `name` has `{}` where they differ."""
        stacked = np.concatenate([self.tensors.pop(name.format(piece)) for piece in pieces])
        self.tensors[name.format(whole)] = stacked


def text_config(model_type: str, vocabulary: Vocabulary, **settings: Any) -> dict[str, Any]:
    return {
        "model_type": model_type,
        "vocab_size": len(vocabulary),
        "hidden_size": WIDTH,
        "intermediate_size": MLP_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_WIDTH,
        "hidden_act": "silu",
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100000.0,
        "tie_word_embeddings": False,
        **settings,
    }


def text_model(
    weights: Weights,
    vocabulary: Vocabulary,
    *,
    body: str,
    head: str,
    qkv_bias: bool = False,
) -> None:
    """A Llama decoder under the name `body`, and its output layer under `head`."""
    for index in range(LAYERS):
        layer = f"{body}.layers.{index}"
        attention, kv_width = f"{layer}.self_attn", KV_HEADS * HEAD_WIDTH
        weights.norm(f"{layer}.input_layernorm", WIDTH)
        queries = weights.linear(f"{attention}.q_proj", WIDTH, WIDTH, gain=SHARPNESS, bias=qkv_bias)
        keys = weights.linear(f"{attention}.k_proj", kv_width, WIDTH, gain=SHARPNESS, bias=qkv_bias)
        values = weights.linear(f"{attention}.v_proj", kv_width, WIDTH, bias=qkv_bias)
        queries[:, :RESERVED] = keys[:, :RESERVED] = values[:, :RESERVED] = 0
        # The first heads prefer images, which lack the constant channels. The last row of a head
        # is the one that positions rotate least.
        queries[HEAD_WIDTH - 1 : WIDTH // KV_HEADS : HEAD_WIDTH, :FLAG_WIDTH] = IMAGE_PREFERENCE
        keys[HEAD_WIDTH - 1, :FLAG_WIDTH] = -IMAGE_PREFERENCE
        weights.linear(f"{attention}.o_proj", WIDTH, WIDTH, gain=ATTENTION_GAIN)[:RESERVED] = 0
        weights.norm(f"{layer}.post_attention_layernorm", WIDTH)
        weights.linear(f"{layer}.mlp.gate_proj", MLP_WIDTH, WIDTH)
        weights.linear(f"{layer}.mlp.up_proj", MLP_WIDTH, WIDTH)
        weights.linear(f"{layer}.mlp.down_proj", WIDTH, MLP_WIDTH, gain=MLP_GAIN)[:RESERVED] = 0
    weights.norm(f"{body}.norm", WIDTH)[:RESERVED] = 1
    embeddings = weights.normal(
        f"{body}.embed_tokens.weight", len(vocabulary), WIDTH, spread=EMBEDDING_SPREAD
    )
    _steer(embeddings, weights.linear(head, len(vocabulary), WIDTH, gain=LOGIT_SPREAD), vocabulary)


def _steer(embeddings: Array, head: Array, vocabulary: Vocabulary) -> None:
    """Silence every token but the words, the marks and the split characters' bytes in order."""

    def ids(choices: bytes) -> list[int]:
        return [vocabulary.byte_ids[byte] for byte in choices]

    first_bytes = b"".join(character[0] for character in SPLIT_CHARACTERS)
    spoken = [*vocabulary.word_ids, *ids(MARKS + first_bytes)]
    embeddings[:, :RESERVED] = head[:, :RESERVED] = 0
    head[spoken] -= 0.14 * embeddings[spoken]  # a token discourages itself, or it might never end
    embeddings[:, :FLAG_WIDTH] = 1
    head[:, :FLAG_WIDTH] = -5.5
    head[spoken, :FLAG_WIDTH] = 0
    channel = FLAG_WIDTH
    for character in SPLIT_CHARACTERS:
        for before, after in pairwise(character):
            embeddings[ids(before), channel : channel + FLAG_WIDTH] = 2
            head[ids(after), channel : channel + FLAG_WIDTH] = 6.5
            channel += FLAG_WIDTH


def projector(weights: Weights, name: str, inputs: int, *, bias: bool = True) -> None:
    """The last layer between the image and the text model."""
    weights.linear(name, WIDTH, inputs, bias=bias)[:RESERVED] = 0


def vision_config(model_type: str, *, image: int, patch: int, **settings: Any) -> dict[str, Any]:
    return {
        "model_type": model_type,
        "image_size": image,
        "patch_size": patch,
        "num_channels": 3,
        "hidden_size": VISION_WIDTH,
        "intermediate_size": VISION_MLP_WIDTH,
        "num_hidden_layers": 2,
        "num_attention_heads": VISION_HEADS,
        "hidden_act": "gelu_pytorch_tanh",
        "layer_norm_eps": 1e-6,
        **settings,
    }


def vision_tower(weights: Weights, name: str, config: dict[str, Any]) -> None:
    """A ViT under the names that transformers gives CLIP and SigLIP."""
    width, patch = config["hidden_size"], config["patch_size"]
    is_clip = config["model_type"] == "clip_vision_model"
    positions = (config["image_size"] // patch) ** 2 + is_clip
    weights.patches(f"{name}.embeddings.patch_embedding", width, 3, patch, patch, bias=not is_clip)
    weights.normal(
        f"{name}.embeddings.position_embedding.weight", positions, width, spread=POSITION_SPREAD
    )
    if is_clip:
        weights.normal(f"{name}.embeddings.class_embedding", width)
        weights.norm(f"{name}.pre_layrnorm", width, bias=True)
    for index in range(config["num_hidden_layers"]):
        layer = f"{name}.encoder.layers.{index}"
        for projection in ("q_proj", "k_proj", "v_proj"):
            weights.linear(f"{layer}.self_attn.{projection}", width, width, bias=True)
        weights.linear(f"{layer}.self_attn.out_proj", width, width, gain=VISION_GAIN, bias=True)
        weights.linear(f"{layer}.mlp.fc1", VISION_MLP_WIDTH, width, bias=True)
        weights.linear(f"{layer}.mlp.fc2", width, VISION_MLP_WIDTH, gain=VISION_GAIN, bias=True)
        weights.norm(f"{layer}.layer_norm1", width, bias=True)
        weights.norm(f"{layer}.layer_norm2", width, bias=True)
    weights.norm(f"{name}.post_layernorm", width, bias=True)


def pixel_settings(
    mean: tuple[float, ...] = (0.5, 0.5, 0.5), std: tuple[float, ...] = (0.5, 0.5, 0.5)
) -> dict[str, Any]:
    return {
        "do_convert_rgb": True,
        "do_resize": True,
        "resample": 3,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": mean,
        "image_std": std,
    }


def content_template(image: str, *, images_first: bool = False) -> str:
    """Jinja for one message's parts, with `image` standing for each image."""
    order = " | sort(attribute='type')" if images_first else ""
    return (
        "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
        "{% for part in message['content']" + order + " %}"
        "{% if part['type'] == 'text' %}{{ part['text'] }}"
        "{% elif part['type'] in ('image', 'image_url') %}{{ '" + image + "' }}{% endif %}"
        "{% endfor %}{% endif %}"
    )


def _to_bfloat16(values: Array) -> Array:
    kept = (np.ascontiguousarray(values).view(np.uint32) + 0x8000) & 0xFFFF0000
    return kept.view(np.float32).astype(np.float16).astype(np.float32)
