"""LM Studio's server. It is reached by URL."""

from harness.engines.http.dialects import STANDARD, TOOLS_AND_JSON, Dialect, same

DIALECTS = [
    Dialect(
        "lm-studio",
        STANDARD | same("top_k") | {"repetition_penalty": ("repeat_penalty",)},
        fields=TOOLS_AND_JSON | {"tool_choice": "tool_choice"},
        features=("stream", "overlap"),
        seeds=2**31,
        owner="organization_owner",
    )
]
