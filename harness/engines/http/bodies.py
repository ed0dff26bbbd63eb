"""A request in a server's own words."""

from __future__ import annotations

from collections.abc import Sequence

from harness.core.plain import Json, PlainRequest, PlainSampling
from harness.core.routes import ROUTES
from harness.engines.http.routes import WRITERS, chat, given
from harness.engines.http.settings import ServerSettings
from harness.engines.workers.protocol import UnsupportedError
from harness.engines.workers.requests import is_penalised, is_streamed, penalty_window

TEMPLATE_THINKING = "chat_template_kwargs.enable_thinking"
EFFORT = "reasoning_effort"  # a thinking switch that takes a word
HISTORY = ("penalty_window", "penalize_prompt")  # they matter only beside a penalty


def settings(request: PlainRequest, server: ServerSettings) -> tuple[Json, list[str]]:
    """Every sampling value under the server's name, and notes on those that changed meaning."""
    sampling = request["sampling"]
    values = {
        **server["from_card"],
        **{name: value for name, value in {**request, **sampling}.items() if value is not None},
        "penalty_window": penalty_window(sampling) or server["whole_history"],
        "top_k": sampling["top_k"] or server["top_k_off"],
        "seed": sampling["seed"] % server["seeds"],
        **request["overrides"],
    }
    # An empty list of stop strings would replace the model's own on some servers.
    sent = {
        theirs: values[ours]
        for ours, fields in server["names"].items()
        for theirs in fields
        if values.get(ours) not in (None, [], {})
    }
    notes = _history_notes(sampling, server) if is_penalised(sampling) else []
    # A `body.` option replaces what every request says, and never the value under test.
    tested = {name for name, neutral in server["neutral"].items() if sampling.get(name) != neutral}
    kept = {f for ours in (*tested, *request["overrides"]) for f in server["names"].get(ours, ())}
    return sent | {name: value for name, value in server["body"].items() if name not in kept}, notes


def chat_body(
    request: PlainRequest, server: ServerSettings, sent: Json, urls: Sequence[str]
) -> Json:
    """`urls` stand for the request's images, on every route but Ollama's own."""
    wire, most = server["wire"], server["max_logprobs"]
    body: Json = {"model": request["model"] or server["model"], "stream": is_streamed(request)}
    if request["logprobs"]:
        if most and request["logprobs"] > most:
            raise UnsupportedError(f"The server gives at most {most} log-probabilities")
        body |= {"logprobs": True, "top_logprobs": request["logprobs"]}
    body |= given(WRITERS.get(wire, chat)(request, iter(urls), server))
    if wire == "ollama":
        body["options"] = sent
    elif wire in ROUTES:
        body |= {ROUTES[wire].names.get(name, name): value for name, value in sent.items()}
    else:
        wants_usage = body["stream"] and server["stream_usage"]
        body |= ({"stream_options": {"include_usage": True}} if wants_usage else {}) | sent
    return _merged(_merged(body, _extensions(request, server)), request["extra"])


def _extensions(request: PlainRequest, server: ServerSettings) -> Json:
    """What the route has no place for, in the fields that this server adds to it."""
    form, fields = request["response_format"], server["fields"]
    values = {"grammar": form.get("grammar") if isinstance(form, dict) else None}
    if server["wire"] not in ("messages", "ollama"):
        values |= given(request, "thinking", "thinking_budget")
    if request["thinking"] is None:
        # The user's option goes to any server, since some take more than they document.
        usual = "think" if server["wire"] == "ollama" else fields.get("thinking", TEMPLATE_THINKING)
        values["thinking"], fields = server["think"], fields | {"thinking": usual}
    if fields.get("thinking") == EFFORT and values.get("thinking") is not None:
        values["thinking"] = "medium" if values["thinking"] else "none"
    body: Json = {}
    for name, value in given(values).items():
        outer, _, inner = fields[name].partition(".")
        body = _merged(body, {outer: {inner: value} if inner else value})
    return body


def _merged(body: Json, more: Json) -> Json:
    both = (name for name in more if isinstance(body.get(name), dict))
    return body | more | {n: body[n] | more[n] for n in both if isinstance(more[n], dict)}


def _history_notes(sampling: PlainSampling, server: ServerSettings) -> list[str]:
    own = {"penalty_window": server["own_window"], "penalize_prompt": server["penalizes_prompt"]}
    for name in HISTORY:
        if name not in server["names"] and sampling.get(name) not in (None, own[name]):
            raise UnsupportedError(f"This {server['dialect']} server has no field for {name}")
    if server["penalty_note"]:
        return [server["penalty_note"]]
    return [] if "penalty_window" in server["names"] else ["The server chose the penalty window."]
