"""Finding out what a server is, and speaking to it in its own words."""

import base64
import json
import math

import pytest

from harness.cases.codes import draw_code
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import prompt

ASK = prompt("Hi")
OLLAMA = {"/api/version": {"version": "0.24.0"}, "/api/tags": {"models": []}}


def listing(owner, *names):
    return {"/v1/models": {"data": [{"id": name, "owned_by": owner} for name in names or ["m"]]}}


def schema(title, *fields, route="/chat/completions"):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Chat"}}}}
    document = {
        "info": {"title": title, "version": "1.2"},
        "paths": {route: {"post": {"requestBody": body}}},
        "components": {"schemas": {"Chat": {"properties": {name: {} for name in fields}}}},
    }
    return {"/openapi.json": document}


@pytest.mark.parametrize(
    ("pages", "path", "dialect", "route"),
    [
        (listing("vlm-harness"), "", "vlm-harness", "/v1/chat/completions"),
        (listing("llamacpp"), "/v1/", "llama-server", "/v1/chat/completions"),
        (listing("vllm"), "/v1/chat/completions", "vllm", "/v1/chat/completions"),
        (listing("organization_owner"), "/v1", "lm-studio", "/v1/chat/completions"),
        (listing("library") | OLLAMA, "/v1", "ollama", "/api/chat"),
        (schema("MLX-VLM Inference API"), "/v1", "mlx-vlm", "/chat/completions"),
        (
            schema("🦙 llama.cpp Python API", route="/v1/chat/completions"),
            *("", "llama-cpp-python", "/v1/chat/completions"),
        ),
        ({"/team/v1/models": {"data": []}}, "/team", "openai", "/team/v1/chat/completions"),
        ({}, "/v2/openai", "openai", "/v2/openai/chat/completions"),
    ],
)
def test_the_dialect_and_route_are_found(server, pages, path, dialect, route):
    server.pages = pages
    engine = server.start(path)
    engine.attempt(ASK, Probe())
    assert f"as {dialect} " in engine.info.notes[0]
    assert server.calls[0].path == route
    assert not engine.info.restartable


def test_the_model_is_the_cards_or_the_only_one(server):
    for names, expected in [(["a", "tiny-idefics3:latest"], "tiny-idefics3:latest"), (["a"], "a")]:
        server.pages = listing("x", *names)
        server.ask(ASK, model="tiny-idefics3")
        assert server.calls[-1].body["model"] == expected
    server.pages = listing("x", "a", "b")
    with pytest.raises(UsageError, match=r"--model.*a, b"):
        server.start(model="tiny-idefics3")


@pytest.mark.parametrize(
    ("options", "words"), [({"dialect": "olama"}, "ollama"), ({"dialekt": "x"}, "dialect")]
)
def test_a_mistyped_option_gets_a_suggestion(server, options, words):
    with pytest.raises(UsageError, match=f"Did you mean.*{words}"):
        server.start(**options)


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("vlm-harness", {"repetition_penalty": 1.5, "penalty_window": 0, "top_k": 0}),
        ("mlx-vlm", {"repetition_context_size": 0, "presence_context_size": 0, "min_p": 0}),
        ("llama-server", {"repeat_penalty": 1.5, "repeat_last_n": 131072, "temperature": 0}),
        ("vllm", {"repetition_penalty": 1.5, "top_k": -1, "seed": 0}),
    ],
)
def test_values_are_sent_in_the_servers_name_and_meaning(server, dialect, expected):
    answer = server.ask(ASK.sampled(repetition_penalty=1.5, penalty_window=0), dialect=dialect)
    assert expected.items() <= answer.sent.items() <= server.calls[0].body.items()


