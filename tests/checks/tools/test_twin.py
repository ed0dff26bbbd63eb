"""Templates as oracles, and the twin that says what they write."""

import json
from functools import partial

import pytest

from harness.checkpoints.templates import find_template, read_template, standard_names
from harness.checkpoints.templates.template import QUESTION, UnwritableError
from harness.checkpoints.twins import dictated_twin
from harness.checkpoints.twins.dictated import Dictated
from harness.checks.tools import values
from harness.checks.tools.speaker import Speaker
from harness.checks.tools.turns import OTHER_CALL, TEXT, THOUGHT, Argument, Call, Turn
from harness.core.generation import Exchange, Generation
from harness.core.request import prompt
from harness.core.script import Dictation
from harness.core.tools import ToolCall
from harness.engines.driver import Driver
from harness.engines.registry import find_setup
from tests.checks.tools.toy_tools import AS_TAGS, write_source

EVERYTHING = Turn((values.calls()["unicode"], OTHER_CALL, OTHER_CALL), TEXT, THOUGHT)


def speaker_of(template):
    return Speaker(None, None, partial(dictated_twin, template), {})


@pytest.mark.parametrize("engine", ["mlx", "llama-cpp"])
def test_real_engines_make_the_twin_say_each_turn_that_is_dictated(engine, source):
    speaker, script = speaker_of(f"twin:{source}"), Dictation(template=f"twin:{source}")
    with Driver(find_setup(engine, "tiny-idefics3")) as driver:
        for turn, split in ((EVERYTHING, False), (Turn((Call(),)), True)):
            written = speaker.write(turn).written
            ids = speaker.twin.tokens(written, split_markers=split)
            request = prompt(QUESTION + speaker.twin.cue(ids), max_tokens=len(ids) + 5)
            answer = driver.ask(request.replace(script=script)).answer
            assert (answer.text, answer.finish_reason) == (written.text, "stop")


def test_a_turn_is_what_the_template_adds_to_its_prompt(source):
    turn = Turn((Call(),), TEXT, THOUGHT)
    written = read_template(source).written(turn.message, turn.tools, True)
    call = '<call>{"name": "look", "arguments": {"word": "red door"}}</call>'
    assert (written.text, written.end) == (f"<think>{THOUGHT}</think>{TEXT}{call}", "<|end|>")


def test_a_stored_cue_keeps_its_meaning(twin):
    """Reproductions hold cues, and the twin is built again to replay one."""
    stored = [82, 448, 100, 264, 280, 46, 1354, 1575, 32, 1676]
    assert Dictated(twin).decode(stored) == TEXT + '<call>{"name": <|end|>'


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    """Its template writes every value bare, so that "1" and 1 look alike."""
    return speaker_of(f"twin:{write_source(tmp_path_factory.mktemp('tags') / 'source', AS_TAGS)}")


@pytest.mark.parametrize(
    ("schema", "returned", "is_accepted"),
    [({}, 1, True), ({"type": "string"}, 1, False), ({}, 2, False)],
)
def test_an_answer_that_the_template_writes_alike_must_fit_the_schema(
    schema, returned, is_accepted, tags
):
    said = tags.write(Turn((Call((Argument("word", schema, "1"),)),)))
    calls = [ToolCall(name="look", arguments=json.dumps({"word": returned}))]
    answer = Exchange(request=prompt("?"), generation=Generation(text="", tool_calls=calls))
    [call] = tags.reading(said, answer).tool_calls
    assert json.loads(call.arguments) == {"word": returned if is_accepted else "1"}


def test_reasoning_that_leaks_into_the_text_is_not_taken_for_another_reading(tags):
    said = tags.write(Turn(text=TEXT, reasoning=THOUGHT))
    answer = Exchange(request=prompt("?"), generation=Generation(text=said.written.text))
    assert tags.reading(said, answer).reasoning == THOUGHT


def test_a_string_that_the_template_cannot_close_is_never_dictated(tags):
    assert "a </call> b" in tags.write(Turn((values.call_with("a </call> b"),))).written.text
    with pytest.raises(UnwritableError, match="cannot write </v> in a string"):
        tags.write(Turn((values.call_with("a </v> b"),)))


def test_the_twin_is_written_for_the_user_to_serve(source, command, tmp_path):
    status, output = command("twin", source, "--tools", "--out", "twin")
    assert not status
    assert "--scenario tools --model twin" in output
    assert {path.suffix for path in (tmp_path / "twin").iterdir()} >= {".gguf", ".safetensors"}
    assert Dictated(tmp_path / "twin").template.image_marker == "<image>"


@pytest.mark.releases
@pytest.mark.parametrize("name", standard_names())
def test_each_standard_template_writes_a_call_that_its_twin_can_say(name):
    speaker = speaker_of(name)
    written = speaker.write(Turn((Call(),))).written
    assert written.end in find_template(name).ends
    assert speaker.twin.decode(speaker.twin.tokens(written)) == written.text + written.end


def test_a_server_is_asked_its_own_name_for_the_twin(server, twin):
    with Driver(find_setup(server.url, str(twin))) as driver:
        assert driver.info.wire.model == "twin"
