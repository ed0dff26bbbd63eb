"""Each case passes on a correct server, and fails for the right reason on a broken one."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest

from harness.checks.scenario import Subject, make_check
from harness.checks.tools import CASES, SCENARIO, formats, values
from harness.core.check import CAUSE
from harness.core.generation import Exchange, Generation, Trace
from harness.core.record import digest
from harness.core.request import prompt
from harness.core.script import DICTATION_FILE
from harness.core.settings import Matrix
from harness.engines.driver import Driver
from harness.engines.registry import find_setup
from harness.jobs.run.plan import make_plan
from harness.jobs.run.store import load_run
from harness.jobs.run.units import Choices
from harness.judge.claims.claim import Context
from harness.judge.claims.tools import HasPrompt
from tests.toy import Toy, checks_of


def run(server, twin, *names, **choices):
    with Driver(find_setup(server.url, str(twin))) as driver:
        subject = Subject(driver, **choices)
        planned = {name.removeprefix("served/"): (name, f) for name, f in SCENARIO.checks(subject)}
        return {name: make_check(subject, "tools", planned[name]) for name in names}


def in_arguments(change):
    def after(choice, body):
        for call in choice["message"]["tool_calls"]:
            call["function"]["arguments"] = change(call["function"]["arguments"])

    return {"after": after}


def in_message(field, change, when=lambda body: True):
    def after(choice, body):
        message = choice["message"]
        message[field] = change(message) if when(body) else message[field]

    return {"after": after}


def ending(old, new):
    def after(choice, body):
        choice["finish_reason"] = choice["finish_reason"].replace(old, new)

    return {"after": after}


def ignoring(field):
    return {"before": lambda body: body.pop(field, None)}


def in_turns(role, **fields):
    def before(body):
        for message in body["messages"]:
            message.update(fields if message["role"] == role else {})

    return {"before": before}


def replacing(field, value):
    return {"before": lambda body: body.update({field: value} if field in body else {})}


def adding_a_tool(body):
    body["tools"] = [{"type": "function"}]


def first_call_only(body):
    for message in body["messages"]:
        message["tool_calls"] = message.get("tool_calls", [])[:1]


def losing_arguments(body):
    for call in (call for turn in body["messages"] for call in turn.get("tool_calls", ())):
        call["function"]["arguments"] = "{}"


ONE_MORE = in_arguments(lambda text: json.dumps(json.loads(text) | {"more": 1}))
TEXT_LOST = in_message("content", lambda m: "" if m["tool_calls"] else m["content"])
CALLS_LOST = in_message("tool_calls", lambda m: [])
BROKEN = {
    **dict.fromkeys(values.calls(), (ONE_MORE, '"more": 1}')),
    "boolean": (in_arguments(lambda text: text.replace("true", "1")), 'with {"word": 1} where'),
    "string-like-value": (in_arguments(lambda text: text.replace('"1"', "1")), '{"word": 1} where'),
    "quotes": (in_arguments(lambda text: text.replace("\\", "")), "which is not JSON"),
    "text": (in_message("content", lambda m: m["content"][1:]), 'the text "ead this page."'),
    "call": (ending("tool_calls", "stop"), "ends with 'stop', not 'tool_calls'"),
    "reasoning": (
        in_message("reasoning_content", lambda m: None, lambda body: body["stream"]),
        'The stream has the reasoning ""',
    ),
    "text-and-call": (TEXT_LOST, 'has the text "" where the model said "Read this page."'),
    "reasoning-and-call": (
        in_message("tool_calls", lambda m: [] if m["reasoning_content"] else m["tool_calls"]),
        'calls no tool where the model said "look"',
    ),
    "two-calls": (in_message("tool_calls", lambda m: m["tool_calls"][::-1]), 'calls "say", "look"'),
    "same-call-twice": (
        in_message("tool_calls", lambda m: [call | {"id": "one"} for call in m["tool_calls"]]),
        "do not tell them apart",
    ),
    "all-parts": (TEXT_LOST, 'has the text ""'),
    "markup-in-text": (
        in_message("content", lambda m: m["content"].removesuffix("<tool")),
        "<tool",
    ),
    "markup-beside-call": (
        in_message("content", lambda m: m["content"].replace("<|d|>", "")),
        "|d|",
    ),
    "split-markers": (CALLS_LOST, "calls no tool"),
    "think-markers-in-string": (in_arguments(lambda t: t.replace("</think>", "")), "c </think> d"),
    "call-markers-in-string": (in_arguments(lambda t: t.replace("<call>", "")), "a <call> b"),
    "cut-in-reasoning": (ending("length", "stop"), "ends with 'stop', not 'length'"),
    "cut-in-call": (ending("length", "tool_calls"), "ends with 'tool_calls', not 'length'"),
    "no-tools": ({"before": adding_a_tool}, "the request allows none"),
    "choice-none": (ignoring("tool_choice"), "the request allows none"),
    "choice-required": (replacing("tool_choice", "none"), "calls no tool"),
    "choice-named": (replacing("tool_choice", {"function": {"name": "say"}}), 'calls "say"'),
    "choice-enforced": (ignoring("tool_choice"), "although tool_choice demands say"),
    "thinking-budget": (ignoring("thinking_budget_tokens"), "beyond its budget"),
    "prompt-plain": (in_turns("user", content="Go."), "prompt tokens, and by the template"),
    "prompt-tools": (ignoring("tools"), "has 0 more prompt tokens than a plain question"),
    "prompt-schemas": (replacing("tools", [{"type": "function"}]), "has 0 more prompt tokens"),
    "prompt-system": (in_turns("system", content=""), "more prompt tokens than"),
    "prompt-result": (in_turns("tool", content=""), "more prompt tokens than"),
    "prompt-values": ({"before": losing_arguments}, "has 0 more prompt tokens"),
    "prompt-json-result": (in_turns("tool", content="done"), "has 0 more prompt tokens"),
    "prompt-two-results": ({"before": first_call_only}, "more prompt tokens than"),
    "prompt-text": (in_turns("assistant", content=None), "has 0 more prompt tokens"),
    "prompt-reasoning": (in_turns("assistant", reasoning_content=None), "has 0 more prompt tokens"),
    "prompt-thinking-off": (ignoring("chat_template_kwargs"), "has 0 more prompt tokens"),
    "prompt-thinking-default": (
        {"before": lambda body: "chat_template_kwargs" in body or body.update(tools=[{"a": 1}])},
        "A question with no switch has",
    ),
    "prompt-result-image": (in_turns("tool", content="blue stone"), "image in a tool's result is"),
}


DICTATED = [name for name in CASES if name not in formats.CASES]  # those need real decoding


def test_a_correct_server_passes_every_case(server, twin):
    checks = run(server, twin, *DICTATED)
    assert {name: one.reason for name, one in checks.items() if one.status != "pass"} == {}


@pytest.mark.parametrize("name", [name for name in DICTATED if name != "generated"])
def test_a_broken_server_fails_for_the_right_reason(name, server, twin):
    faults, reason = BROKEN[name]
    vars(server).update(faults)
    check = run(server, twin, name)[name]
    assert check.status == "fail", check.reason
    assert reason in check.reason


def test_a_generated_failure_is_shrunk_and_the_seed_repeats_it(server, twin):
    def after(choice, body):
        """It breaks only a mixture that no fixed case holds: an array beside a string."""
        for call in choice["message"]["tool_calls"]:
            if {str, list} <= {*map(type, json.loads(call["function"]["arguments"]).values())}:
                call["function"]["arguments"] = "{}"

    server.after = after
    first, again = (
        run(server, twin, "generated", seed=3, thorough=True)["generated"] for _ in range(2)
    )
    assert first.status == "fail", first.reason
    assert first.reason == again.reason
    [[_, arguments]] = first.evidence.claims[0].details["calls"]
    assert sorted(map(str, json.loads(arguments).values())) == ["['oak']", "oak"]


def test_a_failure_names_the_simplest_case_that_shares_it(server, twin):
    vars(server).update(TEXT_LOST)
    checks = run(server, twin, "all-parts", "markup-beside-call", "two-calls")
    causes = [check.evidence.facts.get(CAUSE) for check in checks.values()]
    assert causes == ["text-and-call", "text-and-call", None]


def test_a_server_with_no_parser_for_the_template_is_not_blamed(server, twin):
    server.before = lambda body: body.update(tool_choice="none")
    checks = run(server, twin, "call", "two-calls", "integer", "generated", "reasoning")
    assert [(one.status, one.code) for one in checks.values()] == [
        *[("skip", "unsupported")] * 4,
        ("pass", ""),
    ]
    assert "no parser for this template's call" in checks["integer"].reason


def test_a_parser_that_breaks_is_no_pass(server, twin, command):
    checks = ("--check", "tools/served/call", "--check", "tools/served/text")
    asked = ("run", "--engine", server.url, "--model", twin, *checks, "--out", "run")
    assert not command(*asked)[0]
    command("accept", "run", "--baseline", "old.json")
    server.before = lambda body: body.update(tool_choice="none")
    status, output = command(*asked, "--baseline", "old.json")
    assert (status, "newly skipped" in output) == (1, True), output
    status, output = command(*asked)
    assert (status, "Every tool call came back as text" in output) == (3, True), output
    command("accept", "run", "--baseline", "old.json")
    assert not command(*asked, "--baseline", "old.json")[0]


@pytest.mark.parametrize(("likeliest", "status"), [(0, "skip"), (-8, "fail")])
def test_only_a_call_that_a_grammar_steered_is_not_judged(likeliest, status, server, twin):
    def after(choice, body):
        if "true" in str(choice):
            choice["message"]["tool_calls"][0]["function"]["arguments"] = "{}"
            wanted = [{"token": "true", "logprob": likeliest}]
            choice["logprobs"] = {
                "content": [{"token": "1", "logprob": -9, "top_logprobs": wanted}]
            }

    server.after = after
    assert run(server, twin, "nested-literals")["nested-literals"].status == status


def test_a_route_that_the_server_lacks_is_skipped(server, twin):
    checks = run(server, twin, "responses/call", "messages/prompt-tools")
    assert {one.status for one in checks.values()} == {"skip"}


def test_an_engine_without_tools_gets_one_skip():
    [check] = checks_of(Toy, "tools")
    assert (check.status, check.code, bool(check.listed)) == ("skip", "unsupported", True)


def test_a_failure_is_one_entry_and_can_be_replayed(server, twin, command, script):
    vars(server).update(TEXT_LOST)
    engine = ("--engine", server.url, "--model", twin)
    status, output = command("run", *engine, "--check", "tools/served/*-call", "--out", "run")
    assert status == 1, output
    failed = [check.id for check in load_run(Path("run")).checks if check.status == "fail"]
    assert failed == ["tools/served/text-and-call", "tools/served/markup-beside-call"]
    assert output.count("Where to look") == 1, output
    assert command("replay", "run", *engine, "--check", failed[0], "--save", "kept")[0] == 1
    assert script("kept")[0] == 1
    server.mend()
    assert command("replay", "kept", *engine)[0] == 0
    assert script("kept")[0] == 0


def test_among_other_scenarios_only_an_engines_first_twin_gets_the_standard_set():
    def models(scenario):
        row = Matrix(models=["tiny-llava", "tiny-idefics3", "smolvlm-500m"], scenarios=[scenario])
        units = make_plan([row], Choices()).units
        return [unit.target.setup.card.name for unit in units if unit.scenario is SCENARIO]

    assert models("all") == ["tiny-llava", "smolvlm-500m"]
    assert len(models("tools")) == 3


def test_a_model_that_takes_no_dictation_has_its_prompts_and_its_stream_checked(
    server, twin, tmp_path
):
    shutil.copytree(twin, tmp_path / "model", ignore=shutil.ignore_patterns(DICTATION_FILE))

    def calling(choice, body, streamed="{}"):
        function = {"name": "look", "arguments": streamed if body["stream"] else "{}"}
        choice["message"]["tool_calls"] = [{"id": "one", "function": function}]

    names = ("model/prompt-result", "model/stream")
    server.after = calling
    assert [one.status for one in run(server, tmp_path / "model", *names).values()] == ["pass"] * 2
    vars(server).update(in_turns("tool", content=""), after=partial(calling, streamed="{"))
    counted, streamed = run(server, tmp_path / "model", *names).values()
    assert (counted.code, streamed.code) == ("template_prompt", "arguments")
    server.after = lambda choice, body: body["stream"] and calling(choice, body)
    assert run(server, tmp_path / "model", "model/stream")["model/stream"].code == "calls"


def test_a_server_whose_counts_stand_still_is_not_judged_by_them(server, twin, monkeypatch):
    answer = server.answer
    server.after = lambda choice, body: choice["message"].update(content=digest(body["messages"]))
    monkeypatch.setattr(server, "answer", lambda b: answer(b) | {"usage": {"prompt_tokens": 1}})
    [check] = run(server, twin, "prompt-tools").values()
    assert (check.status, check.code) == ("skip", "usage")


@pytest.mark.parametrize(
    ("shown", "wanted"), [({"prompt": "ab"}, "ba"), ({"prompt_ids": [1, 2]}, [2, 1])]
)
def test_a_prompt_that_is_shown_must_match_and_not_only_count_the_same(shown, wanted):
    generation = Generation(text="", prompt_tokens=2, trace=Trace(**shown))
    answer = Exchange(request=prompt("?"), generation=generation)
    assert HasPrompt(answer, [2], [*shown.values()]).test(Context()).status == "pass"
    assert "in its prompt" in HasPrompt(answer, [2], [wanted]).test(Context()).reason


def test_a_server_that_counts_no_image_is_not_blamed_for_one_in_a_result(server, twin):
    def before(body):
        for message in body["messages"]:
            message["content"] = "text"

    server.before = before
    assert run(server, twin, "prompt-result-image")["prompt-result-image"].code == "unsupported"
