"""A conversation, its tools and its answer's format, as each of the four routes spells them."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from harness.core.plain import Json, PlainCall, PlainMessage, PlainRequest
from harness.engines.http.settings import ServerSettings
from harness.engines.workers.protocol import UnsupportedError
from harness.engines.workers.requests import image_url, images_in, marked, typed

IMAGE_PLACE = "[img]"  # Ollama's


def chat(request: PlainRequest, urls: Iterator[str], server: ServerSettings) -> Json:
    fields = server["fields"]

    def turn(message: PlainMessage) -> Json:
        calls = [
            {"id": c["id"], "type": "function", "function": given(c, "name", "arguments")}
            for c in message["tool_calls"]
        ]
        content = _content(message, "text", lambda: image_url(next(urls)))
        beside = {
            fields.get("reasoning", "").rpartition(".")[2]: message["reasoning"],
            "tool_calls": calls or None,
            "tool_call_id": message["tool_call_id"],
            "name": message["tool_name"],
        }
        is_silent = calls and not message["parts"]
        return {"role": message["role"], "content": None if is_silent else content} | given(beside)

    choice, form = request["tool_choice"], _response_format(request)
    if form and "schema" in form:
        schema = {name: value for name, value in form.items() if name != "type"}
        form = {"type": "json_schema", "json_schema": schema}
        if fields["json_schema"] != "response_format":  # it is an addition to the JSON mode
            form = {
                "type": "json_object",
                fields["json_schema"].rpartition(".")[2]: schema["schema"],
            }
    return {
        "messages": [turn(message) for message in _with_call_ids(request)],
        "tools": _function_tools(request),
        "tool_choice": {"type": "function", "function": choice}
        if isinstance(choice, dict)
        else choice,
        "parallel_tool_calls": request["parallel_tool_calls"],
        "response_format": form,
    }


def responses(request: PlainRequest, urls: Iterator[str], server: ServerSettings) -> Json:
    items: list[Json] = []
    for place, message in enumerate(_with_call_ids(request)):
        role = message["role"]
        text = "output_text" if role == "assistant" else "input_text"
        content = _content(message, text, lambda: {"type": "input_image", "image_url": next(urls)})
        if message["reasoning"] is not None:
            thought = [{"type": "reasoning_text", "text": message["reasoning"]}]
            items += [{"type": "reasoning", "id": f"rs_{place}", "summary": [], "content": thought}]
        if role == "tool":
            call = message["tool_call_id"]
            items += [{"type": "function_call_output", "call_id": call, "output": content}]
        elif message["parts"] or not message["tool_calls"]:
            items += [{"type": "message", "role": role, "content": content}]
        items += [
            {"type": "function_call", "call_id": c["id"], **given(c, "name", "arguments")}
            for c in message["tool_calls"]
        ]
    choice, form = request["tool_choice"], _response_format(request)
    return {
        "instructions": _take_system(items),
        "input": items,
        "tools": [{"type": "function", **given(tool)} for tool in request["tools"]] or None,
        "tool_choice": {"type": "function", "name": choice["name"]}
        if isinstance(choice, dict)
        else choice,
        "parallel_tool_calls": request["parallel_tool_calls"],
        "text": form and {"format": form},
    }


def messages(request: PlainRequest, urls: Iterator[str], server: ServerSettings) -> Json:
    turns: list[Json] = []
    results: list[Json] = []  # those of one turn's calls go back together, as one user turn
    for message in _with_call_ids(request):
        content = _content(message, "text", lambda: _image_source(next(urls)))
        if message["role"] == "tool":
            if not results:
                turns.append({"role": "user", "content": results})
            call = message["tool_call_id"]
            results.append({"type": "tool_result", "tool_use_id": call, "content": content})
            continue
        results = []
        if message["reasoning"] is not None or message["tool_calls"]:
            thought = {"type": "thinking", "thinking": message["reasoning"], "signature": ""}
            content = [
                *([] if message["reasoning"] is None else [thought]),
                *([{"type": "text", "text": content}] if isinstance(content, str) else content),
                *(
                    {"type": "tool_use", "id": c["id"], "name": c["name"], "input": _arguments(c)}
                    for c in message["tool_calls"]
                ),
            ]
        turns.append({"role": message["role"], "content": content})
    tools = [
        given(tool, "name", "description", "strict")
        | {"input_schema": tool["parameters"] or {"type": "object"}}
        for tool in request["tools"]
    ]
    choice, parallel = request["tool_choice"], request["parallel_tool_calls"]
    chosen: Json = {"type": "any" if choice == "required" else choice or "auto"}
    if isinstance(choice, dict):
        chosen = {"type": "tool", "name": choice["name"]}
    if parallel is not None:
        chosen["disable_parallel_tool_use"] = not parallel
    switch, budget = request["thinking"], request["thinking_budget"]
    thinking = {"type": "disabled" if switch is False else "enabled", "budget_tokens": budget}
    form = _response_format(request)
    return {
        "system": _take_system(turns),
        "messages": turns,
        "tools": tools or None,
        "tool_choice": None if choice is None and parallel is None else chosen,
        "thinking": None if switch is None and budget is None else given(thinking),
        "output_config": form and {"format": given(form, "type", "schema")},
    }


def ollama(request: PlainRequest, urls: Iterator[str], server: ServerSettings) -> Json:
    called = {c["id"]: c["name"] for one in request["messages"] for c in one["tool_calls"]}

    def turn(message: PlainMessage) -> Json:
        calls = [
            given(c, "id") | {"function": {"name": c["name"], "arguments": _arguments(c)}}
            for c in message["tool_calls"]
        ]
        call = message["tool_call_id"]
        beside = {
            "thinking": message["reasoning"],
            "tool_calls": calls or None,
            "tool_call_id": call,
            "tool_name": message["tool_name"] or (call and called.get(call)),
        }
        return _ollama_message(message, server["places_images"]) | given(beside)

    form = _response_format(request)
    return {
        "messages": [turn(message) for message in request["messages"]],
        "tools": _function_tools(request),
        "format": form and form.get("schema", "json"),
        "think": request["thinking"],
        # Left to itself, Ollama drops what does not fit its context and says nothing.
        "truncate": False,
        "shift": False,
    }


# Each gives a body's fields. Those that are None are not sent.
WRITERS = {"responses": responses, "messages": messages, "ollama": ollama}


def given(fields: Mapping[str, object], *names: str) -> Json:
    """The fields that have a value, out of these or out of all."""
    return {name: fields[name] for name in names or fields if fields[name] is not None}


def needs_placing(message: PlainMessage) -> bool:
    """Whether some text comes before an image."""
    images = images_in(message["parts"])
    return message["parts"][: len(images)] != images


def _content(message: PlainMessage, text: str, image: Callable[[], Json]) -> str | list[Json]:
    parts = message["parts"]
    # Some servers take a list of parts from the user alone.
    if message["role"] != "user" and len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    return typed(parts, image, text)


def _image_source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _take_system(turns: list[Json]) -> Any:
    return turns.pop(0)["content"] if turns and turns[0].get("role") == "system" else None


def _function_tools(request: PlainRequest) -> list[Json] | None:
    return [{"type": "function", "function": given(tool)} for tool in request["tools"]] or None


def _response_format(request: PlainRequest) -> Json | None:
    """As the Responses route has it. No route has a place of its own for a grammar."""
    form = request["response_format"]
    if isinstance(form, str):
        return {"type": "json_object"}
    if form and "json_schema" in form:
        return {"type": "json_schema", "schema": form["json_schema"]} | given(
            form, "name", "strict"
        )
    return None


def _arguments(call: PlainCall) -> Json:
    try:
        arguments = json.loads(call["arguments"])
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise UnsupportedError(
            f"The route takes arguments as a JSON object, and those of {call['name']} are not one"
        )
    return arguments


def _with_call_ids(request: PlainRequest) -> Iterator[PlainMessage]:
    """The turns, with an id for each call that has none. Results then answer the calls in order."""
    unanswered: list[str | None] = []
    for place, message in enumerate(request["messages"]):
        # Nine letters and digits, which Mistral's templates insist on.
        calls: list[PlainCall] = [
            call | {"id": call["id"] or f"c{place:04}{number:04}"}
            for number, call in enumerate(message["tool_calls"])
        ]
        unanswered = [call["id"] for call in calls] or unanswered
        answered = message["tool_call_id"]
        if message["role"] == "tool" and unanswered:
            answered = answered or unanswered[0]
            unanswered = [call for call in unanswered if call != answered]
        yield message | {"tool_calls": calls, "tool_call_id": answered}


def _ollama_message(message: PlainMessage, places_images: bool | None) -> Json:
    parts = message["parts"]
    images = images_in(parts)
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
        "content": marked(parts, marker),
        "images": [base64.b64encode(image["data"]).decode() for image in images],
    }
