"""A pasted body reaches a server of its dialect unchanged, and any other whole or not at all."""

import base64
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cases.codes import draw_code
from harness.cases.pasted.bodies import parse_pasted
from harness.cases.pasted.reading import read_body
from harness.core import secrets
from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.request import Request, Sampling
from harness.core.tools import NamedTool, SchemaFormat, Tool, ToolCall
from harness.engines.driver import Driver
from harness.engines.spec import dialects
from tests.cases.test_fuzzed_scripts import ROUNDS
from tests.recording_server import recording

PNGS = [draw_code(label).read() for label in "AB"]
DATA = [base64.b64encode(png).decode() for png in PNGS]
URIS = [f"data:image/png;base64,{data}" for data in DATA]
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}
LOOP = {"content": "It says " + "over and over again, " * 30}
MOCK = ("--model", "mock", "--out", "out")

NAMES = st.sampled_from(
    [
        *Sampling.model_fields,
        *("tools", "tool_choice", "response_format", "format", "think", "thinking", "options"),
        *("chat_template_kwargs", "extra_body", "system", "instructions", "logprobs", "n", "raw"),
        *("type", "function", "name", "schema", "role", "text", "tool_calls", "top_logprobs"),
    ]
) | st.text(max_size=4)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["json", "json_schema", "function", "auto", "$HOME", "{x}", "<a.png>", "0.5"])
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
FIELDS = st.dictionaries(NAMES, VALUES, max_size=5)
SOURCES = st.sampled_from([*URIS, *DATA, URIS[0].rstrip("=") + "\n", "sign.png", "file:///no.png"])
PARTS = st.one_of(
    st.fixed_dictionaries({"type": st.just("text"), "text": st.text()}),
    SOURCES.map(lambda url: {"type": "image_url", "image_url": {"url": url, "detail": "low"}}),
    SOURCES.map(lambda url: {"type": "input_image", "image_url": url}),
    SOURCES.map(lambda data: {"type": "image", "source": {"type": "base64", "data": data}}),
    FIELDS,
)
RESULTS = st.fixed_dictionaries(
    {"type": st.just("tool_result"), "tool_use_id": VALUES, "content": st.lists(PARTS, max_size=2)}
)
TURNS = st.lists(
    st.fixed_dictionaries(
        {"role": st.sampled_from(["system", "user", "assistant", "tool", "ipython"])},
        optional={
            "content": st.none() | st.text() | st.lists(PARTS | RESULTS, max_size=3),
            "images": st.lists(SOURCES, max_size=2),
            "tool_calls": VALUES,
            "reasoning_content": VALUES,
        },
    ),
    max_size=3,
)
PROMPT = st.fixed_dictionaries({"prompt": VALUES}, optional={"images": st.lists(SOURCES)})
CONVERSATIONS = {
    "/v1/chat/completions": st.fixed_dictionaries({"messages": TURNS}),
    "/v1/messages": st.fixed_dictionaries({"messages": TURNS}),
    "/v1/responses": st.fixed_dictionaries({"input": TURNS | st.text()}),
    "/v1/completions": PROMPT,
    "/completion": PROMPT,
    "/api/chat": st.fixed_dictionaries({"messages": TURNS}),
    "/api/generate": PROMPT,
}


def driver_of(server, **options):
    return Driver(Setup(engine=server.url, card=Card(served="mock"), options=options))


