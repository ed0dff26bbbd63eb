"""The `mlx-vlm-server` engine: mlx-vlm's own server, with its caches on."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.core.checkpoint import Checkpoint
from harness.core.engine import Setup
from harness.engines.http.dialects import FILTERS, STANDARD, USUAL_FIELDS, Dialect, same
from harness.engines.http.flags import ADDRESS, flags, spelled
from harness.engines.mlx_vlm.modes import SERVER
from harness.engines.mlx_vlm.spec import (
    NOT_GENERATION,
    OUT_OF_SCOPE,
    OWN_TWINS,
    PACKAGE,
    PREPARING,
    STANDARD_MODELS,
    architectures,
    prepare,
    settings,
)
from harness.engines.spec import ServerRecipe, Spec
from harness.engines.workers.launcher import IF_SAFE

_WINDOWS = tuple(f"{kind}_context_size" for kind in ("repetition", "frequency", "presence"))
DIALECT = Dialect(
    "mlx-vlm",
    STANDARD | FILTERS | same("repetition_penalty") | {"penalty_window": _WINDOWS},
    fields=USUAL_FIELDS | {"thinking": "enable_thinking", "thinking_budget": "thinking_budget"},
    not_crashes={
        "Failed to load model": "unreachable",  # it loads a model when first asked
        "not supported on the batch path|divisible by the quantization group size": "refused",
    },
    thinks=False,
    title="MLX-VLM",
    # It lists whatever is in the download cache, and loads any name that it is sent.
    loaded_model=lambda pages: pages.at("/health", "loaded_model", kind=str),
    describe=lambda pages, model: {
        "version": pages.at("/openapi.json", "info", "version"),
        "context": pages.at("/health", "effective_context_limit", kind=int),
    },
)
# Variables and not flags, because a release ignores a variable that it does not know.
_VARIABLES = {
    "APC_ENABLED": "1",
    "APC_DISK_ENABLED": "0",  # or a new process would start with the last one's cache
    "TOP_LOGPROBS_K": str(DIALECT.max_logprobs),
    "MLX_VLM_PRELOAD_MODEL": "<weights>",
    "PRELOAD_MODEL": "<weights>",
}
_ON_DISK = {"APC_DISK_ENABLED": "1", "APC_DISK_PATH": "<kept>"}
_TYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}  # coarsest first
_PRELOAD = (
    *("fastapi.openapi.utils", "fastapi.responses", "uvicorn.protocols.http.auto"),
    # Only where the server is a package, which `python -m` imports before it reads any flag.
    *(f"{IF_SAFE}mlx_vlm.server.app", f"{IF_SAFE}{__package__}.preload"),
)


def _recipe(setup: Setup) -> ServerRecipe:
    chosen = flags(setup, {"trust-remote-code": setup.card.trust_remote_code})
    named = {name: name.replace("_", "-") for name in PREPARING}
    base = prepare(
        setup.replace(options={k: chosen.pop(v) for k, v in named.items() if v in chosen})
    )
    found, folder = base.environment, base.files["weights"]
    if "draft" in base.files:
        chosen["draft-model"] = "<draft>"
    found = found.noting("Its prefix cache is turned on, in memory only, if it has one.")
    step, files, variables = chosen.get("prefill-step-size"), base.files, _VARIABLES
    if chosen.pop("disk-cache", False):
        kept = tempfile.mkdtemp(prefix="vlm-harness-cache-")  # for all starts by this recipe
        atexit.register(shutil.rmtree, kept, ignore_errors=True)
        files, variables = files | {"kept": Path(kept)}, variables | _ON_DISK
    return ServerRecipe(
        ["<python>", "-m", "mlx_vlm.server", *spelled(chosen | ADDRESS)],
        DIALECT,
        model="<weights>",
        variables=variables,
        info={
            "precision": None if base.conversions else _precision(folder, chosen.get("kv-bits")),
            "prefill_step": step if isinstance(step, int) else None,
        },
        files=files,
        conversions=base.conversions,
        environment=replace(found, preload=found.preload + _PRELOAD),
    )


def _precision(folder: Path, kv_bits: object) -> str | None:
    """The server does not say, but it computes in the type that the weights are stored in."""
    from harness.checkpoints.float32 import stored_types

    stored_bits = Checkpoint(folder).config.get("quantization", {}).get("bits")
    if bits := [b for b in (stored_bits, kv_bits) if isinstance(b, int | float)]:
        return f"{min(bits):g}bit"
    stored = stored_types(folder)
    return next((name for code, name in _TYPES.items() if code in stored), None)


_LACKS = r"Model type (?P<type>\S+) not supported"
ENGINES = [
    Spec(
        "mlx-vlm-server",
        _recipe,
        PACKAGE,
        lacks_model=_LACKS,
        modes=SERVER,
        serves=True,
        architectures=architectures,
        settings=partial(settings, of_server=True),
        own_twins=OWN_TWINS,
        not_generation=NOT_GENERATION,
        out_of_scope=OUT_OF_SCOPE,
        standard_models=STANDARD_MODELS,
    )
]
DIALECTS = [DIALECT]
