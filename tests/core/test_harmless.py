"""Which values stay readable, and that the others come back whole."""

import hashlib
import re

import pytest

from harness.core import secrets
from harness.core.cards import Card
from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.harmless import options_label, shown_arguments, shown_urls
from harness.core.settings import Listed


def named(setup):
    return re.sub(r"HIDDEN_\w{4,5}", "*", f"{setup.engine} {options_label(setup.options)}".strip())


@pytest.mark.parametrize(
    "engine",
    [
        "mlx-vlm@0.8.6",
        "llama-server@~/llama.cpp/build",
        "http://localhost:11434/api/chat",
        "cmd:build/bin/llama-server -m {gguf} -ngl 99 -ctk q8_0 --api-key {key} --port={port}",
        "cmd:CUDA_VISIBLE_DEVICES=0,1 python3 -m my.server --at {host}:{port} --temp 0.8",
        "cmd:sh -c 'exec ./serve.sh --config conf/a.yaml --token $TOKEN {port} 2>&1'",
    ],
)
def test_a_harmless_engine_stays_readable(engine):
    assert Setup(engine=engine, card=Card()).without_secrets().engine == engine


@pytest.mark.parametrize(
    ("engine", "options", "shown"),
    [
        ("http://h:1/abc/v1?sig=a%2Fb&x", {}, "http://h:1/*/v1?sig=*&*"),
        ("cmd:s -hft abc --x=abc -pabc123 {port}", {}, "cmd:s -hft * --x=* * {port}"),
        ("cmd:A=abc B='a b' s --pin 1234 {port}", {}, "cmd:A=* B='* *' s --pin * {port}"),
        ("cmd:s /wJalrXUtnFEMIK7MDENGbPx abc{port}", {}, "cmd:s * *{port}"),
        ("cmd:s -H 'Cookie: a=b' --url https://t@h/", {}, "cmd:s -H '* *' --url https://*@h/"),
        ("e", {"hft": "abc", "ctx-size": 131072}, "e ctx-size=131072, hft=*"),
        ("e", {"env.A": "/abc", "env.B": 482913, "env.C": 4}, "e env.A=*, env.B=*, env.C=4"),
        ("e", {"body.a": {"b": ["abc"]}, "body.n": 123456789}, "e body.a=*, body.n=*"),
        ("e", {"body.a": {"b": False}, "dtype": "x"}, 'e body.a={"b": false}, dtype=x'),
    ],
)
def test_any_other_value_is_left_out_until_the_start(engine, options, shown):
    given = Setup(engine=engine, card=Card(), options=options)
    kept = given.without_secrets()
    assert named(kept) == shown
    assert kept.without_secrets() == kept
    assert named(kept.with_secrets()) == named(given)
    bodies = {name: value for name, value in options.items() if name.startswith("body.")}
    assert bodies.items() <= kept.with_secrets().options.items()


def test_a_repository_keeps_its_path():
    shown = shown_urls("pkg @ git+https://me:abc@h/org/pkg.git@v1#subdirectory=py")
    assert re.fullmatch(r"pkg @ git\+https://HIDDEN_\w+@h/org/pkg.git@v1#subdirectory=py", shown)


def test_a_placeholder_is_the_same_everywhere_and_no_plain_digest():
    assert secrets.placeholder("hunter2") == "HIDDEN_D0D7" != secrets.placeholder("hunter3")
    assert "D0D7".lower() not in hashlib.sha256(b"hunter2").hexdigest()


def test_the_command_line_keeps_its_own_words():
    words = ["run", "--engine-option=env.A=load", "--scenario", "load", "--engine-option", "n=1"]
    expected = [*words]
    expected[1] = f"--engine-option=env.A={secrets.placeholder('load')}"
    assert list(shown_arguments(words)) == expected


def test_a_known_failure_may_name_the_value_or_its_placeholder():
    label = f"env.A={secrets.placeholder('fast')}"
    check = Check(id="a/b", scenario="a", status="fail", reason=".", options=label)
    for options, covers in ((label, True), ("env.A=fast", True), ("env.A=slow", False)):
        assert Listed(check="a/b", reason=".", options=options).covers(check, "none") == covers


def test_a_word_is_hidden_in_a_log_and_left_in_an_answer():
    name = secrets.placeholder("Japanese")
    assert secrets.hidden("lang=Japanese") == f"lang={name}"
    assert secrets.hidden_in_answer("It is Japanese") == "It is Japanese"
