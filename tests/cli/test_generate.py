import json
import signal
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from harness.cases.codes import draw_code
from harness.cli import build_app
from harness.core.errors import UsageError

APP = build_app(("generate", "serve"))


def generate(*arguments):
    words = ["generate", "--model", "tiny-idefics3", "--max-tokens", "6", *map(str, arguments)]
    return CliRunner().invoke(APP, words, catch_exceptions=False)


def test_the_text_is_streamed_or_given_as_json(tmp_path):
    path = tmp_path / "card.png"
    path.write_bytes(draw_code("A").read())
    options = ["--image", path, "--system", "Be brief.", "--repetition-penalty", 1.5]
    plain = generate(*options)
    whole = json.loads(generate(*options, "--json", "--logprobs", 2).stdout)
    assert plain.stdout == whole["text"] + "\n"
    assert "Cut off after 6 tokens by --max-tokens" in plain.stderr
    assert (whole["sent"]["repetition_penalty"], len(whole["steps"][0]["top"])) == (1.5, 2)
    assert generate("Hi", "--logit-bias", "65=100").stdout == "AAAAAA\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to answer"),
        (("Hi", "--prompt", "Ho"), "two prompts"),
        (("Hi", "--top-p", 2), "top_p = 2"),
        (("Hi", "--logit-bias", "cat=1"), "logit_bias"),
        (("--image", "missing.png"), "missing.png"),
        (("--image", __file__), "test_generate.py.*not a readable image"),
        ((__file__,), "Pass an image as --image"),
    ],
)
def test_bad_usage_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        generate(*arguments)


def test_serve_listens_on_loopback_until_interrupted():
    command = [sys.executable, "-m", "harness", "serve", "--model", "tiny-idefics3", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 6}
            [choice] = httpx.post(f"{url}/chat/completions", json=body, timeout=60).json()[
                "choices"
            ]
            assert choice["message"]["content"] + "\n" == generate("Hi").stdout
            server.send_signal(signal.SIGTERM)
            assert "Traceback" not in server.communicate(timeout=60)[1]
        finally:
            server.kill()
