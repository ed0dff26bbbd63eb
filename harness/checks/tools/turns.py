"""The turns that a twin is made to say, and the tools that they call."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from harness.core.request import Message
from harness.core.tools import JsonSchema, Tool, ToolCall

THOUGHT, TEXT, VALUE = "The sun is in the yard.", "Read this page.", "red door"
STRING: JsonSchema = {"type": "string"}


class Argument(NamedTuple):
    name: str
    schema: JsonSchema
    value: JsonValue


@dataclass(frozen=True)
class Call:
    arguments: tuple[Argument, ...] = (Argument("word", STRING, VALUE),)
    name: str = "look"
    left_out: tuple[str, ...] = ()  # parameters that the tool has too. All are then optional.

    @property
    def tool(self) -> Tool:
        schemas = {one.name: one.schema for one in self.arguments}
        parameters: JsonSchema = {
            "type": "object",
            "properties": {**dict.fromkeys(self.left_out, STRING), **schemas},
            "required": [] if self.left_out else [*schemas],
        }
        if any("$ref" in schema for schema in schemas.values()):
            parameters["$defs"] = DEFINITIONS
        return Tool(name=self.name, description="Read a page.", parameters=parameters)

    def made(self, number: int = 0) -> ToolCall:
        """Its id has nine letters and digits, which some templates insist on."""
        values = json.dumps({one.name: one.value for one in self.arguments}, ensure_ascii=False)
        return ToolCall(name=self.name, arguments=values, id=f"call{number:05}")


@dataclass(frozen=True)
class Turn:
    calls: tuple[Call, ...] = ()
    text: str = ""
    reasoning: str = ""

    @property
    def tools(self) -> tuple[Tool, ...]:
        """A turn that calls nothing is offered a tool all the same."""
        return tuple({call.name: call.tool for call in self.calls or (Call(),)}.values())

    @property
    def message(self) -> Message:
        return Message(
            role="assistant",
            parts=(self.text,) if self.text else (),
            reasoning=self.reasoning or None,
            tool_calls=[call.made(number) for number, call in enumerate(self.calls)],
        )


DEFINITIONS: JsonSchema = {
    "Count": {"type": "integer"},
    "Place": {"type": "object", "properties": {"row": {"type": "integer"}}, "required": ["row"]},
}
OTHER_CALL = Call((Argument("line", STRING, "salt"),), "say")
