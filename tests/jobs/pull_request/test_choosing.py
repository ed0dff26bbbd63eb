from pathlib import Path

import pytest

from harness.core.check import Check
from harness.jobs.pull_request.base import Before
from harness.jobs.pull_request.choosing import CORE, Depth, choose
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.statements import Edit, as_lines
from harness.jobs.pull_request.templates import choose_templates
from tests.broken_modes import BROKEN

ARCHITECTURES = {"alpha": "twin:alpha", "beta_vl": "twin:beta_vl", "gamma": None}
SURVEY = {
    "standard": {"cache.py": [1]},
    "twin:alpha": {"cache.py": [1, 2], "models/alpha/text.py": [1, 2]},
    "twin:beta_vl": {"cache.py": [1], "models/alpha/text.py": [1, 3]},
}


def hexadecimal(ran):
    return {file: f"{as_lines(lines):x}" for file, lines in ran.items()}


def diff_of(file, line):
    edits = {file: Edit((as_lines([line]),), {}, ())} if line else {}
    return Diff(Path(), "", Path(), "", None, edits, () if line else (file,), {})


def chosen(file, line=None):
    check = Check(id="outputs/a", scenario="outputs", status="pass", reason="")
    survey = {
        model: [Before(check=check, outputs={}, lines=hexadecimal(ran))]
        for model, ran in SURVEY.items()
    }
    diff = diff_of(file, line)
    return choose(diff, ("standard",), ARCHITECTURES, lambda: survey, has_server=True)


def test_an_architecture_is_checked_and_those_that_borrow_its_code_are_compared():
    choice = chosen("models/alpha/text.py", 1)
    assert choice.depths == {"twin:alpha": Depth.CORE, "twin:beta_vl": Depth.OUTPUTS}
    assert "Outputs are compared on twin:beta_vl" in choice.reasons[1]


def test_code_that_only_a_borrower_runs_is_checked_on_the_borrower():
    assert chosen("models/alpha/text.py", 3).depths["twin:beta_vl"] == Depth.CORE
    assert chosen("models/beta_vl/alpha.py", 1).depths == {"twin:beta_vl": Depth.ALL}


def test_lines_that_a_plain_call_does_not_run_are_looked_for_in_every_check():
    assert chosen("models/alpha/text.py", 9).depths == {"twin:alpha": Depth.REACHING}
    assert chosen("cache.py", 9).served == {"standard": Depth.REACHING}
    assert chosen("cache.py", 1).served == {"standard": Depth.CORE}


def test_shared_code_gets_the_standard_set_and_a_model_that_runs_it():
    assert chosen("cache.py", 2).depths == {"standard": Depth.REACHING, "twin:alpha": Depth.CORE}


def test_a_new_architecture_gets_its_twin_or_is_said_to_have_none():
    assert chosen("models/beta_vl/new.py", 1).depths == {"twin:beta_vl": Depth.ALL}
    assert chosen("models/gamma/new.py", 1).reasons == [
        "gamma has no twin, so nothing runs models/gamma/new.py."
    ]


def test_without_coverage_the_standard_set_or_the_named_architecture_gets_every_check():
    assert chosen("requirements.txt").depths == {"standard": Depth.ALL}
    assert chosen("tools/models/betavl.cpp").depths == {"twin:beta_vl": Depth.ALL}


def test_the_core_checks_exist():
    assert set(CORE) <= set(BROKEN)


TEMPLATES = {
    "qwen3": {"app/chat.py": [1], "app/parsers/json.py": [1]},
    "qwen3.5": {"app/chat.py": [1]},
    "gemma4": {"app/chat.py": [1], "app/parsers/gemma.py": [1]},
    "muse": {"app/chat.py": [1, 2]},
}


@pytest.mark.parametrize(
    ("file", "line", "expected"),
    [
        ("app/parsers/gemma.py", 9, ["gemma4"]),
        ("app/chat.py", 1, ["qwen3", "qwen3.5"]),
        ("app/chat.py", 2, ["qwen3", "qwen3.5", "muse"]),
        ("common/chat.cpp", None, [*TEMPLATES]),
        ("tools/mtmd/clip.cpp", None, []),
        ("app/cache.py", 1, []),
    ],
)
def test_a_parser_a_template_or_a_route_gets_the_templates_that_use_it(file, line, expected):
    check = Check(id="tools/a/call", scenario="tools", status="pass", reason="")
    survey = {
        name: [Before(check=check, outputs={}, lines={}, live=hexadecimal(ran))]
        for name, ran in TEMPLATES.items()
    }
    assert choose_templates(diff_of(file, line), [*TEMPLATES], lambda: survey) == expected
