"""The quantised layouts in which other tools publish a checkpoint.

The weights are first rounded to values that every layout holds exactly, so one plain checkpoint is
the control for all of them.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from harness.core.plain import Json

Array = NDArray[Any]
ROUNDED = "rounded"
_BLOCK = 128
_LEVELS = np.array([0, 1, 2, 3, 4, 6])
_E2M1 = np.array([0, 2, 4, 5, 6, 7], np.uint32)  # their codes
_QUANTISED = re.compile(r"(?!.*(vis|audio|expert)).*\.layers\.\d+\.mlp\.\w+_proj\.weight")


def _scales(weight: Array) -> Array:
    """A power of two for each weight, which differs between neighbouring blocks."""
    rows, columns = np.indices(weight.shape) // _BLOCK
    usual = 2.0 ** np.round(np.log2(weight.std() / 3))
    return np.asarray(usual * (1 + (rows + columns) % 2), np.float32)


def _e4m3(values: Array) -> Array:
    """The bytes of numbers that it holds exactly."""
    fraction, exponent = np.frexp(np.abs(values))
    codes = ((exponent + 6) << 3) + (fraction * 16 - 8).astype(int)
    return np.asarray(np.where(values, codes + 128 * (values < 0), 0), np.uint8)


def _nibbles(codes: Array) -> Array:
    return np.ascontiguousarray(codes[:, ::2] + 16 * codes[:, 1::2], np.uint8)


def _plain(levels: Array, scales: Array) -> Json:
    return {"weight": np.asarray(levels * scales, np.float32)}


def _int4(levels: Array, scales: Array) -> Json:
    packed, shape = _nibbles(levels + 8).view(np.int32), np.array(levels.shape)
    return {"weight_packed": packed, "weight_scale": scales[:, ::32], "weight_shape": shape}


def _fp8(levels: Array, scales: Array, name: str) -> Json:
    return {"weight:F8_E4M3": _e4m3(levels), name: scales[::_BLOCK, ::_BLOCK]}


def _nvfp4(levels: Array, scales: Array) -> Json:
    codes = _E2M1[np.searchsorted(_LEVELS, np.abs(levels))] + 8 * (levels < 0)
    return {
        "weight_packed": _nibbles(codes),
        "weight_scale:F8_E4M3": _e4m3(scales[:, ::16] / scales.min()),
        "weight_global_scale": np.array([1 / scales.min()], np.float32),
    }


def _compressed(layout: str, **weights: object) -> Json:
    group = {"targets": ["Linear"], "format": layout, "weights": {"symmetric": True, **weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": group},
    }


def _write(tensors_of: Callable[[Array, Array], Json], settings: Json, folder: Path) -> bool:
    tensors, types = load_file(path := folder / "model.safetensors"), dict[str, str]()
    names = [name for name in tensors if _QUANTISED.fullmatch(name)]
    for name in names:
        scales = _scales(weight := tensors.pop(name))
        nearest = np.abs(np.abs(weight / scales)[..., None] - _LEVELS).argmin(-1)
        for leaf, tensor in tensors_of(
            _LEVELS[nearest] * np.sign(weight).astype(int), scales
        ).items():
            key, _, kind = (name.removesuffix("weight") + leaf).partition(":")
            tensors[key] = np.ascontiguousarray(tensor)
            types |= {key: kind} if kind else {}
    path.write_bytes(_retyped(save(tensors, {"format": "pt"}), types))
    config = json.loads((folder / "config.json").read_text("utf-8"))
    config |= {"quantization_config": settings} if settings else {}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return bool(names)


def _retyped(saved: bytes, types: dict[str, str]) -> bytes:
    """numpy has no 8-bit floats, so those are written as bytes and then named in the header."""
    end = 8 + int.from_bytes(saved[:8], "little")
    header = json.loads(saved[8:end])
    for name, kind in types.items():
        header[name]["dtype"] = kind
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + saved[end:]


_BLOCKS = [_BLOCK, _BLOCK]
# By a string that the source of an engine has if it takes the layout.
LAYOUTS: dict[str, Callable[[Path], bool]] = {
    ROUNDED: partial(_write, _plain, {}),
    "pack-quantized": partial(
        _write, _int4, _compressed("pack-quantized", type="int", num_bits=4, group_size=32)
    ),
    "nvfp4-pack-quantized": partial(
        _write, _nvfp4, _compressed("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16)
    ),
    "float-quantized": partial(
        _write,
        partial(_fp8, name="weight_scale"),
        _compressed(
            "float-quantized", type="float", num_bits=8, strategy="block", block_structure=_BLOCKS
        ),
    ),
    "weight_scale_inv": partial(
        _write,
        partial(_fp8, name="weight_scale_inv"),
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": _BLOCKS},
    ),
}