@pytest.mark.parametrize(
    ("dialect", "values"),
    [
        ("openai", {"repetition_penalty": 1.1}),
        ("openai", {"top_k": 1}),
        ("ollama", {"logit_bias": {1: 5}}),
        ("llama-cpp-python", {"repetition_penalty": 1.1, "penalty_window": 8}),
        ("llama-server", {"presence_penalty": 1, "penalize_prompt": False}),
    ],
)
def test_a_value_without_a_name_is_never_sent(server, dialect, values):
    failure = server.ask(ASK.sampled(**values), dialect=dialect)
    assert (failure.kind, server.calls) == ("unsupported", [])
    assert list(values)[-1] in failure.message


def test_a_schema_narrows_all_but_the_standard_fields(server):
    server.pages = schema("MLX-VLM", "repetition_penalty")
    sent = server.ask(ASK.sampled(repetition_penalty=2, stop=("x",))).sent
    assert (sent["repetition_penalty"], sent["stop"]) == (2, ["x"])
    assert "repetition_context_size" not in sent
    assert server.ask(ASK.sampled(min_p=0.5)).kind == "unsupported"
    assert "logprobs" not in server.start().info.features


def test_a_schema_widens_the_plain_dialect(server):
    server.pages = schema("Another", "top_k")
    assert server.ask(ASK.sampled(top_k=3)).sent["top_k"] == 3


def test_images_keep_their_bytes_and_places(server):
    image = draw_code("A")
    server.ask(prompt("before", image, "after"), **{"body.cache_salt": "s"})
    body = server.calls[0].body
    before, picture, after = body["messages"][0]["content"]
    assert (before["text"], after["text"], body["cache_salt"]) == ("before", "after", "s")
    assert picture["image_url"]["url"].partition(",")[::2] == (
        "data:image/png;base64",
        base64.b64encode(image.read()).decode(),
    )


def test_a_stream_gives_chunks_usage_and_steps(server):
    top = [{"token": "x", "logprob": None, "id": 1}, {"token": "a", "logprob": -0.5, "id": 4}]
    usage = {"input_tokens": 9, "output_tokens": 1, "prompt_tokens_details": {"cached_tokens": 3}}

    def reply(call):
        call.begin()
        call.wfile.write(b": ping\n\n")
        call.chunk("a\u2028b", logprobs={"content": [{**top[1], "top_logprobs": top}]})
        call.chunk("é", finish_reason="length")
        call.event({"choices": [], "usage": usage})
        call.event("[DONE]")
        server.over.wait()

    server.reply = reply
    answer = server.ask(ASK.replace(stream=True, logprobs=2))
    assert (answer.chunks, answer.finish_reason) == (("a\u2028b", "é"), "length")
    assert (answer.prompt_tokens, answer.cached_tokens, answer.token_ids) == (9, 3, (4,))
    assert [candidate.logprob for candidate in answer.steps[0].top] == [-0.5, -math.inf]


def test_a_cancelled_stream_closes_its_connection(server):
    def reply(call):
        call.begin()
        while not server.over.wait(0.005):
            call.chunk("a")

    server.reply = reply
    answer = server.ask(ASK.replace(cancel_after=2))
    assert (answer.text, answer.finish_reason) == ("aa", "cancelled")
    assert server.abandoned.wait(60)


def test_ollama_is_spoken_to_natively(server):
    ending = {"done": True, "done_reason": "length", "prompt_eval_count": 5, "eval_count": 1}
    lines = "\n".join(map(json.dumps, [{"message": {"content": "Hi"}}, ending]))
    server.reply = lambda call: call.send(200, lines.encode(), "application/x-ndjson")
    request = prompt("See ", draw_code("A"), max_tokens=1).replace(stream=True)
    answer = server.ask(request, dialect="ollama")
    body = server.calls[0].body
    assert (answer.text, answer.finish_reason, answer.prompt_tokens) == ("Hi", "length", 5)
    assert (body["options"]["num_predict"], body["messages"][0]["content"]) == (1, "See [img]")


def test_prompt_ids_are_shown_where_the_server_can(server):
    server.reply = lambda call: (
        call.send(200, {"tokens": [1, 2]}) if call.path == "/tokenize" else call.answer()
    )
    answer = server.ask(ASK, Probe(observe=("prompt_ids",)), dialect="vllm")
    assert answer.trace.prompt_ids == [1, 2]


