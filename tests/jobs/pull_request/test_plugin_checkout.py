"""`--base` from end to end, on an engine that answers at once."""

from datetime import UTC, datetime

import pytest

from harness.api import prepare_against
from harness.core.files import cache_root
from harness.core.settings import Matrix
from harness.jobs.pull_request.diff import find_diff
from harness.jobs.run.units import Choices

QUICK = ("--model", "tiny-idefics3", "--scenario", "load", "--against", "none")


def test_a_harmless_edit_passes_and_leaves_the_checkout_alone(plugin):
    plugin.edit("echo.py", "5 + 20 * len(seen)", "len(seen) * 20 + 5")
    before = plugin.git("status", "--porcelain", "--ignored")
    run = plugin.gate(*QUICK, "--strict-lines")
    assert all(check.base and check.lines for check in run.checks)
    assert plugin.git("status", "--porcelain", "--ignored", ":!reports") == before
    kept = {p: p.stat().st_mtime_ns for p in (cache_root() / "bases" / run.base.commit).iterdir()}
    plugin.gate(*QUICK)
    assert len(kept) >= 2
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


def test_a_consistent_change_blocks_until_that_very_change_is_accepted(plugin, tmp_path):
    line = plugin.edit("echo.py", '"saw ', '"50% ::seen ')
    summary = tmp_path / ".summary"
    run = plugin.gate(*QUICK, status=1, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(summary))
    assert {check.code for check in run.checks} == {"changed"}
    assert "the text changed, and nothing can judge that" in plugin.output
    assert f"Changed lines that it ran: echo.py:{line}" in plugin.output
    assert f"\n::error file=echo.py,line={line},endLine={line},title=" in plugin.output
    assert f"echo.py:{line}" in summary.read_text().replace("\\", "")
    assert f"echo.py:{line}" in (tmp_path / "reports/run/index.html").read_text()

    plugin.harness("accept", "reports/run")
    plugin.edit("echo.py", "import zlib", "import zlib  # a later comment")
    assert {check.status for check in plugin.gate(*QUICK).checks} == {"known"}
    plugin.edit("echo.py", "50%", "60%")
    plugin.gate(*QUICK, "--fail-fast", "--jobs", "1", status=1)
    assert "The run stopped after 1 of 2 parts" in plugin.output


def test_lines_that_nothing_ran_are_listed_and_can_block(plugin):
    line = plugin.edit("echo.py", "seen[:9]", "seen[:8]")
    run = plugin.gate("--scenario", "load", "--against", "none", status=3)
    assert run.untested() == {"echo.py": [line]}
    assert {check.scenario for check in run.checks} == {"outputs"}
    assert "No judged check ran 1 of 1 changed line." in plugin.output
    assert f"Untested: echo.py:{line}" in plugin.output
    (plugin.folder / "harness.toml").write_text("strict_lines = true")
    plugin.gate(*QUICK, status=1)
    assert "Strict lines are on" in plugin.output


def test_a_failure_blocks_only_where_it_is_new_and_its_cure_is_fixed(plugin):
    plugin.git("switch", "-q", "-c", "topic")
    plugin.edit("echo.py", "repr(seen)", "repr(0)")
    plugin.commit()
    run = plugin.gate(*QUICK, status=1)
    assert run.checks[-1].reason.startswith("The image is ignored")

    plugin.git("branch", "-f", "main")
    plugin.edit("echo.py", "5 + 20 * len(seen)", "len(seen) * 20 + 5")
    assert "1 failed on the base too" in plugin.gate(*QUICK).verdict.headline

    plugin.edit("echo.py", "repr(0)", "repr(seen)")
    run = plugin.gate(*QUICK, "--check", "load/image-changes-answer")
    assert [change.kind for change in run.verdict.changes] == ["fixed"]


def test_commits_that_main_gained_since_are_not_the_change(plugin):
    plugin.git("branch", "topic")
    plugin.edit("echo.py", '"saw ', '"seen ')
    plugin.commit()
    plugin.git("switch", "-q", "topic")
    (plugin.folder / "README.md").write_text("Only words.")
    plugin.gate()
    assert "No code changed" in plugin.output


