"""Every legal way to frame an answer gives the same answer."""

import json

import pytest

from harness.core.request import prompt
from harness.engines.http.streams import lines

STREAM = prompt("Hi").replace(stream=True)
HE = 'data: {"choices": [{"delta": {"content": "He"}}]}\n\n'
LLO = 'data: {"choices": [{"delta": {"content": "llo"}, "finish_reason": "stop"}]}\n\n'


def streamed(server, text, media="text/event-stream", **how):
    server.reply = lambda call: call.send(200, text.encode(), media)
    return server.ask(STREAM, **how)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"{HE}event: ping\ndata: 2026-01-01 12:00\n\n{LLO}", id="ping"),
        pytest.param(f"data: 1\nevent:heartbeat\n\n{HE}{LLO}", id="named-last"),
        pytest.param((HE + LLO).replace("\n", "\r"), id="bare-cr"),
        pytest.param(f"\ufeff{HE}{LLO}", id="byte-order-mark"),
        pytest.param(f"retry: 5\nid: 1\n\ndata\n\nevent: chunk\n{HE}{LLO}", id="other-fields"),
    ],
)
def test_a_legal_stream_is_read(server, text):
    assert streamed(server, text).chunks == ("He", "llo")


def test_the_media_type_has_no_case(server):
    assert streamed(server, HE + LLO, "Text/Event-Stream; charset=utf-8").text == "Hello"


def test_a_line_end_may_be_split_between_packets():
    assert list(lines([b"a\r", b"\n", b"\nb\r", b"\r"])) == [b"a", b"", b"b", b""]


@pytest.mark.parametrize("data", ["out of memory", '{"message": "out of memory"}'])
def test_an_error_event_is_no_ping(server, data):
    failure = streamed(server, f"{HE}event: error\ndata: {data}\n\ndata: [DONE]\n\n")
    assert (failure.kind, failure.message) == ("crashed", "out of memory")


def test_a_ping_does_not_end_a_stream_of_the_responses_route(server):
    text = 'event: ping\ndata: {"type": "ping"}\n\n'
    assert "broke off" in streamed(server, text, route="responses").message


def test_content_may_be_a_list_of_parts(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    parts = [thought, {"type": "text", "text": "He"}, {"type": "text", "text": "llo"}]
    server.reply = lambda call: call.answer(parts)
    choice = {"delta": {"content": parts}, "finish_reason": "stop"}
    whole = server.ask(prompt("Hi"))
    for answer in (whole, streamed(server, f"data: {json.dumps({'choices': [choice]})}\n\n")):
        assert (answer.text, answer.reasoning) == ("Hello", "Hm")
