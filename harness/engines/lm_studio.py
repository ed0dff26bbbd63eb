"""LM Studio's server. It is reached by URL."""

from harness.engines.http.dialects import STANDARD, Dialect, same

DIALECTS = [
    Dialect(
        "lm-studio",
        STANDARD | same("top_k") | {"repetition_penalty": ("repeat_penalty",)},
        features=("stream", "overlap"),
        seeds=2**31,
        owner="organization_owner",
    )
]
