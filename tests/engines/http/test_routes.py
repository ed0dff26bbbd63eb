"""The Responses and Messages routes: what is sent, and what is made of the replies."""

import json

import pytest

from harness.cases.codes import draw_code
from harness.cases.pasted.bodies import parse_pasted
from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import Request, Sampling, assistant, system, user
from harness.engines.registry import start_engine
from tests.toy_server import Handler, serving

REQUEST = Request(
    messages=[
        system("Be brief."),
        user(draw_code("A"), "What?"),
        assistant("A card."),
        user("So?"),
    ],
    sampling=Sampling(max_tokens=3, stop=("x",)),
)
USAGE = {"input_tokens": 9, "output_tokens": 3}
OPENING = {"input_tokens": 2, "cache_read_input_tokens": 7, "output_tokens": 1}
ENDING = {"output_tokens": 3}
RESPONSE = {
    "status": "incomplete",
    "usage": USAGE,
    "output": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "content": [{"type": "output_text", "text": "A b"}]},
    ],
}
REPLIES = {
    ("responses", False): [RESPONSE],
    ("responses", True): [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.reasoning_text.delta", "delta": "Hm."},
        *({"type": "response.output_text.delta", "delta": text} for text in ("A", " b")),
        {"type": "response.output_text.done", "text": "A b"},
        {"type": "response.incomplete", "response": RESPONSE},
    ],
    ("messages", False): [
        {
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A b"}],
            "stop_reason": "max_tokens",
            "usage": USAGE,
        }
    ],
    ("messages", True): [
        {"type": "message_start", "message": {"content": [], "usage": OPENING}},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        *({"type": "content_block_delta", "delta": {"text": text}} for text in ("A", " b")),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": ENDING},
        {"type": "message_stop"},
    ],
}


@pytest.mark.parametrize(("route", "stream"), REPLIES)
def test_a_route_is_spoken_as_it_is_read(route, stream, monkeypatch):
    sent = {}

    def answer(handler):
        sent[handler.path] = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        events = [json.dumps(event) for event in REPLIES[route, stream]]
        if not stream:
            return handler.reply(200, events[0])
        return handler.reply(200, "".join(f"data: {e}\n\n" for e in events), "text/event-stream")

    monkeypatch.setattr(Handler, "do_POST", answer)
    with serving() as server:
        engine = start_engine(
            Setup(engine=server.url, card=Card(served="toy"), options={"route": route})
        )
        got = engine.generate(REQUEST.replace(stream=stream), Probe())
    assert (got.text, got.reasoning, got.finish_reason) == ("A b", "Hm.", "length")
    assert (got.prompt_tokens, got.completion_tokens) == (9, 3)
    read = parse_pasted(sent[f"/v1/{route}"])
    assert read.sampling == REQUEST.sampling
    assert read.with_images(REQUEST.images).messages == REQUEST.messages
    assert read.images[0].digest == REQUEST.images[0].digest


def test_a_server_without_a_route_is_not_failed_for_it(command):
    with serving() as server:
        status, output = command(
            "run", "--engine", server.url, "--model", "toy", "--scenario", "modes"
        )
    assert "modes/responses" not in output.partition("FAILED")[2]
    assert status == 0, output


def test_a_failed_response_does_not_show_the_key(monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "a-secret-key")
    event = {"type": "response.failed", "response": {"error": {"message": "bad a-secret-key"}}}

    def answer(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        handler.reply(200, f"data: {json.dumps(event)}\n\n", "text/event-stream")

    monkeypatch.setattr(Handler, "do_POST", answer)
    with serving() as server:
        setup = Setup(engine=server.url, card=Card(served="toy"), options={"route": "responses"})
        failure = start_engine(setup).attempt(REQUEST.replace(stream=True), Probe())
    assert (failure.kind, failure.message) == ("crashed", "bad [hidden]")


def test_a_count_and_a_stored_history_are_asked_of_their_routes(server):
    def reply(handler):
        is_count = handler.path == "/v1/responses/input_tokens"
        handler.send(200, {"input_tokens": 4} if is_count else RESPONSE | {"id": "resp_1"})

    server.reply = reply
    assert server.ask(REQUEST, route="responses", way="counted").prompt_tokens == 4
    server.ask(REQUEST, route="responses", way="stored")
    first, second = (call.body for call in server.calls[-2:])
    assert ([one["role"] for one in first["input"]], first["store"]) == (["user"], True)
    assert (second["previous_response_id"], len(second["input"])) == ("resp_1", 1)


@pytest.mark.parametrize(
    ("way", "said"), [("countd", "Did you mean counted"), ("stored", "route=responses")]
)
def test_a_way_that_would_not_be_taken_is_refused(server, way, said):
    with pytest.raises(UsageError, match=said):
        server.start(way=way)
