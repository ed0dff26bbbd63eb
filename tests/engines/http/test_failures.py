"""Each way in which a server misbehaves gets the right kind of failure, and ends."""

import socket

import pytest

from harness.core.engine import StartError
from harness.core.generation import Probe
from harness.core.request import prompt
from harness.engines.registry import find_setup, start_engine

ASK = prompt("Hi")
STREAM = ASK.replace(stream=True)


def test_a_refused_connection_is_a_failed_start():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        setup = find_setup(f"http://127.0.0.1:{closed.getsockname()[1]}/v1", "m")
        with pytest.raises(StartError, match="Is the server running"):
            start_engine(setup)


def test_a_server_that_goes_away_is_unreachable(server):
    engine = server.start()
    server.shutdown()
    server.server_close()
    assert engine.attempt(ASK, Probe()).kind == "unreachable"


@pytest.mark.parametrize(
    ("status", "content", "kind", "words"),
    [
        (400, {"error": {"message": "too long"}}, "refused", "HTTP 400: too long"),
        (422, {"detail": [{"msg": "bad top_k"}]}, "refused", "bad top_k"),
        (401, {"error": "who?"}, "unreachable", "HARNESS_API_KEY"),
        (404, {"error": "no model"}, "unreachable", "--model"),
        (502, {"error": "Bad gateway"}, "unreachable", "Bad gateway"),
        (500, {"detail": "ValueError: shapes"}, "crashed", "ValueError: shapes"),
        (500, b"Internal Server Error", "crashed", "Internal Server Error"),
        (200, {"error": {"message": "boom"}}, "crashed", "boom"),
        (200, b"{nonsense", "malformed", "Invalid JSON"),
        (200, b'{"choices": [{"message": {"content": "\xff"}}]}', "malformed", "Invalid JSON"),
        (200, {"choices": []}, "malformed", "no message"),
        (200, {"choices": [{"message": {"content": 3}}]}, "malformed", "message.content"),
    ],
)
def test_a_bad_reply_is_classed_and_not_retried(server, status, content, kind, words):
    server.reply = lambda call: call.send(status, content)
    failure = server.ask(ASK)
    assert (failure.kind, len(server.calls)) == (kind, 1)
    assert words in failure.message


def test_a_web_page_says_nothing_about_the_engine(server):
    server.reply = lambda call: call.send(200, b"<html>Log in</html>", "text/html")
    failure = server.ask(ASK)
    assert failure.kind == "unreachable"
    assert "web page" in failure.message


@pytest.mark.parametrize("status", [429, 503])
def test_a_retry_of_a_busy_server_is_recorded(server, status):
    def reply(call):
        busy = len(server.calls) == 1
        call.send(status, {}, headers={"Retry-After": "0"}) if busy else call.answer()

    server.reply = reply
    answer = server.ask(ASK)
    assert answer.text == "Hello"
    assert str(status) in answer.notes[0]


def test_a_retry_does_not_hide_a_crash(server):
    server.reply = lambda call: call.send(
        429 if len(server.calls) == 1 else 500, {}, headers={"Retry-After": "0"}
    )
    failure = server.ask(ASK)
    assert (failure.kind, len(server.calls)) == ("crashed", 2)
    assert "was busy" in failure.message


def test_a_server_too_busy_to_say_what_it_is_is_not_guessed_at(server):
    server.missing = 429
    with pytest.raises(StartError, match="HTTP 429"):
        server.start()


@pytest.mark.parametrize(("wait", "calls"), [("0", 4), ("3600", 1)])
def test_retries_are_bounded(server, wait, calls):
    server.reply = lambda call: call.send(429, {}, headers={"Retry-After": wait})
    assert (server.ask(ASK).kind, len(server.calls)) == ("unreachable", calls)


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        (b"", "broke off after 1 chunks"),
        (b'data: {"choices": [{"del', "broke off after 1 chunks"),
        (b'data: {"error": {"message": "out of memory"}}\n\n', "out of memory"),
    ],
)
def test_a_stream_cut_short_is_a_crash(server, tail, words):
    server.reply = lambda call: (call.begin(), call.chunk("He"), call.wfile.write(tail))
    failure = server.ask(STREAM)
    assert failure.kind == "crashed"
    assert words in failure.message


def test_a_connection_closed_without_a_reply_is_a_crash(server):
    server.reply = lambda call: None
    assert server.ask(ASK).kind == "crashed"


def test_a_whole_reply_to_a_stream_is_malformed(server):
    assert server.ask(STREAM).kind == "malformed"


@pytest.mark.parametrize(
    ("opening", "trickle"),
    [
        (b"", b""),
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"),
        (b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n", b": ping\n\n"),
    ],
)
def test_the_time_limit_is_on_the_whole_request(server, opening, trickle):
    def reply(call):
        call.wfile.write(opening)
        while not server.over.wait(0.02):
            call.wfile.write(trickle)

    server.reply = reply
    failure = server.ask(STREAM, time_limit=1, dialect="vlm-harness")
    assert (failure.kind, failure.message) == ("hung", "no whole answer within 1 s")


def test_an_endless_stream_ends_at_the_size_limit(server):
    def reply(call):
        call.begin()
        while True:
            call.chunk("loop " * 10_000)

    server.reply = reply
    failure = server.ask(STREAM)
    assert (failure.kind, failure.message) == ("malformed", "the reply ran past 4 MiB")


def test_missing_usage_is_unknown_and_not_zero(server):
    server.reply = lambda call: call.answer(usage=None)
    answer = server.ask(ASK)
    assert (answer.text, answer.prompt_tokens, answer.completion_tokens) == ("Hello", None, None)
    assert answer.notes == ("The server gave no token counts.",)
