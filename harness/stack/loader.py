"""From a checkpoint, in Hugging Face's layout or mlx-community's, to the parts of a model."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten

from harness.core.checkpoint import Checkpoint, Config, find_checkpoint, require_memory
from harness.core.errors import UsageError, unknown_name
from harness.stack import blas
from harness.stack.families import find_family
from harness.stack.family import Network, Processor, Weights
from harness.stack.kernels import ON_LINUX_CPU
from harness.stack.narrow import keep_narrow
from harness.stack.refusals import require
from harness.stack.tokenizer import Tokenizer

DTYPES = {"float32": mx.float32, "bfloat16": mx.bfloat16, "float16": mx.float16}
_SPARE_BUFFER_BYTES = 128 << 20


@dataclass(frozen=True)
class Parts:
    network: Network
    processor: Processor
    end_ids: frozenset[int]
    precision: str  # a dtype's name, or "4bit"


def load_parts(
    source: str | Path,
    *,
    revision: str | None = None,
    dtype: str | None = None,
    trust_remote_code: bool = False,
) -> Parts:
    if dtype is not None and dtype not in DTYPES:
        raise unknown_name("dtype", dtype, DTYPES)
    checkpoint = find_checkpoint(source, revision=revision, trust_remote_code=trust_remote_code)
    config = checkpoint.config
    family = find_family(config.get("model_type", ""))
    quantization = _quantization(config)
    _tune_runtime()
    tokenizer = Tokenizer(checkpoint)
    try:
        network, processor = family.network(config), family.processor(checkpoint, tokenizer)
    except KeyError as error:
        raise UsageError(
            f"The settings in {checkpoint.folder} lack {error}. Download them again."
        ) from error
    weights = network.sanitize(_read_weights(checkpoint))
    dtype = dtype or _default_dtype(weights)
    require_memory(checkpoint.folder, dtype)
    _fill(network, weights, DTYPES[dtype], _is_tied(config))
    if ON_LINUX_CPU:
        language = network.language
        keep_narrow(language, language.lm_head or language.model.embed_tokens)
    precision = f"{quantization['bits']}bit" if quantization else dtype
    return Parts(network, processor, _end_ids(checkpoint, tokenizer), precision)


def _tune_runtime() -> None:
    if ON_LINUX_CPU:
        if reason := blas.preload():
            warnings.warn(reason, RuntimeWarning, stacklevel=4)
        mx.disable_compile()  # it would run a C++ compiler for each activation, and gain nothing
        mx.set_cache_limit(_SPARE_BUFFER_BYTES)


def _quantization(config: Config) -> Config:
    quantization: Config = config.get("quantization") or config.get("quantization_config") or {}
    require(quantization, "quant_method", ["mlx"])
    require(quantization, "mode", ["affine"])
    return quantization


def _default_dtype(weights: Weights) -> str:
    if mx.default_device() == mx.cpu:
        return "float32"  # the only type that goes through BLAS
    stored = [weight.dtype for weight in weights.values()]
    return max(DTYPES, key=lambda name: stored.count(DTYPES[name]))


def _is_tied(config: Config) -> bool:
    parts = (config, config.get("text_config") or {})
    return any(part.get("tie_word_embeddings") for part in parts)


def _read_weights(checkpoint: Checkpoint) -> Weights:
    folder = checkpoint.folder
    index = checkpoint.read("model.safetensors.index.json").get("weight_map", {})
    files = [folder / name for name in sorted(set(index.values()))]
    # Converted checkpoints often keep the index of the shards that they were made from.
    if not files or not all(file.is_file() for file in files):
        files = sorted(folder.glob("*.safetensors"))
    if not files:
        raise UsageError(f"{folder} has no .safetensors file. Convert the weights to that format.")
    weights: Weights = {}
    for file in files:
        try:
            weights |= mx.load(str(file))
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"Cannot read {file}: {error} Download it again.") from error
    return weights


def _fill(network: Network, weights: Weights, dtype: mx.Dtype, tied: bool) -> None:
    if tied and "language.lm_head.weight" not in weights:
        network.language.lm_head = None
    for key, weight in weights.items():
        if mx.issubdtype(weight.dtype, mx.floating):
            weights[key] = weight.astype(dtype)
    _unpack(network, weights, dequantize=ON_LINUX_CPU and dtype == mx.float32)
    wanted = {key: array.shape for key, array in tree_flatten(network.parameters())}
    for problem, keys in (
        ("lacks", wanted.keys() - weights),
        ("has unknown", weights - wanted.keys()),
    ):
        if keys:
            raise UsageError(
                f"The checkpoint {problem} weights, {len(keys)} in all: "
                f"{', '.join(sorted(keys)[:3])}. Check that it is whole and matches its config."
            )
    for key, shape in wanted.items():
        weight = weights[key]
        if weight.shape != shape and weight.ndim > 3:
            weights[key] = mx.contiguous(mx.moveaxis(weight, 1, -1))  # MLX has channels last
        if weights[key].shape != shape:
            raise UsageError(
                f"The weight {key} has shape {weight.shape}, and the config implies {shape}. "
                "Check that they belong together."
            )
    network.load_weights(list(weights.items()))
    network.eval()
    try:
        mx.eval(network.state)
    except RuntimeError as error:
        raise UsageError(f"Cannot read the weights: {error} Download them again.") from error


def _unpack(network: Network, weights: Weights, *, dequantize: bool) -> None:
    """Give each quantised weight a quantised layer, or expand it so that BLAS can be used."""

    def packing(path: str, layer: nn.Module) -> dict[str, int] | bool:
        if f"{path}.scales" not in weights or "weight" not in layer:
            return False
        # Layers may differ in these, and their shapes tell.
        width, packed = layer.weight.shape[-1], weights[f"{path}.weight"]
        group_size = width // weights[f"{path}.scales"].shape[-1]
        bits = packed.shape[-1] * 32 // width
        if not dequantize:
            return {"group_size": group_size, "bits": bits}
        scales, biases = weights.pop(f"{path}.scales"), weights.pop(f"{path}.biases")
        weights[f"{path}.weight"] = mx.dequantize(packed, scales, biases, group_size, bits)
        return False

    nn.quantize(network, class_predicate=packing)


def _end_ids(checkpoint: Checkpoint, tokenizer: Tokenizer) -> frozenset[int]:
    """Those of the generation config, as in transformers, and the tokenizer's own."""
    config = checkpoint.config
    sources = (checkpoint.read("generation_config.json"), config, config.get("text_config") or {})
    given = (source.get("eos_token_id") for source in sources)
    stated: int | list[int] = next((ids for ids in given if ids is not None), [])
    ids = {stated} if isinstance(stated, int) else set(stated)
    if sources[0].get("eos_token_id") is None:
        ids &= tokenizer.special_ids  # a model's config may hold Llama's 2, which here is text
    if end := tokenizer.named.get("eos_token"):
        ids.add(tokenizer.id_of(end))
    return frozenset(ids)
