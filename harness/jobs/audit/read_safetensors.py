"""The tensors of a folder's safetensors files, plain or as MLX quantises them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf.utility import SafetensorsLocal
from safetensors import SafetensorError, safe_open

from harness.checkpoints.gguf_source import stored_tensor
from harness.core.checkpoint import Config
from harness.core.text import few, first_line
from harness.jobs.audit.contents import Array, Contents, Problem, Tensor
from harness.jobs.audit.errors import NotJudgedError
from harness.jobs.audit.matching import size

INDEX = "model.safetensors.index.json"
NO_LOAD = "Engines will refuse to load it"
_FLOATS = ("F32", "F16", "BF16")
_PACKED = {"U32": np.uint32, "U8": np.uint8}
# The widest gap between two values of these types is that of an even grid of so many bits.
_EVEN_BITS = {"mxfp4": 3, "nvfp4": 3, "mxfp8": 4}


def read_tensors(folder: Path, contents: Contents, index: Config) -> None:
    entries: dict[str, Any] = {}
    present = sorted(path.name for path in folder.glob("*.safetensors"))
    listed = index.get("weight_map") or {}
    named = sorted(set(listed.values()) & set(present))
    # Other files beside the shards, such as Mistral's consolidated copy, are not the model's.
    files = named or [name for name in present if name.startswith("model")] or present
    for name in files:
        try:
            with safe_open(folder / name, "numpy") as file:
                if (file.metadata() or {}).get("format") == "mlx":
                    contents.format = "mlx"
        except (SafetensorError, OSError) as error:
            what = f"is cut short or is no safetensors file ({error})"
            contents.problems.append(Problem(name, what, f"{NO_LOAD}; download it again"))
            continue
        for key, entry in SafetensorsLocal(folder / name).tensors.items():
            if key in entries:
                what = f"is also in {_file(entries[key])}"
                effect = "Engines will differ in which one they load"
                contents.problems.append(Problem(f"{name}: {key}", what, effect))
            entries[key] = entry
    # MLX's converters leave their source's index behind, and MLX's loaders pass it over.
    if contents.format != "mlx" and (named or "model.safetensors" not in present):
        contents.problems += _against_index(listed, entries, present)
    contents.problems += _absent_shards(files)
    quantisation = contents.config.get("quantization")
    if not quantisation and (other := contents.config.get("quantization_config")):
        method = other.get("quant_method", json.dumps(other))
        contents.unread = f"config.json: weights quantised by {method} cannot be dequantised here"
    contents.tensors += _tensors(entries, quantisation or {}, contents)
    for one in contents.tensors:
        if not (one.read or contents.unread) and one.name.endswith(".weight") and size(one):
            contents.unread = (
                f"{one.where} has the type {entries[one.name].dtype}, which is not read"
            )


def _file(entry: Any) -> str:
    return str(entry.data_range.filename.name)


def _against_index(listed: Config, entries: Config, present: list[str]) -> Iterator[Problem]:
    if absent := sorted(set(listed.values()) - set(present)):
        yield Problem(INDEX, f"names {few(absent)}, which the folder lacks", NO_LOAD)
    effect = "An engine that follows the index will fail to load, or run without that tensor"
    read = set(map(_file, entries.values()))
    for key in sorted({*listed, *entries}) if listed else ():
        said, found = listed.get(key), _file(entries[key]) if key in entries else None
        if said != found and (said is None or said in read):
            what = f"is listed in {said or 'no shard'}, and lies in {found or 'none'}"
            yield Problem(f"{INDEX}: {key}", what, effect)


def _absent_shards(files: list[str]) -> Iterator[Problem]:
    if not files:
        yield Problem("The folder", "has no safetensors file", NO_LOAD)
    totals = Counter(found[1] for name in files if (found := re.search(r"-of-(\d+)\.", name)))
    for total, count in totals.items():
        if count < int(total):
            yield Problem("The folder", f"has {count} of {int(total)} shards", NO_LOAD)


def _is_packed(key: str, entry: Any) -> bool:
    return entry.dtype == "U32" and key.endswith(".weight") and len(entry.shape) > 1


def _tensors(entries: Config, quantisation: Config, contents: Contents) -> Iterator[Tensor]:
    packed = {key.rpartition(".")[0] for key, entry in entries.items() if _is_packed(key, entry)}
    for key, entry in entries.items():
        module, _, kind = key.rpartition(".")
        if module in packed and kind in ("scales", "biases"):
            continue
        if _is_packed(key, entry):
            own = quantisation.get(module)
            settings = own if isinstance(own, dict) else quantisation
            found = _quantised(key, entries, settings)
            if isinstance(found, Problem):
                contents.problems.append(found)
            else:
                yield found
        elif entry.dtype in _FLOATS and 0 not in entry.shape:
            yield Tensor(key, _file(entry), entry.shape, stored_tensor(key, entry).read)
        else:  # tables of indexes, and the packing of a quantiser that we do not know
            yield Tensor(key, _file(entry), entry.shape)


def _quantised(key: str, entries: Config, settings: Config) -> Tensor | Problem:
    module, entry = key.rpartition(".")[0], entries[key]
    bits, group, mode = (settings.get(name) for name in ("bits", "group_size", "mode"))
    mode = mode or "affine"
    parts = [key, f"{module}.scales", *[f"{module}.biases"] * (mode == "affine")]
    if not (isinstance(bits, int) and isinstance(group, int) and bits > 0 and group > 0):
        what = f"gives no bits and group_size, though {key} is packed"
        return Problem("config.json: quantization", what, NO_LOAD)
    if absent := [part for part in parts if part not in entries]:
        return Problem(f"{_file(entry)}: {key}", f"is packed, and lacks {absent[0]}", NO_LOAD)
    shape = (*entry.shape[:-1], entry.shape[-1] * 32 // bits)
    for part in parts[1:]:
        if entries[part].shape != (*shape[:-1], shape[-1] / group):
            what = f"says {bits} bits in groups of {group}, which does not fit the shape of {part}"
            return Problem("config.json: quantization", what, NO_LOAD)
    read = partial(_dequantised, {part: entries[part] for part in parts}, group, bits, mode)
    return Tensor(key, _file(entry), shape, read, _EVEN_BITS.get(mode, bits))


def _dequantised(parts: Config, group: int, bits: int, mode: str) -> Array:
    import mlx.core as mx

    arrays = [
        mx.array(
            entry.mmap_bytes().view(_PACKED[entry.dtype]).reshape(entry.shape)
            if entry.dtype in _PACKED
            else stored_tensor(name, entry).read()
        )
        for name, entry in parts.items()
    ]
    try:
        values = mx.dequantize(*arrays, group_size=group, bits=bits, mode=mode)
    except ValueError as error:
        raise NotJudgedError(f"MLX cannot dequantise its weights: {first_line(error)}") from error
    return np.asarray(values.astype(mx.float32))
