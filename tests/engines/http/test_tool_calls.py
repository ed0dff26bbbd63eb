"""Tools, formats and thinking on each route: what is sent, and what is read back."""

import json

import pytest

from harness.cases.codes import draw_code
from harness.core.request import Message, Request, prompt, tool_result, user
from harness.core.tools import GrammarFormat, NamedTool, SchemaFormat, Tool, ToolCall

SCHEMA = {"type": "object", "properties": {"x": {"type": "integer"}}}
CLICK = ToolCall(name="click", arguments='{"x": 1}', id="a")
LOOK = ToolCall(name="look", arguments="{}", id="b")
ASKED = Request(
    messages=[
        user("Go."),
        Message(role="assistant", parts=(), reasoning="Hm.", tool_calls=[CLICK, LOOK]),
        tool_result(CLICK, "Done."),
        tool_result(LOOK, draw_code("A")),
    ],
    tools=[Tool(name="click", parameters=SCHEMA)],
    response_format=SchemaFormat(json_schema=SCHEMA),
    thinking=False,
    model="other",
    extra={"priority": 3},
)
TOOL = {"name": "click", "parameters": SCHEMA}


def function(call, arguments=None):
    return {"name": call.name, "arguments": call.arguments if arguments is None else arguments}


def item(call):
    return {"type": "function_call", "call_id": call.id, **function(call)}


def block(call):
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": parsed(call)}


def parsed(call):
    return json.loads(call.arguments)


def delta(*pieces):
    return {"choices": [{"delta": {"tool_calls": pieces}}]}


CHAT_CALLS = [{"id": c.id, "type": "function", "function": function(c)} for c in (CLICK, LOOK)]
OLLAMA_CALLS = [{"id": c.id, "function": function(c, parsed(c))} for c in (CLICK, LOOK)]
ENDING = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
REPLIES = {
    "chat whole": [
        {"choices": [{"message": {"tool_calls": CHAT_CALLS}, "finish_reason": "tool_calls"}]}
    ],
    "chat interleaved": [
        delta({"index": 0, "id": "a", "function": function(CLICK, '{"x"')}),
        delta({"index": 1, "id": "b", "function": function(LOOK)}),
        delta({"index": 0, "function": function(CLICK, ": 1}")}),
        ENDING,
    ],
    "chat unnumbered": [
        delta({"id": "a", "function": function(CLICK, '{"x"')}),
        delta({"function": {"arguments": ": 1}"}}, CHAT_CALLS[1]),
        ENDING,
    ],
    "responses whole": [{"status": "completed", "output": [item(CLICK), item(LOOK)]}],
    "responses streamed": [
        {"type": "response.output_item.added", "item": item(CLICK) | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", "delta": '{"x"'},
        {"type": "response.function_call_arguments.delta", "delta": ": 1}"},
        {"type": "response.output_item.done", "item": item(CLICK)},
        {"type": "response.output_item.done", "output_index": 1, "item": item(LOOK)},
        {"type": "response.completed", "response": {"output": [item(CLICK), item(LOOK)]}},
    ],
    "messages whole": [{"content": [block(CLICK), block(LOOK)], "stop_reason": "tool_use"}],
    "messages streamed": [
        {"index": 0, "content_block": block(CLICK) | {"input": {}}},
        *({"index": 0, "delta": {"partial_json": piece}} for piece in ('{"x"', ": 1}")),
        {"index": 1, "content_block": block(LOOK)},
        {"delta": {"stop_reason": "tool_use"}},
    ],
    "ollama whole": [{"message": {"tool_calls": OLLAMA_CALLS}, "done": True}],
    "ollama streamed": [*({"message": {"tool_calls": [c]}} for c in OLLAMA_CALLS), {"done": True}],
}


def on(route):
    return {"dialect": "ollama"} if route == "ollama" else {"route": route}


def sent(server, request, **how):
    server.ask(request, **how)
    return server.calls[-1].body


@pytest.mark.parametrize("name", REPLIES)
def test_calls_come_back_with_their_ids_and_ending(server, name):
    route, form = name.split()

    def reply(handler):
        if form == "whole":
            handler.send(200, REPLIES[name][0])
            return
        handler.begin()
        for event in REPLIES[name]:
            line = json.dumps(event).encode() + b"\n"
            handler.wfile.write(line) if route == "ollama" else handler.event(event)

    server.reply = reply
    got = server.ask(ASKED.replace(stream=form != "whole"), **on(route))
    assert (got.text, got.tool_calls, got.finish_reason) == ("", (CLICK, LOOK), "tool_calls")
    body = server.calls[-1].body
    assert (body["model"], body["priority"]) == ("other", 3)


def test_the_chat_route_is_sent_all_of_it(server):
    body = sent(server, ASKED.replace(tool_choice=NamedTool(name="click")))
    _, said, done, seen = body["messages"]
    assert said == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "Hm.",
        "tool_calls": CHAT_CALLS,
    }
    assert done == {"role": "tool", "content": "Done.", "tool_call_id": "a", "name": "click"}
    assert seen["content"][0]["image_url"]["url"].startswith("data:image/png")
    assert body["tools"] == [{"type": "function", "function": TOOL}]
    assert body["tool_choice"] == {"type": "function", "function": {"name": "click"}}
    assert body["response_format"]["json_schema"] == {"name": "answer", "schema": SCHEMA}
    assert body["chat_template_kwargs"] == {"enable_thinking": False}


