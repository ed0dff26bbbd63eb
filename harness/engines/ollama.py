"""Ollama, through its native chat route. It is reached by URL or started with `cmd:`."""

from typing import Any

from harness.core.engine import Mode
from harness.core.plain import MAX_OUTPUT_TOKENS
from harness.engines.http.bodies import EFFORT
from harness.engines.http.dialects import FILTERS, STANDARD, TOOLS_AND_JSON, Dialect, Pages


def _describe(pages: Pages, model: str) -> dict[str, Any]:
    facts = {"version": pages.at("/api/version", "version")}
    for tag in pages.at("/api/tags", "models", kind=list) or []:
        match tag:
            case {"name": name, "details": {"quantization_level": str(level)}}:
                facts |= {"precision": level} if name in (model, f"{model}:latest") else {}
    return facts


DIALECTS = [
    Dialect(
        "ollama",
        {name: fields for name, fields in STANDARD.items() if name != "logit_bias"}
        | FILTERS
        | {"max_tokens": ("num_predict",)}
        | {"repetition_penalty": ("repeat_penalty",), "penalty_window": ("repeat_last_n",)},
        fields=TOOLS_AND_JSON | {"reasoning": "messages.reasoning", "thinking": EFFORT},
        wire="ollama",
        whole_history=MAX_OUTPUT_TOKENS,
        seeds=2**31,
        route="/api/chat",
        pages={"/api/version": "version", "/api/tags": "models"},
        has_schema=False,
        modes={"chat-route": Mode(options={"route": "chat"})},
        describe=_describe,
    )
]
