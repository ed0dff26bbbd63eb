"""What an engine declares is sent, and only a crash, a lenient schema or a changed answer fails."""

import json
import sys
from pathlib import Path

import pytest
import transformers

from harness.checkpoints.forms import FORMS, republished
from harness.checkpoints.twins.generic import generic_twin
from harness.checks.inputs import settings
from harness.core.cards import Card
from harness.core.declared import Declared
from harness.core.engine import Mode, StartError, UnsupportedModelError
from harness.engines.driver import Driver
from harness.engines.environments.environments import Environment
from harness.engines.mlx_vlm.declared import config_keys
from harness.engines.parsers import declared_flags
from harness.engines.spec import Setting, Spec
from harness.jobs.run.store import load_run
from tests.broken import altering, raise_
from tests.broken_modes import CRASHING, WRONG
from tests.recording_server import recording
from tests.toy import Toy, fail, subject_of

FIELDS = {
    "typical_p": {"type": "number", "default": 1.0, "minimum": 0},
    "max_completion_tokens": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "adapter_path": {"type": "string"},
    "tools": {"type": "array"},
}
BODY = {"content": {"application/json": {"schema": {"properties": FIELDS}}}}
SCHEMA = {"paths": {"/v1/chat/completions": {"post": {"requestBody": BODY}}}}
REFUSALS = [
    {"if": {name: value}, "status": 422, "content": "invalid"}
    for name, value in (("typical_p", -2), ("typical_p", "many"), ("max_completion_tokens", "many"))
]
USUAL, CRASH, OTHER = {"content": "Row F."}, {"status": 500, "content": "boom"}, {"content": "No."}


def checks(command, rules, pattern="inputs/*"):
    with recording(rules=[*rules, USUAL]) as server:
        server.pages = {"/openapi.json": SCHEMA}
        command("run", "--engine", server.url, "--model", "mock", "--check", pattern)
    return {check.id: check for check in load_run(Path("reports/run")).checks}, server.calls


def test_a_sound_server_passes_and_gets_each_edge_that_its_schema_allows(command):
    made, calls = checks(command, REFUSALS)
    assert {check.status for check in made.values()} == {"pass"}
    fields = {id_ for id_ in made if "/field-" in id_}
    assert fields == {"inputs/field-typical_p", "inputs/field-max_completion_tokens"}
    sent = {body["typical_p"] for _, body in calls if "typical_p" in body}
    assert sent == {0, 0.5, 1, 2, -2, "many"}


@pytest.mark.parametrize(
    ("name", "rules", "reason"),
    [
        ("field-typical_p", [{"if": {"typical_p": 0.0}} | CRASH], "(typical_p=0.0) crashed"),
        ("field-typical_p", [{"if": {"typical_p": 1.0}} | OTHER], "its default written out"),
        ("field-typical_p", [], "(typical_p=-2) is answered, and not refused"),
        ("spelling-stop", [{"if": {"stop": "e"}} | OTHER], "Two spellings of stop"),
        ("spelling-content", [{"if": {"messages": '~"text": "Be'}} | OTHER], "of content"),
        ("messages-empty", [{"if": {"messages": []}} | CRASH], "(no message) crashed"),
        ("messages-odd", [{"if": {"messages": "~developer"}} | CRASH], "developer's message"),
        ("messages-image-forms", [{"if": {"messages": "~detail"}} | CRASH], "(a detail) crashed"),
        ("field-typical_p", [{"if": {"typical_p": 2.0, "input": "~"}} | CRASH, *REFUSALS], "2.0"),
        ("spelling-responses-input", [{"if": {"input": '~^"'}} | OTHER], "of responses-input"),
        ("messages-responses-odd", [{"if": {"input": []}} | CRASH], "(no item) crashed"),
        ("messages-messages-image-forms", [{"if": {"messages": "~tool_use"}} | CRASH], "a tool"),
        ("image-one-pixel", [{"if": {"max_tokens": 2}} | CRASH], "1 by 1 pixels) crashed"),
    ],
)
def test_a_broken_server_fails_for_the_right_reason(command, name, rules, reason):
    [check] = checks(command, rules, f"inputs/{name}")[0].values()
    assert (check.status, reason in check.reason) == ("fail", True), check.reason


def test_a_crash_is_shrunk_to_the_one_request_that_causes_it(command):
    rules = [{"if": {"typical_p": 2.0}} | CRASH]
    [check] = checks(command, rules, "inputs/field-typical_p")[0].values()
    assert [one.request.extra for one in check.evidence.exchanges] == [{"typical_p": 2.0}]


def refusing(setup):
    raise StartError("It exited with status 2")


