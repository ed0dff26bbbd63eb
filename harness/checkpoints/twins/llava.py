"""Twins of LLaVA-1.5, with each of its text models, and of LLaVA-NeXT."""

from typing import Any

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level, sentencepiece

# At this size the faults of 2024's llama-cpp-python show for every seed; at 336 they do not.
IMAGE, PATCH = 56, 14
GRIDS = ((1, 2), (2, 1), (2, 2), (3, 1), (1, 3))  # LLaVA-NeXT's, in tiles

# As in the published templates, a message's images come before its text.
TEMPLATE = (
    "{% for message in messages %}"
    "{% if message['role'] != 'system' %}{{ message['role'] | upper }}: {% endif %}"
    "{% if message['content'] is string %}{{ message['content'] }} {% else %}"
    "{% for part in message['content'] if part['type'] in ('image', 'image_url') %}"
    "{{ '<image>\\n' }}{% endfor %}"
    "{% for part in message['content'] if part['type'] == 'text' %}{{ part['text'] }} {% endfor %}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
# Phi-3's takes only text, so the caller writes the image's marker. A turn ends with its own token.
PHI_3_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|' + message['role'] + '|>\n' + message['content'] + '<|end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}"
)
_PHI_3_TOKENS = ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>")


def llava(seed: int) -> parts.Twin:
    return _llava(seed, "llama")


def llava_mistral(seed: int) -> parts.Twin:
    return _llava(seed, "mistral")


def llava_qwen2(seed: int) -> parts.Twin:
    """As such models were published: with SigLIP, which has no class token to drop."""
    return _llava(seed, "qwen2", siglip=True)


def llava_phi3(seed: int) -> parts.Twin:
    return _llava(seed, "phi3")


def llava_phi_3_template(seed: int) -> parts.Twin:
    """As llava-phi-3 was published: Phi-3's weights under Llama's names, with Phi-3's prompt."""
    return _llava(seed, "llama", phi_3_prompt=True)


def llava_next(seed: int) -> parts.Twin:
    base = _llava(seed, "mistral")
    weights = parts.Weights(seed)
    weights.normal("image_newline", parts.WIDTH)[: parts.RESERVED] = 0
    pinpoints = {"image_grid_pinpoints": [[IMAGE * n for n in grid] for grid in GRIDS]}
    processor = {"processor_class": "LlavaNextProcessor"}
    changes: dict[str, dict[str, Any]] = {
        "config.json": {
            "architectures": ["LlavaNextForConditionalGeneration"],
            "model_type": "llava_next",
            "use_image_newline_parameter": True,
            **pinpoints,
        },
        "preprocessor_config.json": {
            "image_processor_type": "LlavaNextImageProcessor",
            "do_pad": True,
            **processor,
            **pinpoints,
        },
        "processor_config.json": processor,
    }
    changed = {name: base.files[name] | change for name, change in changes.items()}
    return parts.Twin(base.tensors | weights.tensors, base.files | changed)


def _llava(
    seed: int, text_type: str, *, siglip: bool = False, phi_3_prompt: bool = False
) -> parts.Twin:
    if text_type == "qwen2":
        vocabulary = byte_level(["<unk>", "<s>", "</s>", "<image>", "<pad>"])
    else:
        vocabulary = sentencepiece(["<image>", "<pad>", *_PHI_3_TOKENS * phi_3_prompt])
    template, end = (PHI_3_TEMPLATE, "<|end|>") if phi_3_prompt else (TEMPLATE, "</s>")
    special = {"bos_token": "<s>", "eos_token": end, "pad_token": "<pad>"}
    ids = {f"{name}_id": vocabulary[token] for name, token in special.items()}
    text = parts.text_config(text_type, vocabulary, **ids)
    if text_type == "mistral":
        text["sliding_window"] = None
    # Three layers, because the features are those of the last but one.
    vision = parts.vision_config(
        "siglip_vision_model" if siglip else "clip_vision_model",
        image=IMAGE,
        patch=PATCH,
        num_hidden_layers=3,
        hidden_act="quick_gelu",
        layer_norm_eps=1e-5,
    )
    strategy = {"vision_feature_select_strategy": "full" if siglip else "default"}
    square = {"height": IMAGE, "width": IMAGE}
    resizing = {
        "image_processor_type": "CLIPImageProcessor",
        "do_center_crop": True,
        "crop_size": square,
        "size": {"shortest_edge": IMAGE},
    }
    if siglip:
        vision["vision_use_head"] = False
        resizing = {"image_processor_type": "SiglipImageProcessor", "size": square}

    weights = parts.Weights(seed)
    parts.vision_tower(weights, "vision_tower.vision_model", vision)
    weights.linear("multi_modal_projector.linear_1", parts.WIDTH, parts.VISION_WIDTH, bias=True)
    parts.projector(weights, "multi_modal_projector.linear_2", parts.WIDTH)
    body = "language_model.model"
    parts.text_model(
        weights, vocabulary, body=body, head="language_model.lm_head", qkv_bias=text_type == "qwen2"
    )
    if text_type == "phi3":
        text["original_max_position_embeddings"] = parts.CONTEXT
        for index in range(parts.LAYERS):
            layer = f"{body}.layers.{index}"
            weights.fuse(f"{layer}.self_attn.{{}}_proj.weight", "qkv", "q", "k", "v")
            weights.fuse(f"{layer}.mlp.{{}}_proj.weight", "gate_up", "gate", "up")

    files = {
        "config.json": {
            "architectures": ["LlavaForConditionalGeneration"],
            "model_type": "llava",
            "dtype": "float32",
            "image_token_index": vocabulary["<image>"],
            "projector_hidden_act": "gelu",
            "vision_feature_layer": -1 if siglip else -2,
            **strategy,
            "tie_word_embeddings": False,
            "vocab_size": len(vocabulary),
            "text_config": text,
            "vision_config": vision,
            **ids,
        },
        "generation_config.json": ids,
        "preprocessor_config.json": {
            **parts.pixel_settings(parts.CLIP_MEAN, parts.CLIP_STD),
            "processor_class": "LlavaProcessor",
            **resizing,
        },
        "processor_config.json": {
            "processor_class": "LlavaProcessor",
            "image_token": "<image>",
            "patch_size": PATCH,
            "num_additional_image_tokens": 0 if siglip else 1,
            **strategy,
        },
        **vocabulary.files(template, unk_token="<unk>", **special),
    }
    return parts.Twin(weights.tensors, files)
