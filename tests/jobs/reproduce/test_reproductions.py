"""Saving, replaying and running reproductions, on a scripted server and on real engines."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from harness.checks.common.requests import image_request
from harness.checks.scenario import Subject, judged, make_check
from harness.core.errors import UnavailableError, UsageError
from harness.core.request import prompt
from harness.core.text import quoted
from harness.engines.driver import Driver
from harness.engines.registry import find_recipe, find_setup
from harness.engines.trust import chooses_code
from harness.jobs.reproduce.pasted import pasted_scenario
from harness.jobs.reproduce.replay import reproduction_scenario
from harness.jobs.reproduce.save import save_reproduction
from harness.jobs.run.store import load_run
from harness.judge.claims.sameness import SameText
from harness.results import run as record
from harness.results.reproduction import Reproduction
from tests.broken import reporting
from tests.broken_modes import CRASHING
from tests.toy import Toy, subject_of

SERVER = Path(__file__).parents[2] / "scripted_server.py"
ENGINE = f"cmd:{sys.executable} -S {SERVER} {{port}} {{key}}"
ON_SERVER = ("--engine", ENGINE, "--model", "scripted")
BODY = {"messages": [{"role": "user", "content": "Read this."}], "tools": [{"type": "function"}]}


def faults(listed):
    Path("faults").write_text(listed)


@pytest.fixture
def saved(command, monkeypatch):
    """The folder of a reproduction, saved from a run in which a server leaks."""
    monkeypatch.setenv("HARNESS_API_KEY", "a-very-secret-key")
    faults("leak hostile")
    asked = ("--scenario", "repeat", "--check", "repeat/same-request", "--against", "none")
    assert command("run", *ON_SERVER, *asked, "--out", "run")[0] == 1
    assert command("replay", "run/run.json", *ON_SERVER, "--save", "kept/leak")[0] == 1
    shutil.rmtree("run")
    return Path("kept/leak")


def test_a_reproduction_shows_its_fault_until_that_is_fixed(saved, command, script):
    status, printed = script(saved)
    assert status == 1
    assert "FAULT: Request 2 (image A) said" in printed
    assert "\x1b" not in printed
    assert printed.count("Process ") == 2
    assert not any(b"very-secret" in f.read_bytes() for f in saved.rglob("*") if f.is_file())

    tokens = MarkdownIt().parse((saved / "issue.md").read_text())
    inline = [child.type for token in tokens for child in token.children or ()]
    assert not [kind for kind in [*inline, *(t.type for t in tokens)] if kind.startswith("html")]
    assert any("<script>@someone \\x1b" in t.content for t in tokens if t.type == "fence")

    faults("aborts")
    assert script(saved)[0] == 1
    faults("")
    assert script(saved)[0] == 0
    assert command("replay", saved, *ON_SERVER)[0] == 0
    assert script(saved, "--set", "weights=nowhere")[0] == 3


def test_a_kept_reproduction_is_a_regression_case_on_any_engine(saved):
    class Leaks(Toy):
        def read(self, request):
            return [*super().read(request), self.calls]

    scenario = reproduction_scenario([saved.parent])
    shutil.rmtree(saved)
    for engine, status in ((Toy, "pass"), (Leaks, "fail")):
        subject = subject_of(engine)
        [check] = [make_check(subject, "replay", one) for one in scenario.checks(subject)]
        assert (check.id, check.status) == ("replay/leak", status)


def test_bad_reproductions_are_refused_with_the_next_step(saved, command):
    with pytest.raises(UsageError, match="not trusted to choose a command"):
        command("replay", saved)
    with pytest.raises(UsageError, match="holds a reproduction"):
        command("replay", saved, *ON_SERVER, "--out", saved)
    with pytest.raises(UsageError, match="holds other files"):
        command("replay", saved, *ON_SERVER, "--save", "kept")
    file = saved / "reproduction.json"
    stored = json.loads(file.read_text())
    stored["tested"]["setup"]["options"] = {"env.NAME": "value"}
    file.write_text(json.dumps(stored))
    with pytest.raises(UsageError, match="--engine-option"):
        command("replay", saved, *ON_SERVER)
    shutil.rmtree(saved / "images")
    with pytest.raises(UnavailableError, match="not at hand"):
        command("replay", saved, *ON_SERVER)
    file.write_text(json.dumps(stored | {"format": 2}))
    with pytest.raises(UsageError, match="Upgrade vlm-harness"):
        command("replay", saved, *ON_SERVER)


@pytest.mark.parametrize(
    ("listed", "failing"), [("", None), ("loops", "replay/no-loop"), ("leak", "replay/same-again")]
)
def test_a_pasted_body_gets_the_checks_that_need_no_reference(command, script, listed, failing):
    faults(listed)
    Path("request.json").write_text(json.dumps(BODY))
    status, printed = command(
        "replay", "request.json", *ON_SERVER, "--out", "out", "--save", "kept"
    )
    checks = load_run(Path("out")).checks
    assert [c.id for c in checks if c.status != "pass"] == ([failing] if failing else [])
    assert (status, len(checks)) == (bool(failing), 4)
    assert checks[0].evidence.exchanges[0].request.written.body == BODY, printed
    assert script("kept")[0] == 1 if failing else not Path("kept").exists()


def test_a_check_that_rests_on_logits_is_replayed_by_its_scenario(command):
    asked = ("--engine", "planted", "--model", "tiny-idefics3", "--scenario", "crosscheck")
    fault = ("--engine-option", "fault=wrong-norm-epsilon", "--check", "crosscheck/wide")
    assert command("run", *asked, *fault, "--out", "run")[0] == 1
    file = Path("run/run.json")
    stored = json.loads(file.read_text())
    stored["checks"][0]["evidence"]["claims"] = []
    file.write_text(json.dumps(stored))
    assert command("replay", "run", "--save", "kept")[0] == 1
    assert "do not decide this check" in Path("kept/issue.md").read_text()


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("mlx", "tiny-idefics3"),
        ("llama-cpp", "tiny-llava"),
        ("transformers", "tiny-llava"),
        ("llama-cpp-server", "tiny-idefics3"),
        pytest.param("mlx-vlm@0.8.6", "tiny-llava-next", marks=pytest.mark.releases),
        pytest.param("mlx-vlm-server@0.8.6", "tiny-llava-next", marks=pytest.mark.releases),
    ],
)
def test_a_script_gets_the_answers_that_the_harness_gets(engine, model, tmp_path, script):
    with Driver(find_setup(engine, model)) as driver, driver.history() as history:
        subject = Subject(driver)
        plain = image_request(subject, "A")
        for request in (plain, image_request(subject, "C").sampled(repetition_penalty=3.0)):
            history.ask(request.replace(stream=request != plain))
        first, second = history.exchanges
        finding = judged(subject, "", SameText(second, first))
        check = make_check(subject, "test", ("unequal", lambda: finding))
        tested = record.Tested(setup=driver.setup, info=driver.info)
    save_reproduction(Reproduction(tested=tested, check=check), tmp_path)
    python = sys.executable
    if "@" in engine:
        python = find_recipe(driver.setup).environment.python
    status, printed = script(tmp_path, python=[python])
    assert status == 1, printed
    for number, exchange in enumerate(history.exchanges, 1):
        assert f'"request {number}" answered: {quoted(exchange.text, 300)}' in printed
    imports = re.findall(r"(?m)^ *(?:from|import) harness", (tmp_path / "reproduce.py").read_text())
    assert not imports


def test_a_script_hides_a_key_that_the_server_echoes(saved, script):
    faults("echoes-key")
    status, printed = script(saved)
    assert (status, "[hidden]" in printed, "very-secret" in printed) == (1, True, False)


def test_the_issue_can_be_posted_as_it_is(saved):
    text = (saved / "issue.md").read_text()
    assert text.startswith("### ")
    assert "python reproduce.py" in text
    for private in (str(Path.home()), str(Path.cwd()), sys.executable, str(SERVER)):
        assert private not in text


def test_saving_installs_nothing_that_a_file_chose(saved, command):
    file = saved / "reproduction.json"
    stored = json.loads(file.read_text())
    stored["tested"]["setup"] |= {"engine": "mlx-vlm@0.8.6", "packages": ["./from-a-stranger"]}
    file.write_text(json.dumps(stored))
    with pytest.raises(UsageError, match=r"would install \./from-a-stranger"):
        command("replay", saved, *ON_SERVER, "--save", "again")
    assert not Path("again").exists()


@pytest.mark.parametrize(("engine", "is_chosen"), [("vllm", True), ("mlx-vlm", False)])
def test_options_that_become_a_servers_flags_are_not_trusted(engine, is_chosen):
    assert chooses_code(find_setup(engine, "tiny-llava").replace(options={"a": 1})) == is_chosen


def test_a_loop_is_not_called_the_engines_when_the_reference_crashes():
    looping = reporting(lambda _, answer: answer.replace(text="The same line again.\n" * 60))
    subject = subject_of(looping)
    subject = replace(subject, reference=Driver(subject.reference.setup, starter=CRASHING))
    planned = dict(pasted_scenario(prompt("Read this.")).checks(subject))
    assert planned["no-loop"]().reason.endswith("the reference gave no answer")
