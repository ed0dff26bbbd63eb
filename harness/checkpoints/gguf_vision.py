"""The vision tower and projector of an Idefics3 or LLaVA-1.5 checkpoint, as an mmproj file."""

import re
from pathlib import Path

import gguf

from harness.checkpoints.gguf_source import FILE_TYPES, Tensor, not_exported, read_tensors, write
from harness.core.checkpoint import Checkpoint

LONGEST_EDGE = "clip.vision.preproc_image_size"
_NAMES = {
    "class_embedding": "v.class_embd",
    "patch_embedding": "v.patch_embd",
    "position_embedding": "v.position_embd",
    "pre_layrnorm": "v.pre_ln",
    "post_layernorm": "v.post_ln",
    "modality_projection.proj": "mm.model.fc",
    "linear_1": "mm.0",
    "linear_2": "mm.2",
}
_BLOCK_NAMES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "out_proj": "attn_out",
    "layer_norm1": "ln1",
    "layer_norm2": "ln2",
    # The wrong way round, as 2024's releases require. Later ones notice and swap them.
    "fc1": "ffn_down",
    "fc2": "ffn_up",
}


def export_vision(checkpoint: Checkpoint, precision: str, path: Path) -> None:
    tensors = _renamed(read_tensors(checkpoint))
    if "v.patch_embd.weight" not in tensors:
        raise not_exported("a checkpoint without a vision tower in its safetensors files")
    patches = tensors["v.patch_embd.weight"]
    width, patch = patches.shape[0], patches.shape[2]
    if patches.shape[1] != 3:  # MLX's layout has the channels last
        first = patches.then(lambda values: values.transpose(0, 3, 1, 2), width, 3, patch, patch)
        tensors["v.patch_embd.weight"] = first
    if checkpoint.config["model_type"] == "llava":
        _keep_feature_layers(tensors, checkpoint.config.get("vision_feature_layer", -2))
    write_mmproj(checkpoint, tensors, precision, path)


def write_mmproj(
    checkpoint: Checkpoint, tensors: dict[str, Tensor], precision: str, path: Path
) -> None:
    """`tensors` have llama.cpp's names and layout."""
    config, images = checkpoint.config, checkpoint.image_config
    vision, is_llava = config.get("vision_config", {}), "mm.2.weight" in tensors
    width, _, patch, _ = tensors["v.patch_embd.weight"].shape
    writer = gguf.GGUFWriter(None, "clip")
    if is_llava:
        writer.add_clip_projector_type("mlp")
    else:
        writer.add_clip_projector_type("idefics3")
        writer.add_vision_projector_scale_factor(config.get("scale_factor", 2))
        writer.add_uint32(LONGEST_EDGE, images["size"]["longest_edge"])
    writer.add_file_type(FILE_TYPES[precision])
    writer.add_description(f"The vision tower and projector of {config['model_type']}")
    writer.add_bool("clip.has_text_encoder", False)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.has_llava_projector", is_llava)
    activation = vision.get("hidden_act", "quick_gelu" if is_llava else "gelu")
    writer.add_vision_use_gelu(activation != "quick_gelu")
    writer.add_vision_image_size(vision.get("image_size", 224))
    writer.add_vision_patch_size(patch)
    writer.add_vision_embedding_length(width)
    writer.add_vision_feed_forward_length(tensors["v.blk.0.ffn_down.weight"].shape[0])
    writer.add_vision_block_count(_blocks(tensors))
    writer.add_vision_head_count(vision.get("num_attention_heads", 12 if is_llava else 16))
    epsilon = vision.get("layer_norm_eps", 1e-5 if is_llava else 1e-6)
    writer.add_vision_attention_layernorm_eps(epsilon)
    last = tensors["mm.2.weight" if is_llava else "mm.model.fc.weight"]
    writer.add_vision_projection_dim(last.shape[0])
    writer.add_vision_image_mean([float(value) for value in images["image_mean"]])
    writer.add_vision_image_std([float(value) for value in images["image_std"]])

    def stored_as(name: str, tensor: Tensor) -> str:
        if name == "v.patch_embd.weight" and is_llava:
            return "f16"  # the only type that 2024's convolution takes
        return precision if len(tensor.shape) == 2 and "embd" not in name else "f32"

    write(writer, path, {name: (t, stored_as(name, t)) for name, t in tensors.items()})


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if not re.search(r"vision|connector|projector", name):
            continue
        if block := re.search(r"layers\.(\d+)\.(?:\w+\.)?(\w+)\.(weight|bias)$", name):
            renamed[f"v.blk.{block[1]}.{_BLOCK_NAMES[block[2]]}.{block[3]}"] = tensor
        for theirs, ours in _NAMES.items():
            _, found, rest = name.partition(f".{theirs}")
            if found:
                renamed[ours + rest] = tensor
    return renamed


def _keep_feature_layers(tensors: dict[str, Tensor], feature_layer: object) -> None:
    """Drop what LLaVA does not use. llama.cpp skips the last block of the file, so one stays."""
    layers = _blocks(tensors)
    if "v.class_embd" not in tensors:
        raise not_exported("LLaVA with a vision tower other than CLIP")
    if not isinstance(feature_layer, int) or not 0 < feature_layer % (layers + 1) < layers:
        raise not_exported(f"vision_feature_layer = {feature_layer!r}")
    kept = feature_layer % (layers + 1) + 1
    for name in list(tensors):
        block = re.match(r"v\.blk\.(\d+)", name)
        if name.startswith("v.post_ln") or (block and int(block[1]) >= kept):
            del tensors[name]


def _blocks(tensors: dict[str, Tensor]) -> int:
    return sum(name.endswith("ln1.weight") for name in tensors)
