"""With `--base`, a pass means that the change was judged. Each of these changes once was green."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.core.stored import read_json
from harness.jobs.pull_request.accepted import FOLDER, Accepted

ALONE = ("--against", "none", "--jobs", "1")
MODEL = ("--model", "tiny-idefics3")
ONE = (*MODEL, *ALONE, "--check", "outputs/one-image")
CHOSEN = (*ALONE, "--scenario", "load", "--check", "*/image-a*")  # one of outputs and one of load
HARMLESS = ("echo.py", "5 + 20 * len(seen)", "len(seen) * 20 + 5")
FIRST_LINE = "        seen = [image"
OLD_ACCEPTANCE = Path(__file__).parents[2] / "formats/1/accepted"


@pytest.fixture
def plugin(plugin, in_process):
    return in_process(plugin)


def add(plugin, top="", body=""):
    """Code at the top of the engine's module, and at the start of its `generate`."""
    plugin.edit("echo.py", "import zlib\n", f"import zlib\n{top}\n")
    plugin.edit("echo.py", FIRST_LINE, f"        {body}\n{FIRST_LINE}")


def unjudged(run):
    return {
        change.place.name or change.place.file for change in run.verdict.changes if change.place
    }


def test_an_engine_that_answers_on_neither_side_judges_nothing(plugin, tmp_path_factory):
    add(plugin, body="import a_missing_package")
    plugin.commit()
    line = plugin.edit(*HARMLESS)
    summary, out = tmp_path_factory.mktemp("job") / "summary", plugin.folder / "reports/run"
    run = plugin.gate(*ONE, status=3, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(summary))
    assert unjudged(run) == {"Echo.generate"}
    assert f"\n::error file=echo.py,line={line},endLine={line},title=Not judged" in plugin.output
    [error] = ElementTree.parse(out / "junit.xml").findall(".//testcase[error]")
    files = [path.read_text().replace("\\", "") for path in (summary, out / "index.html")]
    for shown in (plugin.output, ElementTree.tostring(error, "unicode"), *files):
        assert f"Echo.generate in echo.py:{line}" in shown
        assert "a_missing_package" in shown
        assert "--with PACKAGE" in shown


def test_every_changed_function_needs_a_judged_line_or_an_acceptance(plugin):
    add(plugin, "def demo():\n    return 1")
    plugin.commit()
    plugin.edit(*HARMLESS)
    plugin.edit("echo.py", "seen[:9]", "seen[:8]")
    plugin.edit("echo.py", "return 1", "return 2")
    (plugin.folder / "ui").mkdir()
    (plugin.folder / "ui/page.py").write_text("def show():\n    return 1")
    (plugin.folder / "harness.toml").write_text('not_generation = ["./ui/"]')
    plugin.git("add", "ui")
    (plugin.folder / "models").mkdir()
    (plugin.folder / "models/new.py").write_text("def forward():\n    return 1")
    assert unjudged(plugin.gate(*ONE, status=3)) == {"demo", "forward"}
    plugin.harness("accept", "reports/run")
    plugin.git("add", "models")
    (plugin.folder / "notes.txt").write_text("Untracked, and no part of the change.")
    assert "Accepted unjudged: 2 changed parts" in plugin.gate(*ONE).verdict.headline
    plugin.edit("echo.py", "return 2", "return 3")
    plugin.gate(*ONE, status=3)


def test_a_line_that_only_a_crashing_request_runs_is_not_judged_by_its_neighbours(plugin):
    add(plugin, body="if len(request.images) == 2:\n            raise ValueError(1 + 1)")
    plugin.commit()
    plugin.edit("echo.py", "1 + 1", "1 * 2")
    plugin.gate(*ONE, "--check", "outputs/two-images", status=3)
    assert "Only checks that were not judged on both sides ran it" in plugin.output


def test_a_deleted_line_counts_where_it_ran_on_the_base(plugin):
    add(plugin, "def demo():\n    print(1)\n    return 1", "unused = 0")
    plugin.commit()
    plugin.edit("echo.py", "        unused = 0\n", "")
    plugin.edit("echo.py", "    print(1)\n", "")
    assert unjudged(plugin.gate(*ONE, status=3)) == {"demo"}


def test_the_base_does_not_import_the_checkout_that_the_user_stands_in(plugin):
    (plugin.folder / "command.py").write_text("print(1)")
    add(plugin, "import subprocess, sys")
    called = "subprocess.check_output([sys.executable, '-m', 'command'])"
    plugin.edit("echo.py", "repr(seen)", f"repr({called})")
    plugin.commit()
    plugin.edit("command.py", "1", "2")
    plugin.gate(*ONE, status=1)


