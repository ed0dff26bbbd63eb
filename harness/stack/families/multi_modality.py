"""DeepSeek-VL in the layout that DeepSeek published, and that mlx-community converted."""

from collections.abc import Mapping
from typing import ClassVar

import PIL.Image

from harness.core.checkpoint import Checkpoint, Config
from harness.core.request import Request
from harness.stack.families.deepseek_vl import DeepseekVL, DeepseekVLProcessor
from harness.stack.family import Family, Weights
from harness.stack.refusals import require
from harness.stack.tokenizer import marked

# The config only names this tower; its sizes are in DeepSeek's code.
_SIGLIP_LARGE = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "hidden_act": "gelu",
}
_SYSTEM = (  # what the models were trained with
    "You are a helpful language and vision assistant. You are able to understand the visual "
    "content that the user provides, and assist the user with a variety of tasks using natural "
    "language."
)


def _translated(config: Config) -> tuple[Config, Config]:
    """The model's settings and the image processor's, as transformers' conversion has them."""
    vision = config["vision_config"]
    require(vision, "cls", ["CLIPVisionTower", "HybridVisionTower"])
    low, high = vision["params"], None
    projector = "mlp_gelu"
    if vision["cls"] == "HybridVisionTower":
        require(low, "concat_type", ["tuple"])
        low, high = low["low_res_cfg"], low["high_res_cfg"]
        require(high, "model_name", ["sam_b_downsample"])
        projector = "low_high_hybrid_split_mlp_gelu"
    require(low, "model_name", ["siglip_large_patch16_384"])
    require(low, "select_layer", [-1])
    aligner = (config.get("aligner_config") or config["projector_config"])["params"]
    require(aligner, "projector_type", [projector])
    require(aligner, "depth", [2])
    model = {
        "text_config": config.get("text_config") or config["language_config"],
        "vision_config": {**_SIGLIP_LARGE, **vision, "image_size": low["image_size"]},
        "high_res_vision_config": high,
    }
    images = {
        "image_mean": low.get("pixel_mean", [0.5] * 3),
        "image_std": low.get("pixel_std", [0.5] * 3),
    }
    if high:
        images["resample"] = PIL.Image.Resampling.BILINEAR
        images["high_res_image_mean"] = high["pixel_mean"]
        images["high_res_image_std"] = high["pixel_std"]
    return model, images


class MultiModalityProcessor(DeepseekVLProcessor):
    def settings(self, checkpoint: Checkpoint) -> tuple[Config, Config]:
        return _translated(checkpoint.config)

    def render(self, request: Request) -> str:
        if self.tokenizer.template_source:
            return self.tokenizer.render(request, plain_marker=self.marker)
        # The published files have no template: the conversation's format is in DeepSeek's code.
        text = "" if request.messages[0].role == "system" else f"{_SYSTEM}\n\n"
        for message in request.messages:
            said = marked(message, self.marker)
            speaker = "" if message.role == "system" else f"{message.role.capitalize()}: "
            end = self.tokenizer.named["eos_token"] if message.role == "assistant" else "\n\n"
            text += speaker + said.strip() + end
        return text + "Assistant:"


class MultiModality(DeepseekVL):
    renames: ClassVar[Mapping[str, str | None]] = {
        r"\.attn_pool\.|^vision_model\.(high|low)_layer_norm\.": None,  # never called
        r"^aligner\.(layers\.0|low_up_proj)\.": "low_proj.",
        r"^aligner\.high_up_proj\.": "high_proj.",
        r"^aligner\.layers\.[12]\.": "out_proj.",
        r"(\.blocks\.\d+)\.norm": r"\1.layer_norm",
        # SigLIP
        r"^vision_model\.(vision_tower_low\.)?vision_tower\.": "vision.",
        r"^vision\.patch_embed\.proj": "vision.embeddings.patch_embedding",
        r"^vision\.pos_embed": "vision.embeddings.position_embedding.weight",
        r"^vision\.norm\.": "vision.post_layernorm.",
        r"^(vision\..*)\.attn\.proj": r"\1.self_attn.out_proj",
        r"^(vision\..*)\.attn\.": r"\1.self_attn.",
        r"^vision\.blocks": "vision.encoder.layers",
        # SAM
        r"^vision_model\.vision_tower_high\.vision_tower\.": "detail.sam.",
        r"sam\.patch_embed\.proj": "sam.patch_embed",
        r"sam\.blocks": "sam.layers",
        r"sam\.hd_alpha_downsamples": "alpha",
        r"sam\.downsamples\.0": "conv1",
        r"sam\.downsamples\.1": "conv2",
        r"sam\.neck_hd": "neck",
        r"neck\.0": "neck.conv1",
        r"neck\.1": "neck.layer_norm1",
        r"neck\.2": "neck.conv2",
        r"neck\.3": "neck.layer_norm2",
        r"\.mlp\.lin": ".mlp.fc",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(_translated(config)[0])

    def sanitize(self, weights: Weights) -> Weights:
        return {
            key: weight[0] if key.endswith("position_embedding.weight") else weight
            for key, weight in super().sanitize(weights).items()
        }


FAMILY = Family(MultiModalityProcessor, MultiModality)
