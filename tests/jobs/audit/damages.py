"""Kinds of damage that users have met in converted checkpoints.

Each row has the format of the copy, the damage, the check that must find it, and what its
sentence must name. A check whose name starts with "source" is given the source.
"""

import mlx.core as mx
import numpy as np

from tests.jobs.audit.copies import INDEX, cut_short, named

UP = "layers.1.mlp.up_proj"
GENERATION, IMAGES = "generation_config.json", "preprocessor_config.json"


def swap(first, second):
    def change(tensors):
        for kind in ("weight", "scales", "biases"):
            one, other = (named(tensors, f"{name}.{kind}") for name in (first, second))
            tensors[one], tensors[other] = tensors[other], tensors[one]

    return change


def drop(word):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if word in name]


def swap_two_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


def lose_a_shard(copy):
    copy.shard().remove("model-00002-*")


def mislist(index):
    key = named(index["weight_map"], f"{UP}.weight")
    [index["weight_map"][key]] = {*index["weight_map"].values()} - {index["weight_map"][key]}


def write(name, text):
    return lambda copy: (copy.path / name).write_text(text)


def setting(file, key, value):
    return lambda copy: copy.set(file, key, value)


def metadata(key, value):
    return lambda copy: copy.set(key, value)


def tensor(name, change):
    return lambda copy: copy.tensor(name, change)


def one_row(values):
    return mx.concatenate([values[:-1], values[:1]])


def unpermuted(rows):
    return rows.reshape(4, -1, 2, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)


def another_models_mmproj(copy):
    copy.set("llama.embedding_length", 2048)


