"""The time and memory of an audit of a large checkpoint, beside those of only reading it."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mlx.core as mx

from benchmarks.figures import Figure
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.jobs.audit.architecture import expected_tensors
from harness.jobs.audit.read_folder import read_folder

# 10 GB in bfloat16. Its largest tensor takes 67 MB in float32.
_TEXT = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 75}
_HEADS = {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128}
_SHARDS = 40
_READ = """
import pathlib, sys
from harness.jobs.audit.contents import Contents
from harness.jobs.audit.read_safetensors import read_tensors
for folder in sys.argv[1:]:
    read_tensors(pathlib.Path(folder), contents := Contents("safetensors"), {})
    for tensor in contents.tensors:
        tensor.read()
"""


def synthetic(folder: Path) -> None:
    shutil.copytree(checkpoint(find_card("tiny-idefics3")), folder)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= _TEXT | _HEADS
    (folder / "config.json").write_text(json.dumps(config))
    tensors = expected_tensors(read_folder(folder))[0]
    (folder / "model.safetensors").unlink()
    noise = mx.random.normal([max(math.prod(one.shape) for one in tensors)]).astype(mx.bfloat16)
    for shard in range(_SHARDS):
        held = {
            t.name: noise[: math.prod(t.shape)].reshape(t.shape) for t in tensors[shard::_SHARDS]
        }
        mx.save_safetensors(str(folder / f"model-{shard + 1:05}-of-{_SHARDS:05}"), held)


def cost(*words: object) -> tuple[float, float]:
    """A Python process's seconds on the CPU, and its peak of memory in GB."""
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        synthetic(model := Path(scratch, "model"))
        audit = ("-m", "harness", "audit", model, "--out", Path(scratch, "out"))
        for name, source in (("alone", ()), ("against a source", ("--source", model))):
            reading, _ = cost("-c", _READ, model, *source[1:])
            seconds, memory = cost(*audit, *source)
            yield Figure(
                f"Auditing 10 GB {name} over reading it ({reading:.0f} s)",
                seconds / reading,
                most=2,
            )
            yield Figure(f"Auditing 10 GB {name}: peak memory in GB", memory, most=1.5)
