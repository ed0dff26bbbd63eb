"""The other ways of using llama.cpp, as options of its three engines."""

from typing import Any

from harness.core.engine import Mode
from harness.engines.http.dialects import OWN_ROUTES
from harness.engines.http.flags import UNKNOWN_FLAG

_FILTERS = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}
_Q8_0 = 8  # ggml's number for the type


def _with(noise: str | None = None, **options: Any) -> Mode:
    return Mode(options=options, noise=noise, unsupported_if=UNKNOWN_FLAG)


def _drafting(precision: str) -> Mode:
    """A twin is seldom sure of a token, and the server would then draft none."""
    return _with(draft=precision, draft_p_min=0).replace(counts_drafts=True)


def _defaults(temperature: float, penalty: float) -> Mode:
    values = {"temperature": temperature, "repetition_penalty": penalty, **_FILTERS}
    return Mode(generation={}, defaults=values)


# A product with quantised weights rounds its other factor to 8 bits too.
_WEIGHTS = {
    "converted": _with(precision="f32"),
    "converted-twice": _with(precision="f16+f16"),
    "bfloat16": _with(precision="bf16"),
    "8bit": _with("q8_0", precision="q8_0"),
    "4bit": _with("q8_0", precision="q4_k_m"),
    "8bit-dequantised": _with(precision="q8_0+f16"),
    "4bit-dequantised": _with(precision="q4_k_m+f16"),
}
_PYTHON = _WEIGHTS | {
    "kv-8bit": _with(type_k=_Q8_0, type_v=_Q8_0, flash_attn=True),
    "kv-bounded": _with(n_ctx=4096),
    "image-url": _with(images="url"),
}
API = _PYTHON | {
    "good-draft": _with(draft="good"),
    "bad-draft": _with(draft="bad"),
    "thread": _with(thread=True),
    "overrides": Mode(),
    "defaults": _defaults(0.2, 1.0),
}
PYTHON_SERVER = _PYTHON | {
    "prefill": _with(n_batch=13),
    "bad-draft": _with(draft_model="prompt-lookup-decoding"),
    "defaults": _defaults(0.8, 1.1),
}
SERVER = {
    **_WEIGHTS,
    **OWN_ROUTES,
    "kv-8bit": _with(cache_type_k="q8_0", cache_type_v="q8_0"),
    "kv-bounded": _with(ctx_size=4096),
    "prefill": _with(batch_size=13, ubatch_size=13),
    "prompt-cache": Mode(),
    "good-draft": _drafting("f16"),
    "bad-draft": _drafting("q4_k_m"),
    "command-line": _with(command=True),
    "defaults": _defaults(0.8, 1.0),
}
