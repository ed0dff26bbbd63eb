"""A request in a server's own words. `server` is what `http.engine.client_settings` gives."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence

from harness.core.routes import ROUTES, from_chat
from harness.engines.workers.protocol import Json, UnsupportedError
from harness.engines.workers.requests import is_penalised, is_streamed, penalty_window

IMAGE_PLACE = "[img]"  # Ollama's
HISTORY = ("penalty_window", "penalize_prompt")  # they matter only beside a penalty


def settings(request: Json, server: Json) -> tuple[Json, list[str]]:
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
    tested = {name for name, neutral in server["neutral"].items() if sampling[name] != neutral}
    kept = {f for ours in (*tested, *request["overrides"]) for f in server["names"].get(ours, ())}
    return sent | {name: value for name, value in server["body"].items() if name not in kept}, notes


def chat_body(request: Json, server: Json, sent: Json, urls: Sequence[str]) -> Json:
    """`urls` stand for the request's images, on every route but Ollama's own."""
    body: Json = {"model": server["model"], "stream": is_streamed(request)}
    think, most = server["think"], server["max_logprobs"]
    if request["logprobs"]:
        if most and request["logprobs"] > most:
            raise UnsupportedError(f"The server gives at most {most} log-probabilities")
        body |= {"logprobs": True, "top_logprobs": request["logprobs"]}
    if server["wire"] == "ollama":
        body |= {} if think is None else {"think": think}
        # Left to itself, Ollama drops what does not fit its context and says nothing.
        messages = [
            _ollama_message(message, server["places_images"]) for message in request["messages"]
        ]
        return body | {"messages": messages, "options": sent, "truncate": False, "shift": False}
    body |= {} if think is None else {"chat_template_kwargs": {"enable_thinking": think}}
    if body["stream"] and server["stream_usage"]:
        body["stream_options"] = {"include_usage": True}
    remaining = iter(urls)
    body |= {"messages": [_openai_message(m, remaining) for m in request["messages"]]} | sent
    return from_chat(body, ROUTES[server["wire"]]) if server["wire"] in ROUTES else body


def _history_notes(sampling: Json, server: Json) -> list[str]:
    own = {"penalty_window": server["own_window"], "penalize_prompt": server["penalizes_prompt"]}
    for name in HISTORY:
        if name not in server["names"] and sampling[name] not in (None, own[name]):
            raise UnsupportedError(f"This {server['dialect']} server has no field for {name}")
    if server["penalty_note"]:
        return [server["penalty_note"]]
    return [] if "penalty_window" in server["names"] else ["The server chose the penalty window."]


def _openai_message(message: Json, urls: Iterator[str]) -> Json:
    def image() -> Json:
        return {"type": "image_url", "image_url": {"url": next(urls)}}

    role, parts = message["role"], message["parts"]
    # Some servers take a list of parts from the user alone.
    if role != "user" and len(parts) == 1 and isinstance(parts[0], str):
        return {"role": role, "content": parts[0]}
    content = [{"type": "text", "text": p} if isinstance(p, str) else image() for p in parts]
    return {"role": role, "content": content}


def needs_placing(message: Json) -> bool:
    """Whether some text comes before an image."""
    is_text = [isinstance(part, str) for part in message["parts"]]
    return is_text != sorted(is_text)


def _ollama_message(message: Json, places_images: bool) -> Json:
    parts = message["parts"]
    images = [part for part in parts if not isinstance(part, str)]
    # Images go before the text unless a marker holds their place.
    marker = IMAGE_PLACE if needs_placing(message) else ""
    if marker and not places_images:  # a GGUF's own template puts them after it
        if parts[-len(images) :] != images:
            raise UnsupportedError(
                "With this model's template, Ollama cannot put text after an image"
            )
        marker = ""
    return {
        "role": message["role"],
        "content": "".join(part if isinstance(part, str) else marker for part in parts),
        "images": [base64.b64encode(image["data"]).decode() for image in images],
    }
