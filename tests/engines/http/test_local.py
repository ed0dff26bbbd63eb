"""Servers that the harness starts."""

import shlex
import sys
from contextlib import closing

import psutil
import pytest

import harness
from harness.cases.codes import draw_code
from harness.core.engine import StartError
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import prompt
from harness.engines.driver import Driver
from harness.engines.registry import find_setup, start_engine

SERVER = """
import http.server, json, os, sys, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        order = body["messages"][0]["content"][0]["text"]
        if order == "abort":
            print("about to abort; arguments", sys.argv[2:], flush=True)
            os.abort()
        if order == "hang":
            time.sleep(600)
        text = json.dumps([os.getpid(), os.environ.get("COLOUR"), *sys.argv[2:]])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def command(tmp_path):
    script = tmp_path / "a server.py"
    script.write_text(SERVER)
    return f"{PYTHON} -S {shlex.quote(str(script))} {{port}}"


def start(line, time_limit=60, **options):
    setup = find_setup(f"cmd:{line}", "a; name", options=options)
    return closing(start_engine(setup.replace(time_limit=time_limit)))


def test_a_command_gets_its_options_and_ends_with_the_engine(command):
    with start(f"COLOUR=red {command} {{model}}", n_ctx=8, jinja=True, mmap=False) as engine:
        pid, _, rest = engine.generate(prompt("Hi"), Probe()).text[1:].partition(", ")
        assert rest == '"red", "a; name", "--n-ctx", "8", "--jinja"]'
        assert engine.info.restartable
        assert engine.memory() > 2**20
    assert not psutil.pid_exists(int(pid))


def test_a_death_is_a_crash_with_the_log_and_without_the_key(command, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "sk-0123456789")
    with start(f"{command} {{key}}") as engine:
        failure = engine.attempt(prompt("abort"), Probe())
        assert (failure.kind, failure.message) == ("crashed", "the server was killed by SIGABRT")
        assert "about to abort; arguments ['[hidden]']" in failure.log
        assert not engine.alive()


def test_a_hung_server_is_ended(command):
    with start(command, time_limit=3) as engine:
        assert engine.attempt(prompt("hang"), Probe()).kind == "hung"
        assert not engine.alive()


def test_a_failed_start_gives_the_servers_last_words(tmp_path):
    (tmp_path / "server.sh").write_text("echo no such model; exit 4")
    with pytest.raises(StartError, match=r"exited with status 4.*no such model"):
        start(f"sh {tmp_path}/server.sh {{port}}")


def test_a_server_that_never_listens_fails_to_start():
    with pytest.raises(StartError, match=r"not ready on 127\.0\.0\.1"):
        start("sh -c 'sleep 600' {port}", time_limit=0.2)


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("sh", {}, "has no {port}"),
        ("sh {prot}", {}, "Did you mean {port}"),
        ("sh '{port}", {}, "quotes"),
        ("cd x && sh {port}", {}, "not run by a shell"),
        ("no-such-server {port}", {}, "not found"),
        ("sh {port}", {"host": "0.0.0.0"}, "free port"),
    ],
)
def test_a_bad_command_is_a_usage_error(line, options, words):
    with pytest.raises(UsageError, match=words):
        start(line, **options)


def test_our_server_answers_as_the_stack_does():
    request = prompt(draw_code("A"), "Read it.", max_tokens=8, repetition_penalty=1.5)
    with (
        Driver(find_setup("mlx", "tiny-idefics3")) as direct,
        Driver(find_setup("mlx-server", "tiny-idefics3")) as served,
    ):
        expected = direct.ask(request).answer
        whole = served.ask(request).answer
        streamed = served.ask(request.replace(stream=True, prefill_step=7, logprobs=2)).answer
        assert served.info.prefill_step == direct.info.prefill_step
    assert whole.text == streamed.text == expected.text
    assert whole.prompt_tokens == streamed.prompt_tokens == expected.prompt_tokens
    assert len(streamed.steps) == 8


def test_a_server_that_is_slow_to_start_can_be_kept_running():
    setup = find_setup("mlx-server", "tiny-idefics3", options={"restart": False})
    first, second = start_engine(setup), start_engine(setup)
    first.close()
    assert second.attempt(prompt("Hi", max_tokens=2), Probe()).completion_tokens == 2
    assert not second.info.restartable
    assert first._client._transport is second._client._transport
    other = start_engine(setup.replace(options={"restart": False, "env.A": "1"}))
    assert other._client._transport is not second._client._transport


def test_a_url_that_cannot_be_told_an_image_size_is_compared_at_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept = start_engine(find_setup("mlx-server", "tiny-idefics3", options={"restart": False}))
    url = kept._client._transport.url.geturl()
    run = harness.run(
        engine=url, model="tiny-idefics3", scenario="crosscheck", options={"dialect": "openai"}
    )
    assert {check.status for check in run.checks} == {"pass"}
