"""What honest converters do to a tensor's values."""

import re
from collections.abc import Iterator

import numpy as np

from harness.jobs.audit.contents import Array, Contents, Tensor

# llama.cpp rotates adjacent pairs in these text models and towers, so q and k must be reordered.
_PAIRWISE_ROPE = ("llama", "granite", "mistral3", "smollm3", "pixtral", "lightonocr")
# These store a norm's weight as its distance from 1, and converters may add the 1.
_NORMS_FROM_ONE = ("gemma", "paligemma", "qwen3_5", "qwen3_next", "qwen4", "minimax", "step3")


def forms(values: Array, stored: Tensor, contents: Contents, source: Contents) -> Iterator[Array]:
    """The source's values, in each way in which the copy's format may hold them."""
    is_converted = contents.format != source.format
    if contents.format == "gguf" and re.match(r"(v\.)?blk.*attn_[qk]\.", stored.name):
        yield from _in_rope_order(values, stored.name, contents)
        return
    is_norm = is_converted and values.ndim == 1 and re.search("norm|ln", stored.name)
    if is_norm and source.architecture == "gemma3" and not re.match(r"v\.|.*vision", stored.name):
        yield values + 1 if contents.format == "gguf" else values  # MLX adds the 1 as it runs
        return
    if is_converted and values.ndim > 2 and contents.format == "mlx":
        yield np.moveaxis(values, 1, -1)
    yield values
    if values.ndim == 3:  # stacked experts
        yield values.swapaxes(1, 2)
    if is_norm and source.architecture.startswith(_NORMS_FROM_ONE):
        yield values + 1
    if is_converted and stored.name.endswith("ssm_a"):
        yield -np.exp(values)


def _in_rope_order(values: Array, name: str, contents: Contents) -> Iterator[Array]:
    """The rows of q or k as a GGUF file may have them."""
    config, model = contents.config, contents.architecture
    if name.startswith("v."):
        model = config.get("clip.projector_type", "")
        heads = config.get("clip.vision.attention.head_count")
    else:
        heads = config.get(f"{model}.attention.head_count{'_kv' * ('attn_k' in name)}")
    if not (isinstance(heads, int) and heads > 0 and len(values) % (2 * heads) == 0):
        yield values
    elif model == "glm4" and "glm4.rope.dimension_sections" in config:
        # The other way round, since llama.cpp's M-RoPE rotates halves, and only the rotated rows.
        rows = np.arange(len(values) // heads)
        rotated, rest = np.split(rows, [config.get("glm4.rope.dimension_count", len(rows))])
        order = np.concatenate([rotated[::2], rotated[1::2], rest])
        yield values.reshape(heads, len(rows), -1)[:, order]
    else:
        if model in _PAIRWISE_ROPE or not name.startswith("v."):
            yield values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2)
        if model not in _PAIRWISE_ROPE:
            yield values
