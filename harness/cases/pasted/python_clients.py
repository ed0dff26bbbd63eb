"""What a call of the OpenAI, Anthropic or Ollama client, or of an HTTP library, sends."""

import base64
import re
from typing import Any

from harness.cases.chat_messages import is_image_data
from harness.cases.pasted.python_files import Files
from harness.cases.pasted.python_schemas import Model
from harness.cases.pasted.values import Budget, Call, Unknown

# By the end of the method's name, since a report often leaves out how its client was made.
_SDK = re.compile(
    r"\.(chat\.completions|completions|responses|messages)"
    r"(?:\.with_\w+_response)?\.(create|stream|parse)$"
)
_OLLAMA = re.compile(r"(?:ollama|client)[^.]*(?:\.\w*Client\(\))?\.(chat|generate)$", re.IGNORECASE)
_HTTP = re.compile(r"\.(post|request|stream|Request)$")
_NOT_SENT = ("extra_headers", "extra_query", "extra_body", "timeout", "betas")
_LEFT_OUT = ("NOT_GIVEN", "not_given", "omit")
_OLLAMA_MESSAGE = ("role", "content", "thinking", "images", "tool_name", "tool_calls", "**")


def sends_request(name: str) -> bool:
    """Going only by the name of what is called."""
    return any(pattern.search(name) for pattern in (_SDK, _OLLAMA, _HTTP))


def request_of(
    name: str, args: list[Any], named: dict[str, Any], line: int, files: Files
) -> Call | None:
    if found := _SDK.search(name):
        return Call(
            "/v1/" + found[1].replace(".", "/"), _sdk_body(named, found[2], files.budget), line
        )
    if found := _OLLAMA.search(name):
        places = ("model", "messages") if found[1] == "chat" else ("model", "prompt", "suffix")
        given = dict(zip(places, args, strict=False)) | named
        return Call(f"/api/{found[1]}", _ollama_body(given, found[1], line, files), line)
    if found := _HTTP.search(name):
        places = ("url", "data", "json")
        has_verb = found[1] in ("request", "stream") or args[:1] == ["POST"]
        given = dict(zip(places, args[has_verb:], strict=False)) | named
        bodies = (given.get(key) for key in ("json", "data", "content", "body"))
        if (body := next((one for one in bodies if one is not None), None)) is not None:
            url = given.get("url")
            return Call(url if isinstance(url, str) else getattr(url, "ending", ""), body, line)
    return None


def _sdk_body(named: dict[str, Any], method: str, budget: Budget) -> dict[str, Any]:
    body = {
        name: value
        for name, value in named.items()
        if name not in _NOT_SENT
        and not (isinstance(value, Unknown) and value.name.rpartition(".")[2] in _LEFT_OUT)
    }
    if isinstance(model := body.get("response_format"), Model) and method != "create":
        budget.spend(model.cost)
        schema = {"schema": model.strict_schema(), "name": model.made.__name__, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
        body["stream"] = False
    extra = named.get("extra_body") or {}
    body |= {"stream": True} if method == "stream" else {}
    return body | (extra if isinstance(extra, dict) else {"extra_body": extra})


def _ollama_body(given: dict[str, Any], route: str, line: int, files: Files) -> dict[str, Any]:
    """This client leaves out what is None, and sends a file's content for its path."""

    def encoded(image: Any) -> Any:
        if isinstance(image, str) and is_image_data(image):
            return image
        data = image if isinstance(image, bytes) else files.content(image, line)
        return data if isinstance(data, Unknown) else base64.b64encode(data).decode()

    def with_images(fields: dict[str, Any]) -> dict[str, Any]:
        listed = fields.get("images")
        return (
            fields | {"images": [*map(encoded, listed)]}
            if isinstance(listed, list | tuple)
            else fields
        )

    def message(one: Any) -> Any:
        if not isinstance(one, dict):
            return one
        return with_images({key: one[key] for key in _OLLAMA_MESSAGE if one.get(key)})

    body = {"stream": False} | {name: value for name, value in given.items() if value is not None}
    if route == "generate":
        return with_images(body)
    if isinstance(turns := body.get("messages"), list | tuple):
        body["messages"] = [*map(message, turns)]
    return {"tools": []} | body
