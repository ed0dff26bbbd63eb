"""A twin of moondream2, under its maker's tensor names: a SigLIP tower, and Phi-1.5."""

import numpy as np

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level

IMAGE, PATCH, END = 56, 14, "<|endoftext|>"
TEMPLATE = (
    "{% for message in messages %}{% set said = message['content'] %}"
    "{% if said is not string %}"
    "{% for part in said if part['type'] in ('image', 'image_url') %}"
    "{{ '<image>\n\n' }}{% endfor %}"
    "{% set said = said | selectattr('type', '==', 'text') | map(attribute='text') | join %}"
    "{% endif %}"
    "{{ 'Answer:' if message['role'] == 'assistant' else 'Question: ' }}{{ said + '\n\n' }}"
    "{% endfor %}{% if add_generation_prompt %}Answer:{% endif %}"
)


def moondream(seed: int) -> parts.Twin:
    vocabulary, weights = byte_level([END, "<image>"], bos=END), parts.Weights(seed)
    vision = parts.vision_config("moondream2_vision", image=IMAGE, patch=PATCH, layer_norm_eps=1e-5)
    parts.text_model(weights, vocabulary, body="llama", head="model.text.lm_head", qkv_bias=True)
    parts.vision_tower(weights, "siglip", vision)
    weights.linear("model.vision.proj_mlp.fc1", parts.WIDTH, 2 * parts.VISION_WIDTH, bias=True)
    parts.projector(weights, "model.vision.proj_mlp.fc2", parts.WIDTH)
    ids = dict.fromkeys(("bos_token_id", "eos_token_id"), vocabulary[END])
    text = parts.text_config(
        "phi", vocabulary, num_key_value_heads=parts.HEADS, partial_rotary_factor=0.5
    )
    files = {
        "config.json": {
            "architectures": ["HfMoondream"],
            "model_type": "moondream1",
            "text_config": text | {"rope_theta": 10000.0},
            "vision_config": vision
            | {"crop_size": IMAGE, "proj_inner_dim": parts.WIDTH, "proj_out_dim": parts.WIDTH},
            **ids,
        },
        "generation_config.json": ids,
        "preprocessor_config.json": parts.pixel_settings(),
        **vocabulary.files(TEMPLATE, bos_token=END, eos_token=END, unk_token=END),
    }
    own = {name: values for name, values in weights.tensors.items() if name.startswith("model.")}
    return parts.Twin(own | _phi(weights, len(vocabulary)) | _tower(weights.tensors), files)


def _phi(weights: parts.Weights, vocabulary: int) -> dict[str, parts.Array]:
    """Made of the Llama decoder's weights, whose scales keep an answer sensitive and printable."""
    llama, group = dict(weights.tensors), parts.HEADS // parts.KV_HEADS

    def bias(name: str, width: int) -> parts.Array:
        values = weights.normal(f"{name}.bias", width, spread=0.05)
        values[: parts.RESERVED] = 0
        return values

    def for_every_head(values: parts.Array) -> parts.Array:
        heads = values.reshape(parts.KV_HEADS, -1).repeat(group, axis=0)
        return heads.reshape(-1, *values.shape[1:])

    named = {"post_ln": "llama.norm"}
    made = {"wte": llama["llama.embed_tokens.weight"], "lm_head.bias": bias("lm_head", vocabulary)}
    for index in range(parts.LAYERS):
        ours, theirs = f"blocks.{index}", f"llama.layers.{index}"
        named |= {
            f"{ours}.ln": f"{theirs}.input_layernorm",
            f"{ours}.attn.proj": f"{theirs}.self_attn.o_proj",
            f"{ours}.mlp.fc1": f"{theirs}.mlp.up_proj",
            f"{ours}.mlp.fc2": f"{theirs}.mlp.down_proj",
        }
        for kind in ("weight", "bias"):
            q, k, v = (llama[f"{theirs}.self_attn.{one}_proj.{kind}"] for one in "qkv")
            made[f"{ours}.attn.qkv.{kind}"] = np.concatenate([q, *map(for_every_head, (k, v))])
    for ours, theirs in named.items():
        values = made[f"{ours}.weight"] = llama[f"{theirs}.weight"]
        made[f"{ours}.bias"] = bias(ours, len(values))
    return {f"model.text.{name}": values for name, values in made.items()}


def _tower(tensors: dict[str, parts.Array]) -> dict[str, parts.Array]:
    patches = tensors["siglip.embeddings.patch_embedding.weight"]
    made = {
        "patch_emb.weight": patches.reshape(len(patches), -1),
        "patch_emb.bias": tensors["siglip.embeddings.patch_embedding.bias"],
        "pos_emb": tensors["siglip.embeddings.position_embedding.weight"][None],
    }
    names = {"ln1": "layer_norm1", "ln2": "layer_norm2", "attn.proj": "self_attn.out_proj"}
    for kind in ("weight", "bias"):
        made[f"post_ln.{kind}"] = tensors[f"siglip.post_layernorm.{kind}"]
        for index in range(sum(name.endswith("layer_norm1.bias") for name in tensors)):
            layer = f"siglip.encoder.layers.{index}"
            for ours in (*names, "mlp.fc1", "mlp.fc2"):
                made[f"blocks.{index}.{ours}.{kind}"] = tensors[
                    f"{layer}.{names.get(ours, ours)}.{kind}"
                ]
            fused = [tensors[f"{layer}.self_attn.{one}_proj.{kind}"] for one in "qkv"]
            made[f"blocks.{index}.attn.qkv.{kind}"] = np.concatenate(fused)
    return {f"model.vision.{name}": values for name, values in made.items()}