SEEING = """\
import io
import numpy, PIL.Image
from harness import EngineInfo
from harness.core.generation import Generation, Trace
from harness.engines.workers.plugin import Plugin

class Echo(Plugin):
    info = EngineInfo(shows=("pixels", "features"), precision="float32")

    def generate(self, request, probe):
        image = PIL.Image.open(io.BytesIO(request.images[0].read())).convert("L")
        pixels = numpy.asarray(image.resize((32, 32)), "float32")[None, None] / 255
        features = pixels.reshape(32, 32) * 1.0
        trace = Trace(pixels=pixels, features=features)
        return Generation(text=f"saw {features[:, :9].sum():.1f}", trace=trace)
"""
MIRROR = "if image.height > image.width:\n            pixels = pixels[..., ::-1].copy()\n        "


@pytest.fixture
def seeing(plugin, tmp_path_factory):
    """The flags for a reference, which is the engine as it now stands."""
    (plugin.folder / "echo.py").write_text(SEEING)
    reference = shutil.copytree(plugin.folder, tmp_path_factory.mktemp("right") / "echo")
    return (*MODEL, "--against", f"echo@{reference}", "--jobs", "1", "--check", "outputs/one-image")


def test_a_fix_for_one_request_does_not_stand_for_another(plugin, seeing):
    plugin.edit("echo.py", "* 1.0", "* 3.0")
    plugin.commit()
    plugin.edit("echo.py", "features = pixels", f"{MIRROR}features = pixels")
    plugin.edit("echo.py", "* 3.0", "* 1.0")
    wide, tall = plugin.gate(*seeing, "--check", "outputs/large-image", status=1).checks
    assert wide.fixed
    assert (tall.code, tall.evidence.stage) == ("regression", "pixels")


def test_the_base_gets_the_modules_that_a_build_left_in_the_checkout(plugin, seeing):
    (plugin.folder / ".gitignore").write_text("_version.py\n")
    (plugin.folder / "_version.py").write_text("version = 1")
    plugin.edit("echo.py", "import io", "import io, _version")
    plugin.commit()
    plugin.edit("echo.py", "* 1.0", "* 3.0")
    [check] = plugin.gate(*seeing, status=1).checks
    assert check.code == "regression"
    plugin.edit("echo.py", "* 3.0", "/ 1.0")
    plugin.gate(*ONE)


def test_a_base_that_cannot_start_makes_no_wrong_answer_a_fix(plugin, seeing):
    plugin.edit("echo.py", "import io", "import io, a_missing_package")
    plugin.commit()
    plugin.edit("echo.py", ", a_missing_package", "")
    plugin.edit("echo.py", "* 1.0", "* 3.0")
    [check] = plugin.gate(*seeing, status=3).checks
    assert check.reason.startswith("The base could not start")
    assert "a_missing_package" in check.reason


def test_an_acceptance_does_not_excuse_the_same_edit_in_another_function(plugin):
    twice = "def start():\n    size = 1\n    return size\ndef end():\n    size = 1\n    return size"
    add(plugin, twice)
    plugin.edit("echo.py", '"saw ', '"saw {start()} {end()} ')
    plugin.commit()
    plugin.edit("echo.py", "start():\n    size = 1", "start():\n    size = 2")
    plugin.gate(*ONE, status=1)
    plugin.harness("accept", "reports/run")
    plugin.commit()
    plugin.edit("echo.py", "end():\n    size = 1", "end():\n    size = 2")
    plugin.gate(*ONE, status=1)


def test_an_acceptance_of_the_last_release_opens_and_excuses_nothing(plugin):
    [stored] = OLD_ACCEPTANCE.iterdir()
    assert list(read_json(stored, Accepted, "").checks) == json.loads(stored.read_text())["checks"]
    shutil.copytree(OLD_ACCEPTANCE, plugin.folder / FOLDER)
    plugin.edit("echo.py", '"saw ', '"seen ')
    plugin.gate(*ONE, status=1)
    assert "Delete it, and run harness accept again" in plugin.output


