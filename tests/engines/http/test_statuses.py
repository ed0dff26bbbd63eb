"""What lies between the harness and an engine is not held against the engine."""

import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from harness.core.engine import StartError
from harness.core.request import prompt
from harness.engines.driver import Driver
from harness.engines.http import transport
from harness.engines.registry import find_setup

ASK = prompt("Hi")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The transport's sleeps, which only move its clock."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: time.monotonic() + sum(slept))
    monkeypatch.setattr(transport, "time", clock)
    return slept


@pytest.mark.parametrize("status", [511, 520, 521, 522, 523, 524, 525, 529, 530, 599])
def test_a_gateway_is_not_the_engine(server, status):
    server.reply = lambda call: call.send(status, b"error code")
    assert (server.ask(ASK).kind, len(server.calls)) == ("unreachable", 4 if status == 529 else 1)


@pytest.mark.parametrize("status", [502, 522])
def test_a_server_behind_a_failing_gateway_is_not_guessed_at(server, status):
    server.missing = status
    with pytest.raises(StartError, match=f"HTTP {status}"):
        server.start()


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"code": 502}, "unreachable"),
        ({"code": "429"}, "unreachable"),
        ({"type": "overloaded_error"}, "unreachable"),
        ({"code": 400}, "refused"),
        ({"code": 137}, "crashed"),
    ],
)
def test_an_error_in_a_stream_means_what_its_status_would(server, error, kind):
    server.reply = lambda call: (call.begin(), call.event({"error": error | {"message": "No"}}))
    assert server.ask(ASK.replace(stream=True)).kind == kind


@pytest.mark.parametrize("form", [str, lambda wait: formatdate(time.time() + wait, usegmt=True)])
def test_a_wait_of_a_minute_is_honoured_beside_a_shorter_time_limit(server, waits, form):
    def reply(call):
        busy = len(server.calls) == 1
        call.send(429, {}, headers={"Retry-After": form(60)}) if busy else call.answer()

    server.reply = reply
    assert server.ask(ASK, time_limit=50).text == "Hello"
    assert waits == [pytest.approx(60, abs=30)]


def test_a_url_that_is_gone_when_a_mode_is_tried_has_not_crashed(server):
    setup = find_setup(f"{server.url}/v1", "m")
    with Driver(setup) as driver:
        mode = next(name for name, mode in driver.info.modes.items() if mode.options)
        server.missing = 429
        with pytest.raises(StartError, match="HTTP 429"):
            driver.start_for(ASK.replace(mode=mode))
