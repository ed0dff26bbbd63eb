"""Calls, reasoning and formats on the stack, said by a dictated twin."""

import json
import subprocess
import sys

import openai
import pytest

from harness import stack
from harness.checkpoints.twins import dictated_twin
from harness.checkpoints.twins.dictated import Dictated
from harness.checkpoints.weights import checkpoint
from harness.checks.tools.turns import OTHER_CALL, TEXT, THOUGHT, Call, Turn
from harness.checks.tools.values import call_with
from harness.core.cards import find_card
from harness.core.errors import UsageError
from harness.core.request import prompt
from harness.core.tools import GrammarFormat, NamedTool, SchemaFormat
from harness.stack.refusals import NotOfferedError
from harness.stack.serve.app import Policy
from tests.checks.tools.toy_tools import write_source
from tests.stack.serve.test_server import serving

BOTH = Turn((call_with('a "</call>" b'), OTHER_CALL), TEXT, THOUGHT)
CLOSED = {"type": "object", "additionalProperties": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    source = write_source(tmp_path_factory.mktemp("structure") / "source")
    return dictated_twin(f"twin:{source}")


@pytest.fixture(scope="module")
def model(folder):
    return stack.load(folder)


@pytest.fixture(scope="module")
def saying(folder):
    twin = Dictated(folder)

    def request(turn, **fields):
        ids = twin.tokens(twin.template.written(turn.message, turn.tools, True))
        asked = prompt("Go on." + twin.cue(ids), max_tokens=len(ids) + 40)
        return asked.replace(**{"tools": turn.tools} | fields)

    return request


def test_openais_client_gets_a_turn_whole_and_streamed_and_sends_it_back(model, saying):
    [text] = saying(BOTH).messages[0].parts
    tools = [{"type": "function", "function": t.model_dump(exclude_none=True)} for t in BOTH.tools]
    asked = {"model": "twin", "messages": [{"role": "user", "content": text}], "tools": tools}
    with serving(model, Policy()) as client:
        whole = client.chat.completions.create(**asked)
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**asked, stream=True):
            state.handle_chunk(chunk)
        for [choice] in (whole.choices, state.current_completion_snapshot.choices):
            message = choice.message
            assert (message.reasoning_content, message.content) == (THOUGHT, TEXT)
            calls = [(one.function.name, one.function.arguments) for one in message.tool_calls]
            assert calls == [(one.name, one.arguments) for one in BOTH.message.tool_calls]
            assert choice.finish_reason == "tool_calls"
        said = whole.choices[0].message
        result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "blue"}
        asked["messages"] += [said, result]
        again = client.chat.completions.create(**asked, max_tokens=1)
    assert again.usage.prompt_tokens > whole.usage.prompt_tokens + 20


def test_one_call_ends_the_turn_when_calls_may_not_be_parallel(model, saying):
    answer = model.generate(saying(BOTH, parallel_tool_calls=False))
    assert ([one.name for one in answer.tool_calls], answer.finish_reason) == (
        ["look"],
        "tool_calls",
    )


def test_a_call_that_is_cut_comes_back_as_text(model, saying):
    request = saying(Turn((Call(),), TEXT))
    answer = model.generate(request.sampled(max_tokens=request.sampling.max_tokens - 44))
    assert answer.text.startswith(TEXT + '<call>{"name": "look"')
    assert (answer.tool_calls, answer.finish_reason) == ((), "length")


def test_a_named_tool_is_called_after_the_reasoning_whatever_the_model_would_say(model, saying):
    tools = [Call().tool, OTHER_CALL.tool.replace(parameters=CLOSED)]
    turn = Turn((Call(),), reasoning=THOUGHT)
    answer = model.generate(saying(turn, tools=tools, tool_choice=NamedTool(name="say")))
    assert [(one.name, one.arguments) for one in answer.tool_calls] == [("say", "{}")]
    assert (answer.reasoning, answer.text) == (THOUGHT, "")


def test_markers_in_a_formatted_answer_stay_text(model, saying):
    asked = SchemaFormat(json_schema={"const": "a <think> b"})
    answer = model.generate(
        saying(Turn(text=TEXT, reasoning=THOUGHT), tools=(), response_format=asked)
    )
    assert (answer.reasoning, json.loads(answer.text)) == (THOUGHT, "a <think> b")


def test_a_budget_closes_the_reasoning(model, saying):
    answer = model.generate(saying(Turn(text=TEXT, reasoning=THOUGHT), thinking_budget=2))
    assert answer.reasoning == "The sun"[: len(answer.reasoning)] != ""


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"response_format": SchemaFormat(json_schema={"type": "cat"})}, "cannot be used"),
        ({"response_format": GrammarFormat(grammar="root ::= (")}, "cannot be used"),
        ({"tool_choice": "required"}, "not in tools"),
        ({"tools": [Call().tool], "response_format": "json"}, "while tool_choice is auto"),
    ],
)
def test_what_cannot_be_kept_is_refused(fields, message, model):
    with pytest.raises(UsageError, match=message):
        model.generate(prompt("Go on.").replace(**fields))


def test_tools_are_refused_for_a_model_whose_calls_nothing_reads(cold):
    with pytest.raises(NotOfferedError, match="Add a response_template"):
        cold.generate(prompt("Go on.").replace(tools=[Call().tool]))


def test_a_plain_request_loads_neither_library(twin_folder):
    code = (
        "import sys; from harness import stack; "
        "stack.load(sys.argv[1]).generate(stack.prompt('Hi', max_tokens=1)); "
        "assert not {'llguidance', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, twin_folder], check=True)


@pytest.mark.parametrize(
    "twin", ["tiny-llava", "tiny-deepseek-vl", "tiny-qwen3-vl", "tiny-glm-ocr"]
)
def test_each_familys_tokenizer_can_be_held_to_a_schema(twin):
    asked = SchemaFormat(json_schema={"const": {"é": "東 🙂"}})
    model = stack.load(checkpoint(find_card(twin)))
    answer = model.generate(prompt("Go on.").replace(response_format=asked))
    assert (json.loads(answer.text), answer.finish_reason) == ({"é": "東 🙂"}, "stop")