def test_a_new_file_that_is_found_at_run_time_selects_checks(plugin):
    found = "[import_module(f'hooks.{m.name}') for m in pkgutil.iter_modules(hooks.__path__)]"
    top = f"import pkgutil, hooks\nfrom importlib import import_module\nHOOKS = {found}"
    add(plugin, top, "[hook.after(request) for hook in HOOKS]")
    (plugin.folder / "hooks").mkdir()
    (plugin.folder / "hooks/first.py").write_text("def after(request):\n    pass")
    plugin.commit()
    forgets = "def after(request):\n    assert request.sampling.max_tokens > 1"
    (plugin.folder / "hooks/second.py").write_text(forgets)
    plugin.gate(*CHOSEN, status=1)


def test_a_crash_of_the_base_is_not_taken_from_the_cache(plugin, tmp_path_factory):
    full_disk = tmp_path_factory.mktemp("trouble")
    add(plugin, "import os", f"assert not os.path.exists({str(full_disk)!r})")
    plugin.commit()
    plugin.edit(*HARMLESS)
    plugin.harness("run", "--base", "main", *ONE, status=None)
    full_disk.rmdir()
    plugin.edit("echo.py", "len(seen) * 20", "len(seen) // 0")
    plugin.gate(*ONE, status=1)


@pytest.mark.parametrize("path", ["'system.md'", "'.'.join(['system', 'md'])"])
def test_a_template_is_not_taken_for_docs(plugin, path):
    read = f"Path(__file__).with_name({path}).read_text()"
    add(plugin, "from pathlib import Path", f"{read}[3 * (request.sampling.max_tokens == 1)]")
    (plugin.folder / "system.md").write_text("Be brief.")
    plugin.commit()
    (plugin.folder / "system.md").write_text("Be")
    assert plugin.gate(*CHOSEN, status=1).base.unfollowed


@pytest.mark.parametrize("declared", ["features=('logprobs',)", "shows=('pixels',)"])
def test_declaring_a_feature_leaves_the_comparison_on(plugin, declared):
    add(plugin, "from harness import EngineInfo")
    plugin.edit("echo.py", "(Plugin):\n", f"(Plugin):\n    info = EngineInfo({declared})\n")
    plugin.edit("echo.py", '"saw ', '"seen ')
    [check] = plugin.gate(*ONE, status=1).checks
    assert "the text changed" in check.reason


def test_a_kernel_that_is_only_imported_is_not_judged(plugin):
    add(plugin, "SOURCE = 'a + b'\ndef build():\n    return 'a * b'\nBUILT = build()\nSTEP = 20")
    plugin.edit("echo.py", "seen[:9]", "seen[:9] + [SOURCE, BUILT]")
    plugin.edit("echo.py", "5 + 20", "5 + STEP")
    plugin.commit()
    for old, new in (("a + b", "a - b"), ("a * b", "a / b"), ("= 20", "= 4 * 5")):
        plugin.edit("echo.py", old, new)
    assert unjudged(plugin.gate(*ONE, "--strict-lines", status=1)) == {"SOURCE", "build"}


def test_a_changed_condition_is_judged_only_if_it_went_both_ways(plugin):
    plugin.edit("echo.py", "len(seen) > 9", "len(seen) >= 2")
    assert unjudged(plugin.gate(*ONE, status=3)) == {"Echo.generate"}
    assert "No judged check found its changed condition true" in plugin.output
    plugin.gate(*MODEL, *ALONE, "--check", "outputs/two-images", status=3)
    assert "No judged check found its changed condition false" in plugin.output
    plugin.gate(*ONE, "--check", "outputs/two-images")


def test_a_condition_whose_variable_was_renamed_is_the_same_condition(plugin):
    file = plugin.folder / "echo.py"
    file.write_text(file.read_text().replace("seen", "shown"))
    assert not unjudged(plugin.gate(*ONE))


def test_all_that_fails_on_one_changed_line_is_one_cause(plugin):
    line = plugin.edit("echo.py", "5 + 20 * len(seen)", "6 + 20 * len(seen) // (2 - len(seen))")
    run = plugin.gate(*MODEL, *ALONE, "--check", "outputs/*", status=1)
    assert len({check.code for check in run.checks if check.status == "fail"}) > 1
    assert run.verdict.headline.startswith("1 cause blocks the gate, in 8 checks.")
    opening = plugin.output.partition("\nFAILED")[2].splitlines()[:4]
    assert f"Changed lines that it ran: echo.py:{line}" in opening[-1]


def test_a_missing_package_is_one_cause_with_the_flag_that_adds_it(plugin):
    add(plugin, body="import a_missing_package")
    plugin.harness("run", "--engine", "echo@.", *MODEL, *ALONE, "--scenario", "load,swap", status=1)
    assert "1 cause blocks the gate" in plugin.output
    assert plugin.output.count("pass --with a_missing_package") == 1
