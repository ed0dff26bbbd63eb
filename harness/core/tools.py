"""Tools that a model may call, its calls, and the forms that its answer may be held to."""

from typing import Literal

from pydantic import JsonValue

from harness.core.record import Record

JsonSchema = dict[str, JsonValue]


class Tool(Record):
    name: str
    description: str | None = None
    parameters: JsonSchema | None = None
    strict: bool | None = None


class NamedTool(Record):
    """The tool choice that demands a call of this tool."""

    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


class ToolCall(Record):
    name: str
    # The text that came, valid JSON or not. Where a route sends an object, it is written as JSON.
    arguments: str = "{}"
    id: str | None = None


class SchemaFormat(Record):
    """The answer is JSON that fits the schema."""

    json_schema: JsonSchema
    name: str = "answer"
    strict: bool | None = None


class GrammarFormat(Record):
    """The answer fits the grammar, which is written in llama.cpp's GBNF."""

    grammar: str


# "json" is the JSON mode: the answer is any JSON object.
ResponseFormat = Literal["json"] | SchemaFormat | GrammarFormat
