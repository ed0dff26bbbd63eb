"""The `mlx-vlm-server` engine: mlx-vlm's own server, with its caches on."""

from pathlib import Path

from gguf.utility import SafetensorsLocal

from harness.core.engine import Setup
from harness.engines.base import Engine
from harness.engines.http.dialects import MLX_VLM
from harness.engines.http.local import HOST, MODULE_WORKER, LocalServer, Recipe, flags, spelled
from harness.engines.mlx_vlm.spec import prepare
from harness.engines.process import Launch
from harness.stack.checkpoint import Checkpoint

# Variables and not flags, because a release ignores a variable that it does not know.
_SETTINGS = {
    "APC_ENABLED": "1",
    "APC_DISK_ENABLED": "0",  # or a new process would start with the last one's cache
    "TOP_LOGPROBS_K": str(MLX_VLM.max_logprobs),
}
_MODEL_VARIABLES = ("MLX_VLM_PRELOAD_MODEL", "PRELOAD_MODEL")
_TYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}  # coarsest first
_PRELOAD = ("fastapi.openapi.utils", "fastapi.responses", "uvicorn.protocols.http.auto")


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    chosen = flags(setup, {"trust-remote-code": setup.card.trust_remote_code})
    as_installed = chosen.pop("as-installed", False)
    found, folder = prepare(setup.replace(options={"as_installed": bool(as_installed)}))
    step = chosen.get("prefill-step-size")
    env = found.env | _SETTINGS | dict.fromkeys(_MODEL_VARIABLES, str(folder))
    return Recipe(
        # Left to itself it listens on every address.
        lambda port: ["mlx_vlm.server", *spelled(chosen | {"host": HOST, "port": port})],
        Launch(
            worker=MODULE_WORKER, python=found.python, preload=found.preload + _PRELOAD, env=env
        ),
        dialect=MLX_VLM,
        model=str(folder),
        precision=_precision(folder, chosen.get("kv-bits")),
        prefill_step=step if isinstance(step, int) else None,
        versions=found.versions,
        notes=(*found.notes, "Its prefix cache is turned on, in memory only, if it has one."),
    )


def _precision(folder: Path, kv_bits: object) -> str | None:
    """The server does not say, but it computes in the type that the weights are stored in."""
    stored_bits = Checkpoint(folder).config.get("quantization", {}).get("bits")
    if bits := [b for b in (stored_bits, kv_bits) if isinstance(b, int | float)]:
        return f"{min(bits):g}bit"
    shards = folder.glob("*.safetensors")
    stored = {entry.dtype for path in shards for entry in SafetensorsLocal(path).tensors.values()}
    return next((name for code, name in _TYPES.items() if code in stored), None)
