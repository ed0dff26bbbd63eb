"""The DeepSeek-VL twins under the names and settings that DeepSeek published."""

import re
from typing import Any

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.deepseek_vl import MARKER, SAM, deepseek_vl, deepseek_vl_hybrid

SIGLIP = "model.vision_model.vision_model"
HIGH = "vision_model.vision_tower_high.vision_tower"
# Applied in order, to transformers' names.
RENAMES = (
    (r"^model\.language_model", "language_model.model"),
    (r"^lm_head", "language_model.lm_head"),
    (r"^model\.aligner\.linear1", "aligner.layers.0"),
    (r"^model\.aligner\.linear2", "aligner.layers.2"),
    (r"^model\.aligner\.proj", "aligner.layers.1"),
    (r"^model\.aligner\.vision_proj", "aligner.low_up_proj"),
    (r"^model\.aligner\.high_res_vision_proj", "aligner.high_up_proj"),
    (r"^model\.high_res_vision_alpha", f"{HIGH}.hd_alpha_downsamples"),
    (r"^model\.high_res_vision_proj\.conv1", f"{HIGH}.downsamples.0"),
    (r"^model\.high_res_vision_proj\.conv2", f"{HIGH}.downsamples.1"),
    (r"^model\.high_res_vision_neck", f"{HIGH}.neck_hd"),
    (r"^model\.high_res_vision_model\.vision_encoder\.layers", f"{HIGH}.blocks"),
    (r"^model\.high_res_vision_model\.vision_encoder", HIGH),
    (r"(neck(_hd)?)\.conv1", r"\1.0"),
    (r"(neck(_hd)?)\.layer_norm1", r"\1.1"),
    (r"(neck(_hd)?)\.conv2", r"\1.2"),
    (r"(neck(_hd)?)\.layer_norm2", r"\1.3"),
    (r"patch_embed\.projection|embeddings\.patch_embedding", "patch_embed.proj"),
    (r"embeddings\.position_embedding\.weight", "pos_embed"),
    (r"encoder\.layers", "blocks"),
    (r"self_attn\.qkv_proj", "attn.qkv"),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"post_layernorm", "norm"),
)


def multi_modality(seed: int) -> parts.Twin:
    twin = deepseek_vl(seed)
    vision = {"cls": "CLIPVisionTower", "params": _siglip(twin)}
    pixels = {"image_size": _siglip(twin)["image_size"]}
    weights = _renamed(twin, seed, "vision_model.vision_tower")
    return parts.Twin(weights.tensors, _files(twin, vision, "mlp_gelu", pixels))


def multi_modality_hybrid(seed: int) -> parts.Twin:
    twin = deepseek_vl_hybrid(seed)
    width = {"output_dim": parts.VISION_WIDTH}
    high = {
        **{key: value for key, value in SAM.items() if key != "model_type"},
        "model_name": "sam_b_downsample",
        "pixel_mean": parts.CLIP_MEAN,
        "pixel_std": parts.CLIP_STD,
    }
    low = {**_siglip(twin), "pixel_mean": [0.5] * 3, "pixel_std": [0.5] * 3}
    towers = {"concat_type": "tuple", "high_res_cfg": high | width, "low_res_cfg": low | width}
    vision = {"cls": "HybridVisionTower", "params": towers}
    pixels = {
        **parts.pixel_settings(parts.CLIP_MEAN, parts.CLIP_STD),
        "image_size": SAM["image_size"],
        "do_normalize": False,  # each tower does its own
    }
    weights = _renamed(twin, seed, "vision_model.vision_tower_low.vision_tower")
    for unused in ("high_layer_norm", "low_layer_norm"):
        weights.norm(f"vision_model.{unused}", parts.VISION_WIDTH, bias=True)
    files = _files(twin, vision, "low_high_hybrid_split_mlp_gelu", pixels)
    return parts.Twin(weights.tensors, files)


def _siglip(twin: parts.Twin) -> dict[str, Any]:
    return {
        "model_name": "siglip_large_patch16_384",
        "image_size": twin.files["config.json"]["vision_config"]["image_size"],
        "select_feature": "same",
        "select_layer": -1,
    }


def _renamed(twin: parts.Twin, seed: int, tower: str) -> parts.Weights:
    weights, width = parts.Weights(seed), parts.VISION_WIDTH
    weights.tensors = dict(twin.tensors)
    for index in range(twin.files["config.json"]["vision_config"]["num_hidden_layers"]):
        for kind in ("weight", "bias"):
            name = f"{SIGLIP}.encoder.layers.{index}.self_attn.{{}}_proj.{kind}"
            weights.fuse(name, "qkv", "q", "k", "v")
    for pattern, replacement in ((re.escape(SIGLIP), tower), *RENAMES):
        weights.tensors = {re.sub(pattern, replacement, n): t for n, t in weights.tensors.items()}
    weights.tensors[f"{tower}.pos_embed"] = weights.tensors[f"{tower}.pos_embed"][None]
    # SigLIP's pooling head is in the published files, though DeepSeek-VL never calls it.
    pool = f"{tower}.attn_pool"
    weights.normal(f"{pool}.latent", 1, 1, width)
    weights.norm(f"{pool}.norm", width, bias=True)
    shapes = {"q": (1, 1), "kv": (2, 1), "proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
    for layer, (outputs, inputs) in shapes.items():
        weights.linear(f"{pool}.{layer}", outputs * width, inputs * width, bias=True)
    return weights


def _files(
    twin: parts.Twin, vision: dict[str, Any], projector: str, pixels: dict[str, Any]
) -> dict[str, Any]:
    config = twin.files["config.json"]
    tokens = {"num_image_tokens": twin.files["processor_config.json"]["num_image_tokens"]}
    # DeepSeek wrote "language_config"; MLX conversions have "text_config", and no tiny SAM.
    text_key = "language_config" if vision["cls"] == "HybridVisionTower" else "text_config"
    aligner = {"input_dim": parts.VISION_WIDTH, "n_embed": parts.WIDTH, "depth": 2}
    return twin.files | {
        # The published files leave the towers' sizes and the image token to their code.
        "config.json": {
            "architectures": ["MultiModalityCausalLM"],
            "model_type": "multi_modality",
            "torch_dtype": "float32",
            "image_token_index": config["image_token_id"],
            text_key: config["text_config"],
            "vision_config": {**config["vision_config"], "model_type": "vision", **vision},
            "aligner_config": {
                "cls": "MlpProjector",
                "model_type": "aligner",
                "params": {**aligner, "projector_type": projector},
            },
            **tokens,
        },
        "preprocessor_config.json": {
            **parts.pixel_settings(),
            "image_processor_type": "VLMImageProcessor",
            "processor_class": "VLChatProcessor",
            "min_size": 14,
            **pixels,
        },
        "processor_config.json": {
            "processor_class": "VLChatProcessor",
            "image_tag": MARKER,
            "sft_format": "deepseek",
            "add_special_token": False,
            **tokens,
        },
    }
