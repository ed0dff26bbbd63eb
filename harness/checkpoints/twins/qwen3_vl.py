"""The twin of Qwen3-VL."""

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level

PATCH, MERGE, FRAMES = 16, 2, 2
DEEPSTACK = (0, 1)
DEPTH = 3
EOS, PAD = "<|im_end|>", "<|endoftext|>"
MARKERS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] + '\\n' }}"
    + parts.content_template("<|vision_start|><|image_pad|><|vision_end|>")
    + "{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def qwen3_vl(seed: int) -> parts.Twin:
    vocabulary = byte_level([PAD, "<|im_start|>", EOS, *MARKERS.values()])
    ids = {"bos_token_id": vocabulary[PAD], "eos_token_id": vocabulary[EOS]}
    weights = parts.Weights(seed)
    _vision_tower(weights, "model.visual")
    parts.text_model(weights, vocabulary, body="model.language_model", head="lm_head")
    for index in range(parts.LAYERS):
        for norm in ("q_norm", "k_norm"):
            name = f"model.language_model.layers.{index}.self_attn.{norm}"
            weights.norm(name, parts.HEAD_WIDTH, gain=parts.SHARPNESS)

    token_pixels = (PATCH * MERGE) ** 2
    pixels = {
        **parts.pixel_settings(),
        "processor_class": "Qwen3VLProcessor",
        "size": {"shortest_edge": 4 * token_pixels, "longest_edge": 36 * token_pixels},
        "patch_size": PATCH,
        "temporal_patch_size": FRAMES,
        "merge_size": MERGE,
    }
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [6, 5, 5]}
    files = {
        "config.json": {
            "architectures": ["Qwen3VLForConditionalGeneration"],
            "model_type": "qwen3_vl",
            "dtype": "float32",
            "tie_word_embeddings": False,
            **{name: vocabulary[token] for name, token in MARKERS.items()},
            "text_config": parts.text_config("qwen3_vl_text", vocabulary, rope_scaling=rope, **ids),
            "vision_config": {
                "model_type": "qwen3_vl",
                "depth": DEPTH,
                "deepstack_visual_indexes": DEEPSTACK,
                "hidden_act": "gelu_pytorch_tanh",
                "hidden_size": parts.VISION_WIDTH,
                "intermediate_size": parts.VISION_MLP_WIDTH,
                "num_heads": parts.VISION_HEADS,
                "num_position_embeddings": 64,
                "in_channels": 3,
                "out_hidden_size": parts.WIDTH,
                "patch_size": PATCH,
                "spatial_merge_size": MERGE,
                "temporal_patch_size": FRAMES,
            },
        },
        "generation_config.json": {**ids, "pad_token_id": vocabulary[PAD]},
        "preprocessor_config.json": {**pixels, "image_processor_type": "Qwen2VLImageProcessorFast"},
        "video_preprocessor_config.json": {
            **pixels,
            "video_processor_type": "Qwen3VLVideoProcessor",
        },
        **vocabulary.files(TEMPLATE, eos_token=EOS, pad_token=PAD),
    }
    return parts.Twin(weights.tensors, files)


def _vision_tower(weights: parts.Weights, name: str) -> None:
    width, mlp_width = parts.VISION_WIDTH, parts.VISION_MLP_WIDTH
    weights.patches(f"{name}.patch_embed.proj", width, 3, FRAMES, PATCH, PATCH)
    weights.normal(f"{name}.pos_embed.weight", 64, width, spread=parts.POSITION_SPREAD)
    for index in range(DEPTH):
        block = f"{name}.blocks.{index}"
        weights.norm(f"{block}.norm1", width, bias=True)
        weights.norm(f"{block}.norm2", width, bias=True)
        weights.linear(f"{block}.attn.qkv", 3 * width, width, bias=True)
        weights.linear(f"{block}.attn.proj", width, width, gain=parts.VISION_GAIN, bias=True)
        weights.linear(f"{block}.mlp.linear_fc1", mlp_width, width, bias=True)
        weights.linear(
            f"{block}.mlp.linear_fc2", width, mlp_width, gain=parts.VISION_GAIN, bias=True
        )
    merged = width * MERGE**2
    deepstack = {f"deepstack_merger_list.{level}": merged for level in range(len(DEEPSTACK))}
    for merger, norm_width in {"merger": width, **deepstack}.items():
        weights.norm(f"{name}.{merger}.norm", norm_width, bias=True)
        weights.linear(f"{name}.{merger}.linear_fc1", merged, merged, bias=True)
        parts.projector(weights, f"{name}.{merger}.linear_fc2", merged)
