"""moondream2's twin as llama.cpp holds that model: a `phi2` text model and a LLaVA-like mmproj."""

import re
from pathlib import Path

import gguf
import numpy as np

from harness.checkpoints.gguf_source import FILE_TYPES, Tensor, read_tensors, write
from harness.checkpoints.gguf_vision import write_mmproj
from harness.checkpoints.gguf_vocabulary import add_vocabulary
from harness.core.checkpoint import Checkpoint

_TEXT = {
    **{"wte": "token_embd.weight", "post_ln": "output_norm", "lm_head": "output"},
    **{"blocks": "blk", r"\bln\b": "attn_norm", "attn.qkv": "attn_qkv", "attn.proj": "attn_output"},
    **{"mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"},
}
_VISION = {
    **{"proj_mlp.fc1": "mm.0", "proj_mlp.fc2": "mm.2", "patch_emb": "v.patch_embd"},
    **{"pos_emb": "v.position_embd.weight", "post_ln": "v.post_ln", "blocks": "v.blk"},
    **{"attn.proj": "attn_out", "mlp.fc1": "ffn_down", "mlp.fc2": "ffn_up"},
}


def export_text(checkpoint: Checkpoint, precision: str, path: Path) -> None:
    config, tensors = checkpoint.config["text_config"], _part(checkpoint, "text", _TEXT)
    writer = gguf.GGUFWriter(None, "phi2")
    writer.add_file_type(FILE_TYPES[precision])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(int(config["head_dim"] * config["partial_rotary_factor"]))
    add_vocabulary(writer, checkpoint, config["vocab_size"])
    typed = {name: (t, precision if len(t.shape) == 2 else "f32") for name, t in tensors.items()}
    write(writer, path, typed)


def export_vision(checkpoint: Checkpoint, precision: str, path: Path) -> None:
    tensors, patch = (
        _part(checkpoint, "vision", _VISION),
        checkpoint.config["vision_config"]["patch_size"],
    )

    def put(name: str, values: np.ndarray) -> None:
        tensors[name] = Tensor(values.shape, lambda: values)

    filters, joining = (tensors[name].read() for name in ("v.patch_embd.weight", "mm.0.weight"))
    put("v.patch_embd.weight", filters.reshape(-1, 3, patch, patch))
    put("v.position_embd.weight", tensors["v.position_embd.weight"].read()[0])
    # It joins the features of the whole image to those of its crops, and llama.cpp has one crop.
    put("mm.0.weight", np.add(*np.split(joining, 2, axis=1)))
    for name in [name for name in tensors if "attn.qkv" in name]:
        for one, values in zip("qkv", np.split(tensors.pop(name).read(), 3), strict=True):
            put(name.replace("attn.qkv", f"attn_{one}"), values)
    # llama.cpp skips the last block of a file with this projector.
    last = checkpoint.config["vision_config"]["num_hidden_layers"]
    for name in [name for name in tensors if name.startswith("v.blk.0.")]:
        tensors[name.replace(".0.", f".{last}.")] = tensors[name]
    write_mmproj(checkpoint, tensors, precision, path)


def _part(checkpoint: Checkpoint, part: str, names: dict[str, str]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in read_tensors(checkpoint).items():
        if (own := name.removeprefix(f"model.{part}.")) != name:
            for pattern, ours in names.items():
                own = re.sub(pattern, ours, own)
            renamed[own] = tensor
    return renamed