DAMAGES = {
    "a download cut short": (
        *("plain", lambda copy: cut_short(copy.path / "model.safetensors")),
        *("files", "model.safetensors is cut short"),
    ),
    "a Git LFS pointer": (
        *("plain", write("model.safetensors", "version git-lfs\noid sha256:00\n")),
        *("files", "no safetensors file"),
    ),
    "a lost shard": ("plain", lose_a_shard, "files", "model-00002-of-00002.safetensors"),
    "an index of other shards": (
        *("plain", lambda copy: copy.shard().json(INDEX, mislist)),
        *("files", UP),
    ),
    "broken JSON": ("mlx", write(GENERATION, '{"eos_token_id": 1,}'), "files", GENERATION),
    "an end token's text for its id": (
        *("plain", setting(GENERATION, "eos_token_id", [["</s>"]])),
        *("files", "eos_token_id is [["),
    ),
    "a word for a table": (
        *("plain", setting("config.json", "quantization", "4bit")),
        *("files", "quantization is '4bit'"),
    ),
    "a list for an index": (
        "plain",
        write(INDEX, '{"weight_map": [1]}'),
        "files",
        "weight_map",
    ),
    "a template in UTF-16": (
        *("plain", lambda copy: (copy.path / "chat_template.jinja").write_text("é", "utf-16")),
        *("files", "not UTF-8"),
    ),
    "a tensor with no axis": ("plain", tensor(f"{UP}.weight", mx.sum), "tensors", "shape ()"),
    "the wrong bits": ("mlx", setting("config.json", "quantization.bits", 8), "files", "8 bits"),
    "no quantization table": (
        *("mlx", setting("config.json", "quantization", None)),
        *("files", "config.json: quantization"),
    ),
    "lost scales": ("mlx", tensor(f"{UP}.scales", lambda _: None), "files", f"{UP}.scales"),
    "no vision tower": (
        *("mlx", lambda copy: copy.tensors(drop("vision_model"))),
        *("tensors", "vision_model"),
    ),
    "a lost tensor": ("plain", tensor(f"{UP}.weight", lambda _: None), "tensors", UP),
    "an adapter that was not merged": (
        *("plain", lambda c: c.tensors(lambda t: t.update({f"{UP}.lora_A.weight": mx.ones(4)}))),
        *("tensors", "lora_A"),
    ),
    "a resized vocabulary": (
        *("plain", tensor("embed_tokens.weight", lambda values: values[:-2])),
        *("tensors", "embed_tokens"),
    ),
    "a zeroed projector": (
        *("mlx", tensor("modality_projection.proj.weight", mx.zeros_like)),
        *("values", "modality_projection"),
    ),
    "an overflow in float16": (
        *("mlx", tensor(f"{UP}.scales", lambda values: values * np.inf)),
        *("values", UP),
    ),
    "a wrong end token": ("mlx", setting(GENERATION, "eos_token_id", 0), "end-tokens", GENERATION),
    "an end token past the vocabulary": (
        *("mlx", setting(GENERATION, "eos_token_id", 999_999)),
        *("end-tokens", "999999"),
    ),
    "a wrong image token": (
        *("mlx", setting("config.json", "image_token_id", 70)),
        *("image-token", "image_token_id"),
    ),
    "no image processor": ("mlx", lambda c: c.remove("*processor*"), "image-settings", IMAGES),
    "another model's tile": (
        *("plain", setting(IMAGES, "max_image_size.longest_edge", 364)),
        *("image-settings", "max_image_size.longest_edge"),
    ),
    "a wrong count of image tokens": (
        *("plain", setting("processor_config.json", "image_seq_len", 169)),
        *("image-settings", "image_seq_len"),
    ),
    "a template that drops images": (
        *("mlx", lambda copy: copy.template("<image>", "")),
        *("template", "nothing for an image"),
    ),
    "a template that fails": (
        *("mlx", lambda copy: copy.template("endfor", "end")),
        *("template", "fails on a question"),
    ),
    "corrupted packed weights": (
        *("mlx", tensor(f"{UP}.weight", lambda packed: packed ^ 0x88888888)),
        *("source-tensors", UP),
    ),
    "one wrong row": ("mlx", tensor(f"{UP}.weight", one_row), "source-tensors", UP),
    "gate and up swapped": (
        *("mlx", lambda copy: copy.tensors(swap(UP, UP.replace("up", "gate")))),
        *("source-tensors", "layers.1.mlp"),
    ),
    "a square matrix transposed": (
        *("mlx", tensor("layers.0.self_attn.out_proj.weight", lambda values: values.T)),
        *("source-tensors", "out_proj"),
    ),
    "a convolution reshaped and not transposed": (
        "mlx",
        tensor("patch_embedding.weight", lambda v: v.transpose(0, 3, 1, 2).reshape(v.shape)),
        *("source-tensors", "patch_embedding"),
    ),
    "a norm shifted by one": (
        *("mlx", tensor("layers.1.input_layernorm.weight", lambda values: values + 1)),
        *("source-tensors", "input_layernorm"),
    ),
    "a tensor that the converter lost": (
        *("mlx", lambda copy: copy.tensors(drop("lm_head"))),
        *("source-tensors", "lm_head"),
    ),
    "another rope base": (
        *("mlx", setting("config.json", "text_config.rope_parameters", {"rope_theta": 5.0})),
        *("source-config", "rope_theta"),
    ),
    "other token ids": (
        *("mlx", lambda copy: copy.json("tokenizer.json", swap_two_tokens)),
        *("source-token-ids", "2 tokens"),
    ),
    "an edited template": (
        *("mlx", lambda copy: copy.template("Assistant:", "Assistant: ")),
        *("source-prompts", "Assistant: "),
    ),
    "another model's pixel mean": (
        *("mlx", setting(IMAGES, "image_mean", [0.48, 0.46, 0.41])),
        *("source-image-settings", "image_mean"),
    ),
    "a GGUF file cut short": ("gguf", lambda copy: cut_short(copy.model), "files", "model.gguf"),
    "a GGUF file without a tensor": (
        *("gguf", lambda copy: copy.rename("blk.1.ffn_up.", "blk.1.ffn_xx.")),
        *("tensors", "blk.1.ffn_"),
    ),
    "a wrong count of blocks": ("gguf", metadata("llama.block_count", 99), "tensors", "is 99"),
    "another model's mmproj": ("gguf", another_models_mmproj, "tensors", "2048"),
    "a NaN in the mmproj": (
        *("gguf", tensor("v.blk.0.attn_q.weight", lambda values: values * np.nan)),
        *("values", "mmproj.gguf: v.blk.0.attn_q.weight"),
    ),
    "q reordered wrongly for rope": (
        *("gguf", tensor("blk.0.attn_q.weight", unpermuted)),
        *("source-tensors", "blk.0.attn_q.weight"),
    ),
    "a wrong rope base in GGUF": (
        *("gguf", metadata("llama.rope.freq_base", 5.0)),
        *("source-config", "llama.rope.freq_base"),
    ),
    "a doubled first token": (
        *("gguf", metadata("tokenizer.ggml.add_bos_token", True)),
        *("source-token-ids", "add_bos_token"),
    ),
    "no pre-tokenizer": (
        *("gguf", lambda copy: copy.rename("ggml.pre", "ggml.xxx")),
        *("source-token-ids", "tokenizer.ggml.pre"),
    ),
    "an ordinary token as the end": (
        *("gguf", metadata("tokenizer.ggml.eos_token_id", 70)),
        *("source-end-tokens", "eos_token_id"),
    ),
}