@pytest.mark.parametrize("path", CONVERSATIONS)
def test_any_body_reaches_a_server_of_its_dialect_with_the_same_json(path, tmp_path):
    (tmp_path / "sign.png").write_bytes(PNGS[0])
    file = tmp_path / "line.json"
    names = ["ollama"] if path.startswith("/api/") else list(dialects())
    streams = st.fixed_dictionaries({}, optional={"stream": st.booleans()})

    @settings(max_examples=ROUNDS // 20, deadline=None, database=None)
    @given(CONVERSATIONS[path], FIELDS, streams)
    def check(conversation, fields, stream):
        body = {"model": "theirs"} | fields | conversation | stream
        file.write_text(json.dumps({"url": path, "body": body}))
        request = read_body(file)[0]
        stored = Request.model_validate_json(request.model_dump_json())
        for driver in drivers:
            server.calls.clear()
            assert driver.ask(stored.with_images(request.images)).text == "Row F."
            assert json.dumps(server.calls) == json.dumps([(path, body | {"model": "mock"})])

    with recording() as server:
        drivers = [driver_of(server, dialect=name) for name in names]
        check()


SCHEMA = {"type": "object", "properties": {"api_key": {"type": "string"}}}
CALL = ToolCall(name="scan", arguments='{"tray": 1}', id="call00001")


@pytest.mark.parametrize("route", ["chat", "messages", "responses", None])
def test_tools_and_their_images_are_translated_from_every_route(route):
    body = {
        "messages": [
            {"role": "user", "content": "Scan."},
            {
                "role": "assistant",
                "content": "Scanning.",
                "reasoning_content": "Tray 1.",
                "tool_calls": [{"id": CALL.id, "function": CALL.model_dump(exclude={"id"})}],
            },
            {
                "role": "tool",
                "tool_call_id": CALL.id,
                "content": [{"type": "image_url", "image_url": {"url": URIS[0]}}],
            },
        ],
        "tools": [{"type": "function", "function": {"name": "scan", "parameters": SCHEMA}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "chat_template_kwargs": {"enable_thinking": False},
    } | ({"tool_choice": {"type": "function", "function": {"name": "scan"}}} if route else {})
    with recording("vllm" if route else "ollama") as server:
        driver = driver_of(server, **({"route": route} if route else {}))
        assert driver.ask(parse_pasted(body).translated()).text == "Row F."
    path, sent = server.calls[-1]
    read = parse_pasted(sent, url=path)
    assert read.written.uncarried == ()
    assert [(turn.role, turn.texts, turn.reasoning) for turn in read.messages[:2]] == [
        ("user", ("Scan.",), None),
        ("assistant", ("Scanning.",), "Tray 1."),
    ]
    assert (read.messages[1].tool_calls, read.messages[2].tool_call_id) == ((CALL,), CALL.id)
    assert read.messages[2].parts[0].read() == PNGS[0]
    assert read.tools == (Tool(name="scan", parameters=SCHEMA),)
    assert (read.response_format, read.thinking) == (SchemaFormat(json_schema=SCHEMA), False)
    assert read.tool_choice == (route and NamedTool(name="scan"))


def replayed(command, server, body, *flags):
    Path("request.json").write_text(json.dumps(body))
    return command("replay", "request.json", "--engine", server.url, *MOCK, *flags)


def test_a_field_that_cannot_be_carried_is_named_in_every_report(command):
    with recording("vllm") as server:
        status, output = replayed(command, server, HELLO | {"options": {"num_ctx": 9}})
    assert (status, server.calls) == (3, [])
    reports = [file.read_text() for file in Path("out").glob("[a-z]*.*")]
    assert len(reports) >= 4
    assert all("options.num_ctx" in text.replace("\\", "") for text in (output, *reports))
    assert not any("--resume" in text for text in (output, *reports))


def test_one_such_case_leaves_a_dataset_not_judged(command):
    rows = [HELLO | {"temperature": 0, "a_field": 1}, HELLO | {"options": {"num_ctx": 9}}]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with recording("vllm") as server:
        asked = ("--dataset", "cases.jsonl", "--scenario", "ocr", "--against", "none")
        status, output = command("run", "--engine", server.url, *MOCK, *asked)
    assert (status, "options.num_ctx" in output) == (3, True)
    assert server.calls == [("/v1/chat/completions", {"model": "mock"} | rows[0])]


@pytest.mark.parametrize(("more", "status"), [({}, 0), ({"container": "a"}, 3)])
def test_a_server_that_lacks_the_route_gets_a_whole_translation_or_none(command, more, status):
    rules = [{"if": {"route": "/v1/messages"}, "status": 404, "content": "No."}, {"content": "F."}]
    with recording(rules=rules) as server:
        assert replayed(command, server, HELLO | {"system": "Be brief."} | more)[0] == status
    assert any(path == "/v1/chat/completions" for path, _ in server.calls) == (status == 0)


def test_repeats_change_only_the_temperature(command):
    body = HELLO | {"options": {"num_ctx": 9}}
    with recording("ollama") as server:
        assert replayed(command, server, body)[0] == 0
    first, *repeats = (sent for _, sent in server.calls)
    assert first == body | {"model": "mock"}
    assert repeats == [first | {"options": {"num_ctx": 9, "temperature": 0}}] * 2


def test_options_add_to_a_body_and_replace_nothing_in_it(tmp_path):
    (tmp_path / "sign.png").write_bytes(PNGS[0])

    def showing(url):
        part = {"type": "image_url", "image_url": {"url": url}}
        return {"messages": [{"role": "user", "content": [part]}], "seed": 1}

    with recording() as server:
        driver = driver_of(server, images="data-uri", **{"body.seed": 2, "body.more": 3})
        driver.ask(parse_pasted(showing("sign.png"), folder=tmp_path))
    assert server.calls[0][1] == showing(URIS[0]) | {"model": "mock", "more": 3}


def test_an_image_that_nobody_can_read_is_not_the_servers_fault(command):
    part = {"type": "image_url", "image_url": {"url": "/absent/sign.png"}}
    with recording(rules=[{"status": 500, "content": "No such file"}]) as server:
        status, output = replayed(
            command, server, {"messages": [{"role": "user", "content": [part]}]}
        )
    assert (status, "may lack an image" in output) == (3, True)


def test_a_reproduction_sends_the_same_body_and_keeps_no_key(command, script):
    body = {"prompt": "Read.", "images": DATA, "options": {"num_ctx": 9}}
    with recording("ollama", [LOOP]) as server:
        key = {"api_key": "sk-in-the-paste"}
        assert replayed(command, server, body | key, "--save", "kept")[0] == 1
        server.calls.clear()
        assert script("kept")[0] == 1
        assert command("replay", "kept", "--engine", server.url, *MOCK)[0] == 1
    assert server.calls == [("/api/generate", {"model": "mock"} | body)] * 2
    stored = b"".join(file.read_bytes() for file in Path().glob("*/**/*") if file.is_file())
    assert b"sk-in-the-paste" not in stored + str(server.headers).encode()
    assert DATA[0] not in Path("kept/reproduction.json").read_text()


def test_unknown_fields_are_sent_and_their_text_is_not_stored(command, monkeypatch):
    video = {"type": "video_url", "video_url": {"url": "http://127.0.0.1/a.mp4?sig=private-1"}}
    server_tool = {"type": "mcp", "authorization_token": "private-2", "headers": {"X": "private-3"}}
    body = {
        "messages": [{"role": "user", "content": [video]}],
        "tools": [server_tool],
        "login": "private-4",
        "keep_alive": "5m",
    }
    with recording(rules=[LOOP]) as server:
        status, output = replayed(command, server, body, "--save", "kept")
        assert (status, server.calls[0][1]) == (1, {"model": "mock"} | body)
        given = {name: value for name, value in secrets.values.items() if "private-" in value}
        monkeypatch.setattr(secrets, "values", {})
        status, advice = command("replay", "kept", "--engine", server.url, *MOCK)
        assert (status, len(given), "HARNESS_HIDDEN_R" in advice) == (3, 4, True)
        for name, value in given.items():
            monkeypatch.setenv(f"HARNESS_{name}", value)
        assert command("replay", "kept", "--engine", server.url, *MOCK)[0] == 1
        assert server.calls[-1] == server.calls[0]
    stored = b"".join(file.read_bytes() for file in Path().glob("*/**/*") if file.is_file())
    assert b"private-" not in stored + output.encode()


def test_values_with_one_tag_stay_apart_and_an_answer_may_hold_them(monkeypatch):
    monkeypatch.setattr(secrets, "values", {})
    monkeypatch.setattr(secrets, "_tag", lambda *_: 0xFFFF)
    numbers = ["INV-2024-001", "INV-2024-002"]
    requests = [parse_pasted(HELLO | {"invoice": number}) for number in numbers]
    with recording(rules=[{"content": numbers[0]}]) as server:
        assert [driver_of(server).ask(one).text for one in requests] == [numbers[0]] * 2
    assert [body["invoice"] for _, body in server.calls] == numbers


@pytest.mark.parametrize(("skips", "status"), [(True, 1), (False, 0)])
def test_special_tokens_are_no_fault_where_the_request_asks_for_them(command, skips, status):
    with recording(rules=[{"content": "Row F.<|im_end|>"}]) as server:
        assert replayed(command, server, HELLO | {"skip_special_tokens": skips})[0] == status


@pytest.mark.parametrize(("n", "status"), [(1, 0), (2, 3)])
def test_a_dataset_row_with_several_answers_is_not_judged(command, n, status):
    Path("rows.jsonl").write_text(json.dumps(HELLO | {"n": n, "reference": "Hello."}))
    with recording(rules=[{"content": "Hello."}]) as server:
        asked = ("--engine", server.url, "--dataset", "rows.jsonl", "--scenario", "ocr")
        found, output = command("run", *asked, *MOCK)
    assert (found, "Set n to 1" in " ".join(output.split())) == (status, n > 1)


def test_only_what_may_be_a_password_takes_the_slow_hash(monkeypatch):
    costs = {}
    monkeypatch.setattr(secrets, "values", {})
    monkeypatch.setattr(secrets, "_tag", costs.setdefault)
    video = {"type": "video_url", "video_url": {"url": "https://me:pw@host/a.mp4?sig=c2ln"}}
    talk = {"messages": [{"role": "user", "content": [video]}]}
    parse_pasted(talk | {"invoice": "INV-1", "password": "hunter2"})
    assert costs == {"me:pw": 2**14, "hunter2": 2**14, "c2ln": 2, "INV-1": 2}