def test_the_responses_route_is_sent_all_of_it(server):
    body = sent(server, ASKED.replace(tool_choice=NamedTool(name="click")), route="responses")
    _, thought, *calls, done, seen = body["input"]
    assert (thought["content"][0]["text"], calls) == ("Hm.", [item(CLICK), item(LOOK)])
    assert done == {"type": "function_call_output", "call_id": "a", "output": "Done."}
    assert seen["output"][0]["image_url"].startswith("data:image/png")
    assert body["tools"] == [{"type": "function", **TOOL}]
    assert body["tool_choice"] == {"type": "function", "name": "click"}
    assert body["text"] == {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}}


def test_the_messages_route_is_sent_all_of_it(server):
    request = ASKED.replace(tool_choice="required", parallel_tool_calls=False)
    body = sent(server, request, route="messages")
    _, said, results = body["messages"]
    assert said["content"][0]["thinking"] == "Hm."
    assert said["content"][1:] == [block(CLICK), block(LOOK)]
    done, seen = results["content"]
    assert done == {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    assert seen["content"][0]["source"]["media_type"] == "image/png"
    assert body["tools"] == [{"name": "click", "input_schema": SCHEMA}]
    assert body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}
    assert body["output_config"] == {"format": {"type": "json_schema", "schema": SCHEMA}}
    assert body["thinking"] == {"type": "disabled"}


def test_ollamas_route_is_sent_all_of_it(server):
    body = sent(server, ASKED, dialect="ollama", think=True)
    _, said, done, seen = body["messages"]
    assert (said["thinking"], said["tool_calls"]) == ("Hm.", OLLAMA_CALLS)
    assert (done["tool_name"], done["content"], len(seen["images"])) == ("click", "Done.", 1)
    assert (body["format"], body["think"]) == (SCHEMA, False)


def test_calls_without_ids_get_some_that_their_results_share(server):
    calls = [call.replace(id=None) for call in (CLICK, LOOK)]
    turns = [Message(role="assistant", parts=(), tool_calls=calls)]
    turns += [tool_result(call, "Done.") for call in calls]
    said, *results = sent(server, Request(messages=turns))["messages"]
    ids = [call["id"] for call in said["tool_calls"]]
    assert [result["tool_call_id"] for result in results] == ids
    assert len(set(ids) - {None}) == 2


GRAMMAR = {"response_format": GrammarFormat(grammar="g")}


@pytest.mark.parametrize(
    ("dialect", "fields", "expected"),
    [
        ("llama-server", GRAMMAR, {"grammar": "g"}),
        ("vllm", GRAMMAR, {"structured_outputs": {"grammar": "g"}}),
        ("mlx-vlm", {"thinking": True}, {"enable_thinking": True}),
        ("mlx-vlm", {"thinking_budget": 0}, {"thinking_budget": 0}),
        (
            "llama-cpp-python",
            {"response_format": SchemaFormat(json_schema=SCHEMA)},
            {"response_format": {"type": "json_object", "schema": SCHEMA}},
        ),
        (
            "openai",
            {"thinking": True, "extra": {"chat_template_kwargs": {"a": 1}}},
            {"chat_template_kwargs": {"enable_thinking": True, "a": 1}},
        ),
    ],
)
def test_a_servers_own_fields_are_used(server, dialect, fields, expected):
    body = sent(server, prompt("Hi").replace(**fields), dialect=dialect)
    assert {name: body[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("chat", GRAMMAR, "grammar"),
        ("messages", {"response_format": "json"}, "json_mode"),
        ("ollama", {"tool_choice": "required"}, "tool_choice"),
        (
            "messages",
            {"messages": [ASKED.messages[1].replace(tool_calls=[LOOK.replace(arguments="{")])]},
            "look",
        ),
    ],
)
def test_what_a_route_cannot_carry_is_named_and_not_sent(server, route, fields, named):
    failure = server.ask(prompt("Hi").replace(**fields), **on(route))
    assert (failure.kind, server.calls) == ("unsupported", [])
    assert named in failure.message


def test_ollamas_chat_route_takes_the_thinking_switch_as_an_effort(server):
    body = sent(server, ASKED, dialect="ollama", route="chat")
    assert (body["reasoning_effort"], "chat_template_kwargs" in body) == ("none", False)
