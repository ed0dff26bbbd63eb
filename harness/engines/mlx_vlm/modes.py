"""The other ways of using mlx-vlm, as options of its two engines."""

from typing import Any

from harness.core.engine import Mode
from harness.engines.http.dialects import OWN_ROUTES
from harness.engines.http.flags import UNKNOWN_FLAG

_NO_DRAFTS = f"{UNKNOWN_FLAG}|rollback_speculative_cache|cache rollback|drafter is incompatible"
_NO_16_BITS = f"{UNKNOWN_FLAG}|only supports float32"  # MLX on a CPU, for a mixture of experts
_NO_EXPERTS = "No module named mlx_vlm.moe_offload|moe_offload.repack:"
_DRAFTERS = ("dflash2", "mtp", "eagle3", "dspark")
# Room for about one prompt, in short blocks.
_SMALL_CACHE: dict[str, Any] = {
    f"env.APC_{name}": value
    for name, value in (("BLOCK_SIZE", 8), ("NUM_BLOCKS", 24), ("CHECKPOINT_INTERVAL_TOKENS", 32))
}
_SAMPLED: dict[str, Any] = {"temperature": 1.5, "top_k": 4, "top_p": 0.9}


def _with(unsupported_if: str = UNKNOWN_FLAG, **options: Any) -> Mode:
    return Mode(options=options, unsupported_if=unsupported_if)


_BOTH = {
    "converted": _with(convert=[""]),
    "converted-twice": _with(convert=["", ""]),
    **{name: _with(_NO_16_BITS, convert=[f"--dtype {name}"]) for name in ("float16", "bfloat16")},
    **{f"{bits}bit": _with(convert=[f"-q --q-bits {bits}"]) for bits in (8, 4)},
    **{f"{bits}bit-dequantised": _with(convert=[f"-q --q-bits {bits}", "-d"]) for bits in (8, 4)},
    "offloaded": _with(_NO_EXPERTS, convert=[""], offload=True),
    "kv-8bit": _with(kv_bits=8, kv_group_size=32, quantized_kv_start=0),
    "kv-bounded": _with(max_kv_size=4096),
    "bad-draft": _with(_NO_DRAFTS, draft="bad"),
    **{f"bad-{kind}": _with(_NO_DRAFTS, draft="bad", drafter=kind) for kind in _DRAFTERS},
    "overrides": Mode(),
    "defaults": Mode(
        generation={}, defaults={"temperature": 0, "top_p": 1, "repetition_penalty": 1}
    ),
    "generation-config": Mode(generation=_SAMPLED | {"do_sample": True}, defaults=_SAMPLED),
    "declared-dependencies": _with(declared_only=True),
}
API = _BOTH | {
    "batch": _with(call="batch"),
    "batch-cached": _with(call="batch", caches=False, prefix_cache=True),
    "kv-rotating": _with(max_kv_size=96),
    "prompt-cache": _with(caches=False, prompt_cache=True),
    "prefix-cache": _with(caches=False, prefix_cache=True),
    "vision-cache": _with(caches=False, vision_cache=True),
    "good-draft": _with(_NO_DRAFTS, draft="good"),
    **{f"good-{kind}": _with(_NO_DRAFTS, draft="good", drafter=kind) for kind in _DRAFTERS},
    "thread": _with(call="thread"),
    "command-line": _with(call="command"),
    **{f"image-{form}": _with(images=form) for form in ("url", "data-uri", "pil")},
    **{form: _with(images=form) for form in ("frames", "video", "video-and-image", "sound")},
}
SERVER = {
    **_BOTH,
    **OWN_ROUTES,
    "prefill": _with(prefill_step_size=13),
    "prefix-cache": Mode(),
    "small-cache": _with(**_SMALL_CACHE),
    "disk-cache": _with(disk_cache=True),
    **{f"{name}-count": _with("HTTP 40[45]", route=name, way="counted") for name in OWN_ROUTES},
    "responses-stored": _with("HTTP 40[45]", route="responses", way="stored"),
    "switching": Mode(),
    "unloading": _with("HTTP 40[45]", after="/unload"),
    "cache-reset": _with("HTTP 40[45]", after="/v1/cache/reset"),
    **{f"image-{form}": _with(images=form) for form in ("url", "path")},
}
