"""A request in a server's own words."""

import base64
import io
from typing import Any

import PIL.Image

from harness.core.engine import unsupported
from harness.core.request import DEFAULT_PENALTY_WINDOW, Image, Message, Request, Sampling
from harness.engines.http.dialects import Dialect

Json = dict[str, Any]

_OFF = Sampling()
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_HISTORY = ("penalty_window", "penalize_prompt")


def settings(request: Request, dialect: Dialect) -> tuple[Json, list[str]]:
    """Every sampling value under the server's name, and notes on those that changed meaning."""
    sampling, notes = request.sampling, []
    values = sampling.model_dump(mode="json")
    for name in Sampling.model_fields:
        is_off = getattr(sampling, name) == getattr(_OFF, name)
        if not (is_off or name in dialect.names or name in _HISTORY):
            raise unsupported(f"This {dialect.name} server has no field for {name}")
    if any(getattr(sampling, name) != getattr(_OFF, name) for name in _PENALTIES):
        notes += _check_history(sampling, dialect)
    window = DEFAULT_PENALTY_WINDOW if sampling.penalty_window is None else sampling.penalty_window
    values |= {
        "penalty_window": window or dialect.whole_history,
        "top_k": sampling.top_k or dialect.top_k_off,
        "seed": sampling.seed % dialect.seeds,
        "prefill_step": request.prefill_step,
        "longest_edge": request.longest_edge,
    }
    # An empty list of stop strings would replace the model's own on some servers.
    sent = {
        theirs: values[ours]
        for ours, fields in dialect.names.items()
        for theirs in fields
        if values[ours] not in (None, [], {})
    }
    return sent, notes


def chat_body(request: Request, dialect: Dialect, model: str, sent: Json) -> Json:
    stream = request.stream or request.cancel_after is not None
    body: Json = {"model": model, "stream": stream}
    if request.logprobs:
        if dialect.max_logprobs and request.logprobs > dialect.max_logprobs:
            raise unsupported(f"The server gives at most {dialect.max_logprobs} log-probabilities")
        body |= {"logprobs": True, "top_logprobs": request.logprobs}
    if dialect.wire == "ollama":
        # Left to itself, Ollama drops what does not fit its context and says nothing.
        messages = [_ollama_message(message) for message in request.messages]
        return body | {"messages": messages, "options": sent, "truncate": False, "shift": False}
    if stream and dialect.stream_usage:
        body["stream_options"] = {"include_usage": True}
    return body | {"messages": [_openai_message(m) for m in request.messages]} | sent


def _check_history(sampling: Sampling, dialect: Dialect) -> list[str]:
    own = {"penalty_window": dialect.own_window, "penalize_prompt": dialect.penalizes_prompt}
    for name in _HISTORY:
        if name not in dialect.names and getattr(sampling, name) not in (None, own[name]):
            raise unsupported(f"This {dialect.name} server has no field for {name}")
    if dialect.penalty_note:
        return [dialect.penalty_note]
    return [] if "penalty_window" in dialect.names else ["The server chose the penalty window."]


def _openai_message(message: Message) -> Json:
    # Some servers take a list of parts from the user alone.
    if message.role != "user" and len(message.parts) == 1 and isinstance(message.parts[0], str):
        return {"role": message.role, "content": message.parts[0]}
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": _data_uri(part)}}
        for part in message.parts
    ]
    return {"role": message.role, "content": content}


def _ollama_message(message: Message) -> Json:
    images = [part for part in message.parts if isinstance(part, Image)]
    # Images go before the text unless a marker holds their place.
    leading = all(isinstance(part, Image) for part in message.parts[: len(images)])
    marker = "" if leading else "[img]"
    return {
        "role": message.role,
        "content": "".join(part if isinstance(part, str) else marker for part in message.parts),
        "images": [base64.b64encode(image.read()).decode() for image in images],
    }


def _data_uri(image: Image) -> str:
    data = image.read()
    try:
        media = PIL.Image.open(io.BytesIO(data)).get_format_mimetype()
    except (OSError, ValueError, PIL.Image.DecompressionBombError):
        media = None  # a scenario sends broken files on purpose
    return f"data:{media or 'image/png'};base64,{base64.b64encode(data).decode()}"
