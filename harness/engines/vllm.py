"""vLLM's server. It is reached by URL or started with `cmd:`."""

from harness.engines.http.dialects import FILTERS, STANDARD, Dialect, same

DIALECTS = [
    Dialect(
        "vllm",
        STANDARD | FILTERS | same("repetition_penalty"),
        shows=("prompt_ids",),
        top_k_off=-1,
        own_window=0,
        penalty_note="The repetition penalty counts the prompt; the other two count only output.",
        owner="vllm",
        describe=lambda pages, model: {
            "version": pages.at("/version", "version"),
            "context": pages.listed(model, "max_model_len", int),
        },
    )
]
