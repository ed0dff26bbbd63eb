"""A checkpoint's tensors as the GGUF export reads them, and the file that it writes."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray

from harness.core.checkpoint import Checkpoint
from harness.core.errors import UsageError

Array = NDArray[np.float32]
FILE_TYPES = {"f32": gguf.LlamaFileType.ALL_F32, "f16": gguf.LlamaFileType.MOSTLY_F16}


@dataclass(frozen=True)
class Tensor:
    """Values that are read only when they are written, so that a large model fits in memory."""

    shape: tuple[int, ...]
    read: Callable[[], Array]

    def then(self, change: Callable[[Array], Array], *shape: int) -> "Tensor":
        return Tensor(shape or self.shape, lambda: change(self.read()))


def not_exported(what: str) -> UsageError:
    return UsageError(
        f"The harness's GGUF export does not handle {what}. In the card's [gguf] table, name "
        "ready-made files (model, mmproj) or a llama.cpp checkout (converter)."
    )


def read_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in sorted(checkpoint.folder.glob("*.safetensors")):
        try:
            with SafetensorsLocal(path) as stored:
                tensors |= {name: stored_tensor(name, entry) for name, entry in stored.items()}
        except (ValueError, json.JSONDecodeError) as error:
            raise UsageError(f"Cannot read {path}: {error}. Download it again.") from error
    return tensors


def write(writer: Any, path: Path, tensors: dict[str, tuple[Tensor, str]]) -> None:
    """Write the writer's settings, then each tensor as "f16" or "f32"."""
    types: dict[str, np.dtype[Any]] = {"f16": np.dtype(np.float16), "f32": np.dtype(np.float32)}
    for name, (tensor, precision) in tensors.items():
        size = int(np.prod(tensor.shape)) * types[precision].itemsize
        writer.add_tensor_info(name, tensor.shape, types[precision], size)
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for tensor, precision in tensors.values():
        writer.write_tensor_data(np.ascontiguousarray(tensor.read(), types[precision]))
    writer.close()


def stored_tensor(name: str, entry: Any) -> Tensor:
    def read() -> Array:
        raw = entry.mmap_bytes()
        if entry.dtype == "BF16":  # the upper half of a float32, which NumPy has no type for
            values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        elif entry.dtype in ("F16", "F32"):
            values = raw.view(np.float16 if entry.dtype == "F16" else np.float32)
        else:
            raise not_exported(f"{entry.dtype} weights ({name})")
        return np.asarray(values, np.float32).reshape(entry.shape)

    return Tensor(tuple(entry.shape), read)
