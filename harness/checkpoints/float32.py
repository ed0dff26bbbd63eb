"""A float32 copy of a checkpoint. On a CPU, MLX sends no other type through BLAS."""

import json
from pathlib import Path
from typing import Any

from gguf.utility import SafetensorsLocal
from safetensors import safe_open
from safetensors.numpy import save_file

from harness.checkpoints.gguf_source import stored_tensor
from harness.core.checkpoint import Checkpoint, require_memory
from harness.core.errors import UsageError
from harness.core.files import cached, stamps
from harness.core.record import digest


def as_float32(folder: Path) -> Path:
    """`folder` itself if its weights are already float32, or are quantised."""
    shards, types = sorted(folder.glob("*.safetensors")), stored_types(folder)
    if types <= {"F32"} or not types <= {"F32", "F16", "BF16"}:
        return folder
    require_memory(folder, "float32")
    # The weights apart from the settings, so that every longest edge shares one copy.
    weights = cached(
        "float32", f"weights-{digest(stamps(shards))}", lambda work: _convert(shards, work)
    )
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))

    def link(work: Path) -> None:
        for path in files:
            if path.name == "config.json":
                (work / path.name).write_text(json.dumps(_retyped(dict(Checkpoint(folder).config))))
            else:
                (work / path.name).symlink_to(weights / path.name if path in shards else path)

    return cached("float32", f"model-{digest(stamps(files))}", link)


def stored_types(folder: Path) -> set[str]:
    shards = folder.glob("*.safetensors")
    try:
        return {entry.dtype for path in shards for entry in SafetensorsLocal(path).tensors.values()}
    except ValueError as error:
        raise UsageError(f"Cannot read the weights in {folder}: {error}.") from error


def _convert(shards: list[Path], target: Path) -> None:
    for path in shards:
        stored = SafetensorsLocal(path).tensors
        tensors = {name: stored_tensor(name, entry).read() for name, entry in stored.items()}
        with safe_open(path, "numpy") as file:  # the metadata says whose layout the weights have
            save_file(tensors, target / path.name, metadata=file.metadata())


def _retyped(config: dict[str, Any]) -> dict[str, Any]:
    nested = {key: _retyped(value) for key, value in config.items() if isinstance(value, dict)}
    return config | nested | dict.fromkeys(config.keys() & {"dtype", "torch_dtype"}, "float32")
