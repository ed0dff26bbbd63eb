"""Twins of DeepSeek-VL as transformers converted it: the 1.3B kind, and the hybrid 7B."""

from typing import Any

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level

IMAGE, PATCH = 384, 96  # some engines resize to 384 whatever the config says
MARKER = "<image_placeholder>"
BOS, EOS = "<|begin_of_sentence|>", "<|end_of_sentence|>"
# Windows that do not divide the 10x10 patches, and a grid that must be resized to 16x16.
SAM: dict[str, Any] = {
    "model_type": "sam_vision_model",
    "image_size": 480,
    "patch_size": 48,
    "hidden_size": parts.VISION_WIDTH,
    "mlp_dim": 4 * parts.VISION_WIDTH,
    "num_attention_heads": parts.VISION_HEADS,
    "num_hidden_layers": 3,
    "global_attn_indexes": [1],
    "window_size": 4,
    "output_channels": parts.VISION_WIDTH // 4,
}
# Unlike LLaVA's, this prompt has no newline after the image.
TEMPLATE = (
    "{% for message in messages %}"
    "{% if message['role'] != 'system' %}{{ message['role'] | capitalize }}: {% endif %}"
    + parts.content_template(MARKER)
    + "{{ eos_token if message['role'] == 'assistant' else '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


def deepseek_vl(seed: int) -> parts.Twin:
    weights = parts.Weights(seed)
    weights.linear("model.aligner.linear1", parts.WIDTH, parts.VISION_WIDTH, bias=True)
    parts.projector(weights, "model.aligner.linear2", parts.WIDTH)
    return _twin(weights, "DeepseekVL", {"model_type": "deepseek_vl"}, {})


def deepseek_vl_hybrid(seed: int) -> parts.Twin:
    weights = parts.Weights(seed)
    _sam(weights, "model.high_res_vision")
    for projection in ("vision_proj", "high_res_vision_proj"):
        name = f"model.aligner.{projection}"
        weights.linear(name, parts.WIDTH // 2, parts.VISION_WIDTH, bias=True)
    parts.projector(weights, "model.aligner.proj", parts.WIDTH)
    config = {"model_type": "deepseek_vl_hybrid", "high_res_vision_config": SAM}
    pixels = {
        "high_res_size": {"height": SAM["image_size"], "width": SAM["image_size"]},
        "high_res_image_mean": parts.CLIP_MEAN,
        "high_res_image_std": parts.CLIP_STD,
        "high_res_resample": 3,
        "resample": 2,
    }
    return _twin(weights, "DeepseekVLHybrid", config, pixels)


def _twin(
    weights: parts.Weights, stem: str, config: dict[str, Any], pixels: dict[str, Any]
) -> parts.Twin:
    vocabulary = byte_level([BOS, EOS, MARKER], bos=BOS)
    ids = {"bos_token_id": vocabulary[BOS], "eos_token_id": vocabulary[EOS]}
    vision = parts.vision_config(
        "siglip_vision_model", image=IMAGE, patch=PATCH, hidden_act="gelu", vision_use_head=False
    )
    parts.vision_tower(weights, "model.vision_model.vision_model", vision)
    parts.text_model(weights, vocabulary, body="model.language_model", head="lm_head")
    files = {
        "config.json": {
            "architectures": [f"{stem}ForConditionalGeneration"],
            "dtype": "float32",
            "image_token_id": vocabulary[MARKER],
            "tie_word_embeddings": False,
            "text_config": parts.text_config("llama", vocabulary, **ids),
            "vision_config": vision,
            **config,
        },
        "generation_config.json": {**ids, "pad_token_id": vocabulary[EOS]},
        "preprocessor_config.json": {
            **parts.pixel_settings(),
            "image_processor_type": f"{stem}ImageProcessor",
            "processor_class": f"{stem}Processor",
            "size": {"height": IMAGE, "width": IMAGE},
            "min_size": 14,
            **pixels,
        },
        "processor_config.json": {
            "processor_class": f"{stem}Processor",
            "num_image_tokens": (IMAGE // PATCH) ** 2,
        },
        **vocabulary.files(
            TEMPLATE,
            bos_token=BOS,
            eos_token=EOS,
            pad_token=EOS,
            extra_special_tokens={"image_token": MARKER},
        ),
    }
    return parts.Twin(weights.tensors, files)


def _sam(weights: parts.Weights, stem: str) -> None:
    encoder = f"{stem}_model.vision_encoder"
    width, channels, patch = SAM["hidden_size"], SAM["output_channels"], SAM["patch_size"]
    side = SAM["image_size"] // patch
    weights.patches(f"{encoder}.patch_embed.projection", width, 3, patch, patch)
    weights.normal(f"{encoder}.pos_embed", 1, side, side, width, spread=parts.POSITION_SPREAD)
    for index in range(SAM["num_hidden_layers"]):
        layer = f"{encoder}.layers.{index}"
        reach = side if index in SAM["global_attn_indexes"] else SAM["window_size"]
        for axis in "hw":
            shape = (2 * reach - 1, width // SAM["num_attention_heads"])
            weights.normal(f"{layer}.attn.rel_pos_{axis}", *shape, spread=0.2)
        weights.norm(f"{layer}.layer_norm1", width, bias=True)
        weights.norm(f"{layer}.layer_norm2", width, bias=True)
        weights.linear(f"{layer}.attn.qkv", 3 * width, width, bias=True)
        weights.linear(f"{layer}.attn.proj", width, width, gain=parts.VISION_GAIN, bias=True)
        weights.linear(f"{layer}.mlp.lin1", SAM["mlp_dim"], width, bias=True)
        weights.linear(
            f"{layer}.mlp.lin2", width, SAM["mlp_dim"], gain=parts.VISION_GAIN, bias=True
        )
    for neck in (f"{encoder}.neck", f"{stem}_neck"):
        weights.linear(f"{neck}.conv1", channels, width, 1, 1)
        weights.linear(f"{neck}.conv2", channels, channels, 3, 3)
        weights.norm(f"{neck}.layer_norm1", channels, bias=True)
        weights.norm(f"{neck}.layer_norm2", channels, bias=True)
    weights.linear(f"{stem}_proj.conv1", 2 * channels, channels, 3, 3)
    weights.linear(f"{stem}_proj.conv2", 4 * channels, 2 * channels, 3, 3)
    weights.normal(f"{stem}_alpha", 1, spread=0.1, mean=0.5)
