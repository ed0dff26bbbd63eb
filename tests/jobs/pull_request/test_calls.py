"""An engine's own tests as a source of calls, on a small MLX package."""

from dataclasses import replace

import pytest

from harness.core import secrets
from harness.core.cards import find_card
from harness.core.engine import Setup
from harness.engines.environments.environments import Package, environment
from harness.engines.spec import OwnTests, specs
from harness.jobs.pull_request import calls
from harness.jobs.pull_request.accepted import Accepted
from harness.jobs.pull_request.calls import running
from harness.jobs.pull_request.calls.choosing import likely_tests
from harness.jobs.pull_request.diff import find_diff
from harness.jobs.pull_request.proofs import proofs_of
from harness.jobs.pull_request.runner import BaseRunner, Gating
from harness.jobs.pull_request.uses import Code
from harness.jobs.run.units import Choices, Target, Unit
from tests.jobs.pull_request.conftest import Repository

ENGINE = """
import os, uuid
SECRET = "k3y-0f-the-s3rver-1234"
import mlx.core as mx, mlx.nn as nn

class Block(nn.Module):
    def __init__(self, width):
        self.up = nn.Linear(width, 2 * width); self.down = nn.Linear(2 * width, width)
    def __call__(self, x):
        return self.down(self.up(x))
def scaled(x):
    return x * 0.5
def rounded(x):
    return x + 1
def reply():
    return {"id": uuid.uuid4().hex, "size": 1 + 2}
def message():
    return "old words"
def guarded(x):
    return len(x or "")
def renamed(x):
    return x - 1
def limit():
    return 7
def dying():
    return 4
def ids():
    return mx.array([151665])
def masked():
    return mx.ones(2)
def faint():
    return mx.ones(2) * 1e-5
def leaking():
    return 6
def untouched():
    return 5
"""
EDITS = [
    (
        "self.up = nn.Linear(width, 2 * width); self.down = nn.Linear(2 * width, width)",
        "self.down = nn.Linear(2 * width, width); self.up = nn.Linear(width, 2 * width); "
        "self.unused = nn.Linear(3, 3)",
    ),
    ("x * 0.5", "x * 0.6"),
    ("x + 1", "(x + 1) * 3 / 3"),
    ("1 + 2", "2 + 1"),
    ("old words", "new words"),
    ('len(x or "")', "len(x)"),
    ("def renamed(x):", "def renamed(x, by):"),
    ("return 7", "return 8"),
    ("return 4", "os._exit(1)"),
    ("151665", "151666"),
    ("return mx.ones(2)\n", "return None\n"),
    ("1e-5", "2e-5"),
    ("return 6", "raise ValueError(SECRET)"),
]
TESTS = """
import mlx.core as mx
from toy import layers

def test_reordered():
    assert layers.Block(4)(mx.random.normal((4,))).shape == (4,)
def test_too_large():
    assert layers.Block(4000)(mx.ones(4000)).shape == (4000,)
class TestShapes:
    def test_scaled(self):
        assert layers.scaled(mx.random.normal((3,))).shape == (3,)
def test_rounded():
    assert layers.rounded(mx.random.normal((30,))).shape == (30,)
def test_reply():
    assert layers.reply()["id"]
def test_message():
    assert "words" in layers.message()
def test_limit():
    assert layers.limit() == 7
def test_dying():
    assert layers.dying()
def test_ids():
    assert layers.ids().shape == (1,)
def test_masked():
    layers.masked(); size = 2
def test_faint():
    assert layers.faint().shape == (2,)
def test_leaking():
    assert layers.leaking()
def test_untouched():
    assert layers.untouched()
def test_renamed():
    assert layers.renamed(1) == 0
def test_guarded():
    assert layers.guarded(None) == 0
"""
FILE = "toy/tests/test_layers.py"


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    (root / "toy/tests").mkdir(parents=True)
    other = "from toy import cli\ndef test_other():\n    assert cli.scaled"
    files = {"__init__": "", "layers": ENGINE, "tests/test_layers": TESTS, "tests/test_cli": other}
    for name, text in files.items():
        (root / f"toy/{name}.py").write_text(text)
    repository = Repository(root)
    for old, new in EDITS:
        repository.edit("toy/layers.py", old, new)
    repository.edit(FILE, "renamed(1)", "renamed(1, 1)")
    repository.edit(FILE, TESTS[TESTS.index("def test_guarded") :], "")
    return find_diff(root, "main", follow_lines=True, out=root / "reports")


def chosen(diff):
    return likely_tests(diff, Code(diff.checkout), "toy/tests/test_*.py", [*diff.edits])


@pytest.fixture(scope="module")
def checks(diff):
    def found(setup):
        assert setup.as_of is None  # the checkout's date for both sides, and not the base's own
        return environment(Package("toy", published=False), setup)

    spec = replace(specs()["mlx"], own_tests=OwnTests("", found))
    setup = Setup(engine=f"toy@{diff.checkout}", card=find_card("tiny-llava"), measured=["toy/*"])
    ids = tuple(f"calls/{FILE}::{test}" for test in chosen(diff)[FILE])
    unit = Unit(Target(setup), calls.SCENARIO, None, Choices(checks=ids))
    gating = Gating(diff, set(), proofs_of(diff, lambda _: False, followed=True), Accepted())
    with pytest.MonkeyPatch.context() as patch, BaseRunner(gating, print) as runner:
        patch.setattr(running, "find_spec", lambda _: spec)
        patch.setattr(secrets, "values", {"HIDDEN_1A2B": "k3y-0f-the-s3rver-1234"})
        return {check.id.rpartition("::test_")[2]: check for check in runner.checks(unit)}


def test_only_the_tests_that_use_the_changed_module_are_tried(diff):
    assert [*chosen(diff)] == [FILE]
    assert {"TestShapes::test_scaled", "test_guarded"} < {*chosen(diff)[FILE]}


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("scaled", "fail", "what line 11 got differs from the base's, by 0.2"),
        ("limit", "fail", "now it ends in a failed assert layers.limit() == 7"),
        ("guarded", "fail", "as the base has it, and now it ends in TypeError"),
        ("reordered", "pass", "as it does on the base"),
        ("rounded", "pass", "as it does on the base"),
        ("reply", "pass", "as it does on the base"),
        ("ids", "fail", "differs from the base's"),
        ("masked", "skip", "an array"),
        ("faint", "skip", "too small to tell"),
        ("message", "skip", "old words"),
        ("renamed", "skip", "cannot be run to its end"),
        ("dying", "skip", "cannot be run to its end"),
    ],
)
def test_other_values_block_and_another_arrangement_does_not(checks, name, status, reason):
    check = checks[name]
    assert (check.status, reason in check.reason) == (status, True), check.reason
    assert check.judged == (status != "skip")


def test_each_check_names_its_own_lines_and_a_large_model_is_left_out(checks):
    assert checks["scaled"].lines == {
        "toy/layers.py": (ENGINE.split("\n").index("    return x * 0.5") + 1,)
    }
    assert not checks["untouched"].lines
    assert "too_large" not in checks


def test_a_secret_that_a_test_s_error_holds_is_hidden(checks):
    assert checks["leaking"].status == "fail"
    assert "s3rver" not in checks["leaking"].model_dump_json()
