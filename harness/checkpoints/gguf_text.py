"""The text model of a checkpoint, as a GGUF file."""

import re
from pathlib import Path

import gguf

from harness.checkpoints.gguf_source import (
    FILE_TYPES,
    Tensor,
    not_exported,
    read_tensors,
    write,
)
from harness.checkpoints.gguf_vocabulary import add_vocabulary
from harness.core.checkpoint import Checkpoint

# Mistral is Llama to llama.cpp, and so is Phi-3 once its fused layers are cut apart.
_TEXT_MODELS = ("llama", "mistral", "phi3")
_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "qkv_proj": "attn_qkv",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "gate_up_proj": "ffn_gate_up",
    "down_proj": "ffn_down",
}


def export_text(checkpoint: Checkpoint, precision: str, path: Path) -> None:
    config = checkpoint.config.get("text_config", {})
    kind = config.get("model_type", "llama")
    if kind not in _TEXT_MODELS:
        raise not_exported(f"the text model {kind!r}")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) != "default":
        raise not_exported(f"the rope scaling {scaling!r}")
    tensors = _renamed(read_tensors(checkpoint))
    if "token_embd.weight" not in tensors:
        raise not_exported("a checkpoint without embed_tokens in its safetensors files")

    # Published configurations leave out whatever equals transformers' default.
    vocabulary, width = tensors["token_embd.weight"].shape
    heads = config.get("num_attention_heads", 32)
    kv_heads = config.get("num_key_value_heads") or (8 if kind == "mistral" else heads)
    head_width = config.get("head_dim") or width // heads
    layers = sum(name.endswith("attn_norm.weight") for name in tensors)
    mlp_width = tensors["blk.0.ffn_down.weight"].shape[1]
    for layer in range(layers):
        widths = {"q": heads * head_width, "k": kv_heads * head_width, "v": kv_heads * head_width}
        _cut(tensors, f"blk.{layer}.attn_{{}}.weight", "qkv", widths)
        _cut(
            tensors, f"blk.{layer}.ffn_{{}}.weight", "gate_up", {"gate": mlp_width, "up": mlp_width}
        )
    for name in [name for name in tensors if re.search(r"attn_[qk]\.", name)]:
        tensors[name] = _interleaved(tensors[name], head_width)

    writer = gguf.GGUFWriter(None, "llama")
    writer.add_file_type(FILE_TYPES[precision])
    writer.add_context_length(config.get("max_position_embeddings", 2048))
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(mlp_width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(float(rope.get("rope_theta") or config.get("rope_theta", 10000)))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-5 if kind == "phi3" else 1e-6))
    writer.add_vocab_size(vocabulary)
    add_vocabulary(writer, checkpoint, vocabulary)
    typed = {name: (t, precision if len(t.shape) == 2 else "f32") for name, t in tensors.items()}
    write(writer, path, typed)


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        *_, module, parameter = f".{name}".split(".")
        if re.search(r"vision|connector|projector", name) or module not in _NAMES:
            continue
        layer = re.search(r"layers\.(\d+)\.", name)
        renamed[f"{f'blk.{layer[1]}.' if layer else ''}{_NAMES[module]}.{parameter}"] = tensor
    return renamed


def _cut(tensors: dict[str, Tensor], pattern: str, fused: str, widths: dict[str, int]) -> None:
    whole, start = tensors.pop(pattern.format(fused), None), 0
    for piece, rows in widths.items():
        if whole:
            tensors[pattern.format(piece)] = _rows(whole, start, rows)
        start += rows


def _rows(tensor: Tensor, start: int, count: int) -> Tensor:
    return tensor.then(lambda values: values[start : start + count], count, tensor.shape[1])


def _interleaved(tensor: Tensor, head_width: int) -> Tensor:
    """transformers rotates a head's two halves against each other; llama.cpp, adjacent pairs."""
    halves = (-1, 2, head_width // 2, *tensor.shape[1:])
    return tensor.then(lambda values: values.reshape(halves).swapaxes(1, 2).reshape(tensor.shape))
