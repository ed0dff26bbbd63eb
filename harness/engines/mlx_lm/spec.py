"""The `mlx-lm` engine: its Python API."""

import sys
from dataclasses import replace
from functools import partial

from harness.checkpoints.weights import checkpoint, sees
from harness.core.engine import Mode, Setup, UnsupportedModelError
from harness.engines.architectures import by_model_type
from harness.engines.environments.environments import Package, environment
from harness.engines.spec import Options, Spec, WorkerRecipe, read_options
from harness.engines.workers.launcher import IF_SAFE

PACKAGE = Package("mlx-lm", undeclared=("mlx",), cost="about 0.4 GB, and under a minute")
_CONVERT = ("<python>", "-m", "mlx_lm", "convert", "--hf-path", "<weights>", "--mlx-path", "<out>")
_HELPERS = ("__init__", "base", "cache", "activations", "*_utils", "*_layers", "gated_delta", "ssm")
_MODES = {
    "converted": Mode(options={"convert": [""]}),
    **{f"{n}bit": Mode(options={"convert": [f"-q --q-bits {n}"]}) for n in (8, 4)},
    **{
        f"{n}bit-dequantised": Mode(options={"convert": [f"-q --q-bits {n}", "-d"]}) for n in (8, 4)
    },
    "kv-8bit": Mode(options={"kv_bits": 8}, unsupported_if="NYI"),
    "kv-bounded": Mode(options={"max_kv_size": 4096}),
}


class _Options(Options):
    convert: list[str] = []  # the flags of each run of its converter, before it loads the model
    kv_bits: int | None = None
    max_kv_size: int | None = None


def _recipe(setup: Setup) -> WorkerRecipe:
    from harness.checkpoints.float32 import as_float32

    options, is_linux = read_options(setup, _Options), sys.platform == "linux"
    if sees(setup.card):
        raise UnsupportedModelError(f"mlx-lm takes no images, and {setup.card.name} does")
    weights = checkpoint(setup.card)
    return WorkerRecipe(
        "harness.engines.mlx_lm.worker:MlxLm",
        {"generate": options.model_dump(exclude_none=True, exclude={"exact", "convert"})},
        files={"weights": as_float32(weights) if is_linux else weights},
        conversions=tuple([*_CONVERT, *flags.split()] for flags in options.convert),
        environment=replace(
            environment(PACKAGE, setup, blas=is_linux), preload=(f"{IF_SAFE}mlx_lm",)
        ),
    )


ENGINES = [
    Spec(
        "mlx-lm",
        _recipe,
        PACKAGE,
        lacks_model=r"Model type (?P<type>\S+) not supported",
        modes=_MODES,
        architectures=partial(by_model_type, PACKAGE, "*.py", _HELPERS),
        not_generation=("benchmarks", "mlx_lm/examples"),
        out_of_scope={"training": ("mlx_lm/tuner", "mlx_lm/lora.py", "mlx_lm/fuse.py")},
        standard_models=("twin:llama", "twin:gemma3_text", "twin:qwen3_next"),
    )
]
