"""An engine is sent only what it says that it takes."""

from typing import get_args

import pytest

from harness.core import plain
from harness.core.cards import Card
from harness.core.engine import EngineInfo, Setup, Wire
from harness.core.generation import Generation, Probe
from harness.core.request import (
    Capability,
    Image,
    Message,
    Request,
    Sampling,
    assistant,
    prompt,
    system,
    user,
)
from harness.core.tools import GrammarFormat, NamedTool, SchemaFormat, Tool, ToolCall
from harness.engines.base import Engine
from harness.engines.http.engine import client_settings
from harness.engines.http.settings import ServerSettings

USES = {
    "tools": {"tools": [Tool(name="click")]},
    "tool_choice": {"tool_choice": NamedTool(name="click")},
    "parallel_tool_calls": {"parallel_tool_calls": False},
    "tool_calls": {
        "messages": [Message(role="assistant", parts=(), tool_calls=[ToolCall(name="click")])]
    },
    "reasoning": {"messages": [Message(role="assistant", parts=("a",), reasoning="b")]},
    "json_mode": {"response_format": "json"},
    "json_schema": {"response_format": SchemaFormat(json_schema={})},
    "grammar": {"response_format": GrammarFormat(grammar='root ::= "a"')},
    "thinking": {"thinking": False},
    "thinking_budget": {"thinking_budget": 0},
    "model": {"model": "other"},
    "extra": {"extra": {"extra": 1}},
}


class Taking(Engine):
    def __init__(self, *takes):
        self.info = EngineInfo(takes=takes)

    def generate(self, request, probe):
        return Generation(text="sent")

    def close(self):
        pass


@pytest.mark.parametrize("name", get_args(Capability))
def test_a_field_that_is_not_declared_is_named_and_never_sent(name):
    request = prompt("Hi").replace(**USES[name])
    failure = Taking(*set(USES) - {name}).attempt(request, Probe())
    assert (failure.kind, failure.message) == ("unsupported", f"The engine takes no {name}")
    assert Taking(name).attempt(request, Probe()).text == "sent"
    assert Request.model_validate_json(request.model_dump_json(exclude_defaults=True)) == request


def test_a_request_keeps_the_fingerprint_that_baselines_hold():
    turns = (system("s"), user(Image(digest="ab"), "x"), assistant("y"), user())
    assert Request(messages=turns, stream=True).fingerprint() == "4e9297a24290485d"


@pytest.mark.parametrize("record", [Request, Message, Sampling, Tool, ToolCall, Generation, Probe])
def test_a_plain_form_has_the_fields_of_its_record(record):
    form = getattr(plain, "Plain" + record.__name__.replace("ToolCall", "Call"))
    assert set(form.__annotations__) == set(record.__annotations__) - {"mode", "script"}


def test_a_server_is_described_by_the_declared_settings():
    wire = Wire(dialect="openai", route="/", model="m", names={})
    settings = client_settings(Setup(engine="cmd:x", card=Card()), EngineInfo(wire=wire))
    assert set(settings) == set(ServerSettings.__annotations__)
