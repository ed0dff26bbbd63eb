"""Any route's body in the harness's own terms, with the names of what those cannot hold."""

import json
from collections.abc import Mapping
from typing import Any

from harness.cases.chat_body import Settings
from harness.cases.pasted.conversation import Conversation
from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.request import Image, Request
from harness.core.tools import GrammarFormat, NamedTool, SchemaFormat, Tool
from harness.core.written import RouteName

# Fields that hold others: Ollama's sampling values, and what a client or a template is handed.
_HOLDERS = (
    "options",
    "extra_body",
    "chat_template_kwargs",
    "text",
    "output_config",
    "structured_outputs",
)
_SCHEMAS = ("format", "json_schema", "guided_json", "json")


def translated(
    body: Json, route: RouteName, images: Mapping[str, Image]
) -> tuple[Request, list[str]]:
    rest, conversation, settings = dict(body), Conversation(images), Settings(lenient=True)
    messages = conversation.take(rest, route)
    uncarried, fields = conversation.uncarried, Json()
    for outer, held in rest.items():
        is_holder = outer in _HOLDERS and isinstance(held, dict)
        for name, value in held.items() if is_holder else [(outer, held)]:
            try:
                if (found := _fields(name, value)) is not None:
                    Request(messages=(), **found)
                    if any(fields.get(key, one) != one for key, one in found.items()):
                        raise ValueError("one setting has two values")
                    fields |= found
                elif is_holder and outer not in _HOLDERS[:2]:
                    raise ValueError("no engine has this field")
                else:
                    settings.take(name, value)
            except (UsageError, ValueError):
                uncarried.append(f"{outer}.{name}" if is_holder else name)
    if not fields.get("tools"):  # without which these say nothing
        fields.pop("parallel_tool_calls", None)
        fields |= {"tool_choice": None} if fields.get("tool_choice") == "none" else {}
    request = settings.request(messages).replace(**fields)
    return request, [*dict.fromkeys(name[:80] for name in uncarried)]


def _fields(name: str, value: Any) -> dict[str, Any] | None:
    """What a field sets on a request. None if it is not about tools, formats or thinking."""
    match name, value:
        case "tools", [_, *_]:
            return {"tools": [*map(_tool, value)]}
        case "tool_choice", "auto" | {"type": "auto"} if not _is_serial(value):
            return {}
        case "tool_choice", _ if value is not None:
            serial = {"parallel_tool_calls": False} if _is_serial(value) else {}
            return {"tool_choice": _choice(value), **serial}
        case "parallel_tool_calls", bool():
            return {} if value else {name: value}
        case ("think" | "enable_thinking" | "thinking", bool()):
            return {"thinking": value}
        case "thinking", {"type": "enabled" | "disabled" as switch, **rest} if rest.keys() <= {
            "budget_tokens"
        }:
            return {"thinking": switch == "enabled", "thinking_budget": rest.get("budget_tokens")}
        case "thinking_budget" | "thinking_token_budget" | "thinking_budget_tokens", int():
            return {"thinking_budget": value}
        case "grammar", str() if value:
            return {"response_format": GrammarFormat(grammar=value)}
        case ("format", "" | {"type": "text"}) | ("truncate" | "shift" | "raw", False):
            return {}
        case _, _ if name in (*_SCHEMAS, "response_format", "output_format"):
            return _format(name, value)
    return None


def _format(name: str, value: Any) -> dict[str, Any] | None:
    match value:
        case {"type": "json_schema", "json_schema": {"schema": dict()} as given}:
            pass
        case {"type": "json_schema" | "json_object", "schema": dict()} as given:
            pass
        case "json" | {"type": "json_object"}:
            return {"response_format": "json"}
        case dict() if name in _SCHEMAS:
            given = {"schema": value}
        case str() if name in _SCHEMAS:
            given = {"schema": json.loads(value)}
        case _:
            return None
    named = {key: given[key] for key in ("name", "strict") if key in given}
    return {"response_format": SchemaFormat(json_schema=given["schema"], **named)}


def _tool(given: Any) -> Tool:
    match given:
        case {"function": dict(fields)}:
            pass
        case {"name": _, **rest} if rest.get("type") in (None, "function", "custom"):
            fields = {k: v for k, v in given.items() if k not in ("type", "cache_control")}
        case _:
            raise ValueError("the server runs this tool itself")
    return Tool(**{"parameters" if k == "input_schema" else k: v for k, v in fields.items()})


def _choice(given: Any) -> Any:
    match given:
        case {"function": {"name": name}} | {"name": name}:
            return NamedTool(name=name)
        case {"type": kind}:
            return "required" if kind == "any" else kind
    return given


def _is_serial(choice: Any) -> bool:
    return isinstance(choice, dict) and bool(choice.get("disable_parallel_tool_use"))
