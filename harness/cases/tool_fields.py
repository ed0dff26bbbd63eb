"""Tools, calls, formats and thinking, under the names that any route's body gives them."""

import json
from typing import Any

from harness.core.tools import GrammarFormat, NamedTool, SchemaFormat, Tool, ToolCall

THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")
_SCHEMAS = ("format", "json_schema", "guided_json", "json")


def tool_fields(name: str, value: Any) -> dict[str, Any] | None:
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


def read_call(given: Any) -> ToolCall:
    match given:
        case {"function": {"name": name} as function} | ({"name": name} as function):
            arguments = function.get("arguments", function.get("input", {}))
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            return ToolCall(name=name, arguments=arguments, id=given.get("id"))
    raise ValueError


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