def test_an_answer_where_the_base_offers_none_is_held_only_to_its_claims(plugin):
    lacking = 'raise RequestError(Failure(kind="unsupported", message="Not yet"))\n        text ='
    plugin.edit("echo.py", "import Generation", "import Failure, Generation")
    plugin.edit(
        "echo.py", "import zlib", "import zlib\nfrom harness.core.engine import RequestError"
    )
    plugin.edit("echo.py", "text =", lacking)
    plugin.commit()
    plugin.edit("echo.py", lacking, "text =")
    named = ("--check", "outputs/one-image", "--check", "repeat/same-request", "--check", "calls/*")
    run = plugin.gate(*named, "--against", "none", status=None)
    assert run.exit_status in (0, 3), plugin.output
    assert {check.id for check in run.checks if check.judged} == {"repeat/same-request"}


def test_a_mistyped_check_beside_a_working_one_does_not_pass(plugin):
    plugin.gate("--check", "outputs/one-image", "--check", "swap/imgae-first", status=2)
    assert "No check matches --check 'swap/imgae-first'" in plugin.output


def test_a_change_of_dependencies_gets_those_of_its_own_day(plugin, monkeypatch):
    def dates():
        out = plugin.folder / "reports"
        plan = prepare_against("main", Matrix(), None, choices=Choices(), out=out, jobs=1)
        return {unit.target.setup.as_of.year for unit in plan.units}

    monkeypatch.chdir(plugin.folder)
    plugin.git("checkout", "-qb", "more")
    plugin.edit("pyproject.toml", 'name = "echo"', 'name = "echo"\ndependencies = ["packaging"]')
    assert dates() == {datetime.now(UTC).year}
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-05-01T12:00:00Z")
    plugin.commit()
    assert dates() == {2024}


def test_a_missing_dependency_is_a_failure_until_it_is_added(plugin):
    plugin.edit("echo.py", "import zlib", "import zlib, cachetools")
    plugin.edit("echo.py", "class Echo", "assert cachetools.__version__ == '4.2.4'\nclass Echo")
    run = plugin.gate(*QUICK, status=1)
    assert "could not load" in run.checks[0].reason
    plugin.gate(*QUICK, "--with", "cachetools==4.2.4")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--base", "mian"), "--base 'mian' is no commit"),
        (("--base", "--output=x"), "is no commit"),
        (("--base", "main", "--engine", "mlx-vlm@0.8.6"), "'mlx-vlm@0.8.6' names none"),
        (("--base", "main", "--engine", "mlx-vlm@/"), "/ is none"),
        (("--base", "main", "--with", "-e ."), "--with '-e .' is not a requirement"),
        (("--base", "main", "--out", "."), "is the checkout itself"),
        (("--base", "main", "--baseline", "x"), "neither --baseline"),
    ],
)
def test_bad_usage_names_the_value(plugin, words, message):
    plugin.harness("run", *words, status=2)
    assert message in plugin.output


OVERLAPPING = """
    info = EngineInfo(features=("overlap",))

    def overlap(self, requests):
        return [self.generate(requests[index], None) for index in range(len(requests))]

    def generate("""


def test_cross_talk_blocks_where_it_is_new_and_its_cure_is_fixed(plugin):
    plugin.edit("echo.py", "\n    def generate(", OVERLAPPING)
    plugin.edit("echo.py", "import zlib", "import zlib\nfrom harness import EngineInfo")
    plugin.commit()
    words = (*QUICK[:2], "--check", "concurrent/unlike-neighbours", "--against", "none")
    plugin.edit("echo.py", "requests[index]", "requests[0]")
    assert [check.status for check in plugin.gate(*words, status=1).checks] == ["fail"]
    plugin.commit()
    plugin.edit("echo.py", "requests[0]", "requests[index]")
    assert [change.kind for change in plugin.gate(*words).verdict.changes] == ["fixed"]


def test_a_folder_for_results_above_the_checkout_hides_no_change(plugin):
    plugin.edit("echo.py", '"saw ', '"seen ')
    diff = find_diff(plugin.folder, "main", follow_lines=True, out=plugin.folder.parent)
    assert list(diff.edits) == ["echo.py"]
