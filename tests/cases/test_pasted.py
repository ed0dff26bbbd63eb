"""Other routes' bodies, and commands that take their values from the shell."""

import base64
import json
from pathlib import Path

import pytest

from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.cases.pasted.reading import read_body
from harness.core.errors import UsageError

PNG = draw_code("A").read()
DATA = base64.b64encode(PNG).decode()
CHAT = (
    '{"model": "m", "messages": [{"role": "user", "content": [{"type": "text", "text": "TEXT"}, '
    '{"type": "image_url", "image_url": {"url": "data:image/png;base64,IMAGE"}}]}]}'
)
CURL = 'curl http://localhost:1/v1/chat/completions \\\n -H "Authorization: Bearer $KEY" -d '


@pytest.fixture
def paste(tmp_path, monkeypatch):
    (tmp_path / "report").mkdir()
    monkeypatch.chdir(tmp_path / "report")
    for name in ("sign.png", "my sign.png", "../outside.png"):
        Path(name).write_bytes(PNG)

    def paste(text):
        Path("request.txt").write_text(text if isinstance(text, str) else json.dumps(text))
        return read_body(Path("request.txt"))[0]

    return paste


def chat(image, text="Is it $5 or $HOME?"):
    return CHAT.replace("IMAGE", image).replace("TEXT", text)


def turns(request):
    return [
        (one.role, [part if isinstance(part, str) else part.read() for part in one.parts])
        for one in request.messages
    ]


def double_quoted(image):
    return '"' + chat("IMAGE").replace('"', '\\"').replace("$", "\\$").replace("IMAGE", image) + '"'


@pytest.mark.parametrize(
    "text",
    [
        CURL + "'" + chat("'\"$(base64 -w0 sign.png)\"'") + "'",
        CURL + "'" + chat("'$(cat ./sign.png | base64 | tr -d '\\n')'") + "'",
        CURL + "'" + chat("'`base64 < sign.png`'") + "'",
        CURL + "'" + chat('\'"$(base64 -i "my sign.png")"\'') + "'",
        CURL + "'" + chat("$(base64 /home/reporter/sign.png)") + "'",
        CURL + double_quoted("$(openssl base64 -A -in sign.png)"),
        'F=sign.png\nexport B=$(base64 -w 0 "$F")\n' + CURL + double_quoted("${B}"),
        "Here's mine:\n```\n$ B=`base64 sign.png`\n```\nand\n```sh\n"
        + CURL
        + double_quoted("$B")
        + "\n```",
        "B=$(base64 sign.png) # it's small\n"
        + CURL
        + "@- <<EOF\n"
        + chat("$B").replace("$5", "\\$5").replace("$H", "\\$H")
        + "\nEOF",
        "BODY='" + chat("'$(base64 sign.png)'") + "'\n" + CURL + '"$BODY"',
        CURL + "@body.json",
    ],
)
def test_the_image_that_a_command_names_is_taken(paste, text):
    Path("body.json").write_text(chat(DATA))
    assert turns(paste(text)) == [("user", ["Is it $5 or $HOME?", PNG])]


@pytest.mark.parametrize(
    ("image", "text", "words"),
    [
        ("'$(touch ran; base64 absent.png)'", "Read.", "Put absent.png beside this file"),
        ("'$(base64 ../outside.png)'", "Read.", "Put outside.png beside this file"),
        ("'$IMAGE_B64'", "Read.", r"from '\$IMAGE_B64', and nothing is run. Put the image"),
        ("<base64 here>", "Read.", "'<base64 here>' only stands in for an image"),
        (DATA, "'\"$(touch ran)\"'", r"fill in its text from '\$\(touch ran\)'"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_filled_in_is_named_and_never_run(paste, image, text, words):
    with pytest.raises(UsageError, match=words):
        paste(CURL + "'" + chat(image, text) + "'")
    assert not Path("ran").exists()


def test_the_advice_to_name_the_file_works(paste):
    assert paste(chat("<sign.png>")).images[0].read() == PNG


ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "image", "source": {"type": "base64", "data": DATA}},
                {"type": "text", "text": "Read."},
            ],
        }
    ],
    "max_tokens": 9,
    "stop_sequences": ["END"],
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {
            "type": "message",
            "role": "user",
            "content": [
                {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"},
                {"type": "input_text", "text": "Read."},
            ],
        }
    ],
    "max_output_tokens": 9,
    "stop": "END",
}
OLLAMA = {
    "system": "Be brief.",
    "prompt": "Read.",
    "images": [DATA],
    "options": {"num_predict": 9, "stop": ["END"]},
}


@pytest.mark.parametrize(
    "body", [ANTHROPIC, RESPONSES, OLLAMA], ids=["anthropic", "responses", "ollama"]
)
def test_every_route_gives_the_same_request(paste, body):
    Path("batch.jsonl").write_text(json.dumps({"custom_id": "a", "body": body}))
    for request in (paste(body), load_dataset("batch.jsonl")[0].body):
        assert turns(request) == [("system", ["Be brief."]), ("user", [PNG, "Read."])]
        assert (request.sampling.max_tokens, request.sampling.stop) == (9, ("END",))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (OLLAMA | {"raw": True}, "raw prompt"),
        ({"prompt": "USER: Hi", "n_predict": 5}, "raw prompt"),
        (OLLAMA | {"context": [1, 2]}, "context"),
        (RESPONSES | {"previous_response_id": "r1"}, "previous_response_id"),
    ],
    ids=["raw", "completion", "context", "previous"],
)
def test_a_request_that_is_no_whole_chat_cannot_be_translated(paste, body, words):
    assert words in paste(body).written.uncarried


def test_of_two_bodies_in_a_report_neither_is_chosen(paste):
    works, breaks = (f"```json\n{chat(DATA, text)}\n```\n" for text in ("Hi.", "Read."))
    with pytest.raises(UsageError, match="several requests"):
        paste(f"This works:\n{works}This does not:\n{breaks}")
    reply = '```json\n{"prompt": "Read.", "content": ""}\n```'
    assert paste(f"{breaks}Again:\n{breaks}It gives:\n{reply}").messages[0].texts == ("Read.",)


@pytest.mark.parametrize("path", ["/generate", "/embeddings", "/v1/embeddings"])
def test_another_route_is_not_replayed_as_one_of_ours(paste, path):
    with pytest.raises(UsageError, match=f"It goes to '{path}'"):
        paste(f"""curl localhost:1{path} -d '{{"input": "Hi"}}'""")
