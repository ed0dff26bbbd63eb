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


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("http://me:hunter2@127.0.0.1:1/v1", {}),
        ("http://me:a/hunter2@127.0.0.1:1/v1", {}),
        ("http://127.0.0.1:1/v1?api_key=hunter2", {}),
        ("cmd:serve --api-key hunter2 --port {port}", {}),
        ("cmd:HF_TOKEN=hunter2 serve {port}", {}),
        (f"cmd:serve -k {KEY} {{port}}", {}),
        ("llama-server", {"api-key": "hunter2"}),
    ],
)
def test_a_credential_that_would_be_saved_is_refused_unquoted(engine, options):
    with pytest.raises(UsageError, match="HARNESS_API_KEY") as refusal:
        find_setup(engine, "m", options=options)
    assert "hunter2" not in str(refusal.value)
    assert KEY not in str(refusal.value)


def test_a_command_may_ask_for_the_key():
    assert find_setup("cmd:serve --api-key {key} --max-tokens 9 {port}", "m").is_server