def finding(monkeypatch, name, engine, declared=None, control=None, **more):
    """`engine` stands in for the toy where the option has a value, or the card has a form."""

    def mode(value):
        return Mode(options={} if value is None else {"value": value})

    offered = {"flag-size": Setting(declared, mode, control, **more)} if declared else {}
    spec = Spec("toy", None, settings=lambda _: offered, architectures=lambda _: {"toy": []})
    monkeypatch.setattr(settings, "find_spec", lambda _: spec)
    subject = subject_of(Toy)
    setup = subject.driver.setup.replace(card=Card(name="toy", twin="twin:toy", sees=True))

    def start(setup):
        return (engine if "value" in setup.options or setup.card.form else Toy)(setup)

    return dict(settings.plan(type(subject)(Driver(setup, starter=start))))[name]()


EDGES, CHOICES = Declared(kind="integer"), Declared(kind="string", choices=["a"])
PICKY = altering(lambda *_: raise_(fail("refused", "no")))


@pytest.mark.parametrize(
    ("declared", "engine", "status", "reason"),
    [
        (EDGES, WRONG, "pass", "2 of 2 values of size work"),
        (EDGES, CRASHING, "fail", "size=0 crashed"),
        (EDGES, refusing, "skip", "It refuses size=0"),
        (CHOICES, refusing, "fail", "size=a crashed"),
        (CHOICES, PICKY, "skip", "It refuses size=a"),
        (EDGES.replace(default=8), WRONG, "fail", "Writing out the default size=8 changes"),
    ],
)
def test_a_flag_s_value_works_or_is_refused(monkeypatch, declared, engine, status, reason):
    found = finding(monkeypatch, "flag-size", engine, declared)
    assert (found.status, reason in found.reason) == (status, True), found.reason


def test_a_command_may_end_at_an_edge_but_not_at_a_value_that_it_lists(monkeypatch):
    found = (
        finding(monkeypatch, "flag-size", CRASHING, one, is_command=True)
        for one in (EDGES, CHOICES)
    )
    assert [one.status for one in found] == ["skip", "fail"]


def test_a_converter_s_option_is_held_to_its_control(monkeypatch):
    def restored(value):
        return Mode(options={"restored": value})

    found = finding(monkeypatch, "flag-size", WRONG, CHOICES, restored)
    assert (found.status, "size=a changes the answer" in found.reason) == ("fail", True)


def test_a_published_form_that_changes_the_answer_fails(monkeypatch):
    assert finding(monkeypatch, "checkpoint-shards", Toy).passed
    found = finding(monkeypatch, "checkpoint-shards", WRONG)
    assert "with its weights in shards changes the answer" in found.reason


@pytest.mark.parametrize("form", FORMS)
def test_transformers_reads_each_form_as_the_same_model(form):
    def read(folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        turn = [{"role": "user", "content": "Name a hill."}]
        return model(**tokenizer.apply_chat_template(turn, return_tensors="pt")).logits

    twin = generic_twin("twin:deepseek_v2+tie_word_embeddings=true")  # its rotary angles are scaled
    assert read(republished(twin, form)).equal(read(twin))


def test_a_form_that_would_change_nothing_is_not_offered():
    with pytest.raises(UnsupportedModelError, match="a copy of its tied output layer"):
        republished(generic_twin("twin:llama"), "tied-copy")


def test_flags_are_read_from_the_parser_and_the_program_is_not_run(tmp_path):
    (tmp_path / "program.py").write_text(
        "import argparse\np = argparse.ArgumentParser()\n"
        "p.add_argument('-b', '--bits', type=int, default=4)\n"
        "p.add_argument('--mode', choices=['a', 'b'], required=True)\n"
        "p.add_argument('--fast', action='store_true')\np.parse_args()\nraise SystemExit(1)"
    )
    found = Environment(Path(sys.executable), {"PYTHONPATH": str(tmp_path)}, preload=("json",))
    values = {flag: one.values(flag) for flag, one in declared_flags(found, "program").items()}
    assert values == {"--bits": [2, 3, 5, 6, 8], "--mode": ["a", "b"], "--fast": [True]}


def test_config_keys_are_the_switches_words_and_amounts_that_the_code_reads(tmp_path):
    fields = "bias: bool = False\n    unread: bool = True\n    act: str = 'a'\n    size: int = 1"
    amounts = "cap: float = 8.0\n    mlp_ratio: float = 4.0"
    (tmp_path / "config.py").write_text(f"class TextConfig:\n    {fields}\n    {amounts}")
    (tmp_path / "language.py").write_text(
        "f(c.bias, c.size, c.cap, c.mlp_ratio) if c.act == 'gelu' else 0"
    )
    variants = [
        setting.mode(value).variant
        for name, setting in config_keys(tmp_path).items()
        for value in setting.declared.values(name)
    ]
    wanted = [("bias", True), ("bias", False), ("act", "gelu"), ("cap", 0.5)]
    assert variants == [f"text_config.{key}={json.dumps(value)}" for key, value in wanted]
