import time

import psutil
import pytest

from harness.jobs.run.store import new_run
from tests.jobs.run.conftest import TOY


def survivors(pids):
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    started = [int(pid) for pid in pids.read_text().split()]
    assert started
    deadline = time.monotonic() + 30
    while any(map(running, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(running, started))


def test_a_passing_run_writes_the_four_files(shell):
    shell("run", *TOY, "--scenario", "load", "--out", "out")
    names = {path.name for path in (shell.folder / "out").iterdir()}
    assert names - {".lock"} == {"run.json", "index.html", "junit.xml", "summary.md"}
    assert shell.saved("out")["format"] == 1
    assert [status for _, status, *_ in shell.checks("out")] == ["pass"] * 3


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("raise", "crashed: ValueError: shapes differ"),
        ("segfault", "crashed: the process was killed by SIGSEGV"),
        ("hang", "hung: no answer within 6 s"),
    ],
)
def test_an_engine_in_trouble_fails_its_check_and_leaves_nothing_behind(shell, trouble, words):
    pids = shell.folder / "pids"
    options = ("--engine-option", f"second_call={trouble}", "--engine-option", f"pids={pids}")
    checks = (
        "--scenario",
        "repeat,chat",
        "--check",
        "repeat/same-request",
        "--check",
        "chat/two-*",
    )
    shell("run", *TOY, *options, *checks, "--time-limit", 6, status=1)
    failed, later = shell.saved()["checks"]
    assert (failed["status"], later["status"]) == ("fail", "pass")
    assert f"Request 2 (image A) {words}" in failed["reason"]
    assert "last words before the trouble" in failed["evidence"]["log"]
    assert survivors(pids) == []


def test_a_hung_engine_does_not_outlive_a_killed_harness(shell):
    pids = shell.folder / "pids"
    options = ("--engine-option", "second_call=hang", "--engine-option", f"pids={pids}")
    process = shell.start("run", *TOY, *options, "--scenario", "repeat")
    while not pids.exists() or len(pids.read_text().splitlines()) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.communicate()
    assert survivors(pids) == []


def test_engines_also_start_where_forking_is_not_safe(shell):
    shell.env["HARNESS_NO_FORK"] = "1"
    shell("run", *TOY, "--check", "load/answers", "--scenario", "load")
    assert shell.checks()[0][:2] == ("load/answers", "pass")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run", "--model", "smolvlm-50m"), "Did you mean smolvlm-500m"),
        (("run", "--scenario", "repaet"), "Did you mean repeat"),
        (("run", "--engine", "lama-cpp"), "Did you mean llama-cpp"),
        (("run", "--against", "transformer"), "Did you mean transformers"),
        (("sweep", "--param", "repetition_penality"), "repetition_penalty"),
        (("run", "--shard", "3/2"), "'3/2'"),
        (("run", "--engine-option", "fast"), "KEY=VALUE"),
        (("run", "--baseline", "gone.json"), "gone.json"),
        (("run", *TOY, "--engine-option", "colour=red"), "no such option"),
    ],
)
def test_a_mistake_gets_one_line(shell, arguments, words):
    output = shell(*arguments, status=2)
    assert words in output
    assert len(output.splitlines()) == 1


def test_a_model_that_cannot_be_downloaded_is_not_judged(shell):
    shell.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(shell.folder / "hub")}
    arguments = ("run", "--model", "nobody/nothing", "--scenario", "load")
    assert "nobody/nothing" in shell(*arguments, status=3)
    shell(*arguments, "--git-bisect", status=125)


def test_a_run_that_checked_nothing_does_not_pass(shell):
    assert "Nothing was checked" in shell("run", *TOY, "--scenario", "concurrent", status=3)


def test_a_project_with_an_old_bug_can_adopt_the_gate(shell):
    (shell.folder / "harness.toml").write_text('baseline = "accepted.json"')
    broken = ("run", *TOY, "--engine-option", "second_call=raise", "--check", "repeat/same-request")
    shell(*broken, "--out", "old", status=1)
    assert "No longer blocks: repeat/same-request" in shell("accept", "old")
    shell(*broken)
    shell("run", *TOY, "--check", "repeat/same-request", "--out", "new")
    assert "fixed" in shell("compare", "accepted.json", "new").lower()
    shell("compare", "new", "old", status=1)


def test_the_matrix_its_known_failures_and_its_skips(shell):
    settings = """
        strict_skips = true
        [[matrix]]
        engines = ["toy"]
        models = ["tiny-idefics3"]
        scenarios = ["repeat", "concurrent"]
        options = { second_call = "raise" }
        [[known]]
        check = "repeat/*"
        reason = "Tracked upstream."
    """
    (shell.folder / "harness.toml").write_text(settings)
    checks = ("--check", "repeat/same-request", "--check", "concurrent/streams")
    shell("run", *checks, status=3)
    assert [check[1] for check in shell.checks()] == ["known", "error"]
    listed = '[[skips]]\ncheck = "concurrent/*"\nreason = "One at a time."'
    (shell.folder / "harness.toml").write_text(settings + listed)
    shell("run", *checks)
    assert [check[1] for check in shell.checks()] == ["known", "skip"]


def test_a_run_from_a_newer_format_is_refused(shell):
    (shell.folder / "run.json").write_text('{"format": 99, "checks": [], "novelty": 1}')
    assert "Upgrade vlm-harness" in shell("report", "run.json", status=2)


def test_the_version_is_the_one_that_a_run_records(shell):
    assert shell("--version") == f"vlm-harness {new_run([]).machine['vlm-harness']}\n"