def test_a_refusal_sent_as_a_500_is_known_by_its_dialect(server):
    server.reply = lambda call: call.send(500, {"error": {"message": "1 validation error: top_p"}})
    assert server.ask(ASK, dialect="llama-cpp-python").kind == "refused"
    assert server.ask(ASK, dialect="openai").kind == "crashed"


def test_llama_servers_prompt_is_shown_in_the_models_own_terms(server):
    server.pages = {"/props": {"chat_template": "{{ bos_token }}<image>", "bos_token": "<s>"}}
    server.reply = lambda call: (
        call.send(200, {"prompt": "User: <__media_x7__>Hi"})
        if call.path == "/apply-template"
        else call.answer()
    )
    answer = server.ask(ASK, Probe(observe=("prompt",)), dialect="llama-server")
    assert answer.trace.prompt == "<s>User: <image>Hi"


def test_a_model_that_never_loaded_has_not_crashed(server):
    server.reply = lambda call: call.send(500, {"detail": "Failed to load model: no such folder"})
    assert server.ask(ASK, dialect="mlx-vlm").kind == "unreachable"


def test_sglang_is_sent_only_what_it_takes(server):
    server.pages = listing("sglang")
    assert server.ask(ASK).sent["top_k"] == -1
    info = server.start().info
    assert (info.penalty_up_to(5.0), info.penalty_up_to(1.3)) == (2.0, 1.3)


def test_a_body_option_never_replaces_the_value_under_test(server):
    options = {"body.temperature": 0.6, "body.top_p": 0.9}
    sent = server.ask(ASK.sampled(temperature=2.0), **options).sent
    assert (sent["temperature"], sent["top_p"]) == (2.0, 0.9)
    assert "top_p" not in server.ask(ASK.replace(overrides={"top_p": None}), **options).sent


def test_mlx_vlm_is_asked_for_the_cards_model_whatever_it_has_loaded(server):
    server.pages = schema("MLX-VLM", "logprobs") | {"/health": {"loaded_model": "other/model"}}
    for model, named in (("granite-docling", "ibm-granite/granite"), ("tiny-llava", "other/model")):
        server.ask(ASK, model=model)
        assert server.calls[-1].body["model"].startswith(named)


def test_steps_without_candidates_are_no_log_probabilities(server):
    step = {"token": "a", "logprob": -0.7, "top_logprobs": []}
    choice = {"message": {"content": "a"}, "logprobs": {"content": [step]}}
    server.reply = lambda call: call.send(200, {"choices": [choice]})
    assert server.ask(ASK.replace(logprobs=5)).steps is None


def test_a_reasoning_model_gets_the_token_limit_under_its_newer_name(server):
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. "
        "Use 'max_completion_tokens' instead."
    )
    server.reply = lambda call: (
        call.send(400, {"error": {"message": refusal}})
        if "max_tokens" in call.body
        else call.answer()
    )
    engine = server.start()
    for _ in range(2):
        assert engine.attempt(ASK, Probe()).sent["max_completion_tokens"] == 128
    assert len(server.calls) == 3


@pytest.mark.parametrize(("rendered", "content"), [("a[img-0]", "a[img]"), ("a[img]<media>", "a")])
def test_ollama_gets_its_image_marker_only_if_the_template_knows_it(server, rendered, content):
    reply = {"message": {"content": "x"}, "done": True}
    server.reply = lambda call: call.send(200, reply | {"_debug_info": {"template": rendered}})
    image = draw_code("A")
    server.ask(prompt("a", image), dialect="ollama")
    assert server.calls[-1].body["messages"][0]["content"] == content
    between = server.ask(prompt("a", image, "b"), dialect="ollama")
    assert getattr(between, "kind", "answered") == ("unsupported" if content == "a" else "answered")
