"""SGLang's server. It is reached by URL or started with `cmd:`."""

from harness.engines.http.dialects import FILTERS, STANDARD, USUAL_FIELDS, Dialect, same

DIALECTS = [
    Dialect(
        "sglang",
        STANDARD | FILTERS | same("repetition_penalty"),
        fields=USUAL_FIELDS | {"grammar": "ebnf"},
        top_k_off=-1,
        own_window=0,
        strongest_penalty=2.0,
        owner="sglang",
        describe=lambda pages, model: {
            "version": pages.at("/get_server_info", "version"),
            "context": pages.listed(model, "max_model_len", int),
        },
    )
]
