"""The twin of GLM-OCR."""

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level

PATCH, MERGE, FRAMES, DEPTH = 14, 2, 2, 2
EOS = "<|endoftext|>"
ROLES = ("<|system|>", "<|user|>", "<|assistant|>")
MARKERS = {
    "image_start_token_id": "<|begin_of_image|>",
    "image_end_token_id": "<|end_of_image|>",
    "video_start_token_id": "<|begin_of_video|>",
    "video_end_token_id": "<|end_of_video|>",
    "image_token_id": "<|image|>",
    "video_token_id": "<|video|>",
}
TEMPLATE = (
    "[gMASK]<sop>{% for message in messages %}{{ '<|' + message['role'] + '|>\\n' }}"
    + parts.content_template("<|begin_of_image|><|image|><|end_of_image|>")
    + "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"
)


def glm_ocr(seed: int) -> parts.Twin:
    vocabulary = byte_level([EOS, "[gMASK]", "<sop>", *ROLES, *MARKERS.values()])
    ids = {
        "eos_token_id": [vocabulary[EOS], vocabulary["<|user|>"]],
        "pad_token_id": vocabulary[EOS],
    }
    weights = parts.Weights(seed)
    _vision_tower(weights, "model.visual")
    parts.text_model(weights, vocabulary, body="model.language_model", head="lm_head")
    for index in range(parts.LAYERS):
        layer = f"model.language_model.layers.{index}"
        weights.fuse(f"{layer}.mlp.{{}}_proj.weight", "gate_up", "gate", "up")
        weights.norm(f"{layer}.post_self_attn_layernorm", parts.WIDTH)
        weights.norm(f"{layer}.post_mlp_layernorm", parts.WIDTH, gain=0.5)

    text = parts.text_config("glm_ocr_text", vocabulary, **ids)
    text["rope_parameters"] = {
        "rope_type": "default",
        "rope_theta": text.pop("rope_theta"),
        "mrope_section": [4, 6, 6],
        "partial_rotary_factor": 1.0,
    }
    token_pixels = FRAMES * (PATCH * MERGE) ** 2
    pixels = {
        **parts.pixel_settings(parts.CLIP_MEAN, parts.CLIP_STD),
        "processor_class": "Glm46VProcessor",
        "size": {"shortest_edge": 4 * token_pixels, "longest_edge": 36 * token_pixels},
        "patch_size": PATCH,
        "temporal_patch_size": FRAMES,
        "merge_size": MERGE,
    }
    files = {
        "config.json": {
            "architectures": ["GlmOcrForConditionalGeneration"],
            "model_type": "glm_ocr",
            "dtype": "float32",
            "tie_word_embeddings": False,
            **{name: vocabulary[token] for name, token in MARKERS.items()},
            "text_config": text,
            "vision_config": {
                "model_type": "glm_ocr_vision",
                "depth": DEPTH,
                "attention_bias": True,
                "hidden_act": "silu",
                "hidden_size": parts.VISION_WIDTH,
                "intermediate_size": parts.VISION_MLP_WIDTH,
                "num_heads": parts.VISION_HEADS,
                "out_hidden_size": parts.WIDTH,
                "patch_size": PATCH,
                "rms_norm_eps": 1e-5,
                "spatial_merge_size": MERGE,
                "temporal_patch_size": FRAMES,
            },
        },
        "generation_config.json": ids,
        "preprocessor_config.json": {**pixels, "image_processor_type": "Glm46VImageProcessor"},
        **vocabulary.files(TEMPLATE, eos_token=EOS, pad_token=EOS),
    }
    return parts.Twin(weights.tensors, files)


def _vision_tower(weights: parts.Weights, name: str) -> None:
    width, mlp_width, out = parts.VISION_WIDTH, parts.VISION_MLP_WIDTH, parts.WIDTH
    weights.patches(f"{name}.patch_embed.proj", width, 3, FRAMES, PATCH, PATCH)
    for index in range(DEPTH):
        block = f"{name}.blocks.{index}"
        weights.norm(f"{block}.norm1", width)
        weights.norm(f"{block}.norm2", width)
        weights.norm(f"{block}.attn.q_norm", width // parts.VISION_HEADS)
        weights.norm(f"{block}.attn.k_norm", width // parts.VISION_HEADS)
        weights.linear(f"{block}.attn.qkv", 3 * width, width, bias=True)
        weights.linear(f"{block}.attn.proj", width, width, gain=parts.VISION_GAIN, bias=True)
        weights.linear(f"{block}.mlp.gate_proj", mlp_width, width, bias=True)
        weights.linear(f"{block}.mlp.up_proj", mlp_width, width, bias=True)
        weights.linear(
            f"{block}.mlp.down_proj", width, mlp_width, gain=parts.VISION_GAIN, bias=True
        )
    weights.norm(f"{name}.post_layernorm", width)
    weights.linear(f"{name}.downsample", out, width, MERGE, MERGE, bias=True)
    weights.linear(f"{name}.merger.proj", out, out)
    weights.norm(f"{name}.merger.post_projection_norm", out, bias=True)
    weights.linear(f"{name}.merger.gate_proj", 3 * out, out, gain=1.5)
    weights.linear(f"{name}.merger.up_proj", 3 * out, out, gain=1.5)
    parts.projector(weights, f"{name}.merger.down_proj", 3 * out, bias=False)
