import pytest

from harness.core.errors import UsageError
from harness.core.request import prompt
from harness.engines.registry import find_setup

KEY = "sk-test/0123456789"
ASK = prompt("Hi")


@pytest.fixture(autouse=True)
def key(server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", KEY)


def test_the_key_is_sent_and_its_echo_is_hidden(server):
    server.reply = lambda call: call.send(401, {"error": f"{call.headers['Authorization']}?"})
    assert server.ask(ASK).message.startswith("HTTP 401: Bearer [hidden]?")


def test_an_answer_cannot_spell_the_key_in_chunks(server):
    def reply(call):
        call.begin()
        for letter in f"It is {KEY}":
            call.chunk(letter)
        call.chunk("", finish_reason=KEY)

    server.reply = reply
    answer = server.ask(ASK.replace(stream=True))
    assert answer.text == "".join(answer.chunks) == "It is [hidden]"
    assert KEY not in answer.model_dump_json()


def test_a_placeholder_key_leaves_answers_alone(server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "ell")
    assert server.ask(ASK).text == "Hello"


def test_a_redirect_is_not_followed(server):
    server.reply = lambda call: call.send(307, b"", headers={"Location": f"{server.url}/other"})
    failure = server.ask(ASK)
    assert (failure.kind, len(server.calls)) == ("unreachable", 1)
    assert "/other" in failure.message


def test_a_basic_password_is_hidden_when_it_is_echoed_decoded(server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY", "Basic bWU6c2VzYW1l")
    server.reply = lambda call: call.send(401, {"error": "me:sesame? No user has sesame"})
    assert server.ask(ASK).message.startswith("HTTP 401: [hidden]? No user has [hidden].")


@pytest.mark.parametrize("login", ["me:hunter2", "me:a/hunter2", "hunter2"])
def test_a_login_in_the_url_is_refused_unquoted(login):
    with pytest.raises(UsageError, match="HARNESS_API_KEY") as refusal:
        find_setup(f"http://{login}@127.0.0.1:1/v1", "m")
    assert "hunter2" not in str(refusal.value)
