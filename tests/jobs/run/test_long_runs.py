"""However a run is stopped, split or spread, it gives the checks of an undisturbed one."""

import random
import resource
import signal
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client

from harness.jobs.run.store import load_run
from tests.jobs.run.conftest import TOY, Shell

PAGES = 90
SLOW = ("--engine-option", "delay=0.02")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("undisturbed"))
    shell("run", *TOY, *shell.pages(PAGES))
    assert len(shell.checks()) == PAGES
    return shell.checks()


def wait_for_results(shell, process, more):
    journal = shell.folder / "reports/run/journal.jsonl"

    def count():
        return journal.read_bytes().count(b"\n") if journal.exists() else 0

    wanted = count() + more
    while count() < wanted:
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)


def test_a_run_killed_at_twenty_random_moments_and_resumed(shell, expected):
    command = ("run", *TOY, *SLOW, *shell.pages(PAGES), "--resume")
    rng = random.Random(0)
    for moment in range(20):
        process = shell.start(*command)
        if moment % 4 == 3:
            time.sleep(rng.uniform(0, 0.7))  # while it starts, reads the journal or writes run.json
        else:
            wait_for_results(shell, process, 1)
            time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.communicate()
        partial = load_run(shell.folder / "reports/run")
        assert partial.checks
        assert partial.verdict.outcome == "not judged"
    shell(*command)
    assert shell.checks() == expected


def test_ctrl_c_leaves_a_report_that_is_no_pass_and_changes_block_resuming(shell):
    command = ("run", *TOY, *SLOW, *shell.pages(PAGES))
    process = shell.start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for_results(shell, process, 2)
    process.send_signal(signal.SIGINT)
    output, _ = process.communicate()
    assert (process.returncode, "--resume" in output, "Traceback" in output) == (130, True, False)
    assert (shell.folder / "reports/run/index.html").exists()
    assert "only a part" in shell("accept", "reports/run", status=2)

    shell.env["TOY_VERSION"] = "2"
    assert "toy went from 1 to 2" in shell(*command, "--resume", status=2)
    (shell.folder / "pages/000.gt.txt").write_text("another text")
    assert "cases" in shell(*command, "--resume", status=2)
    kept = len(shell.checks())
    shell("run", *TOY, "--check", "load/answers")
    assert len(shell.checks("reports/run/interrupted")) == kept


def test_a_full_disk_loses_nothing(shell, expected):
    command = ("run", *TOY, *shell.pages(PAGES), "--resume")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    assert "Cannot write" in shell(*command, status=3, preexec_fn=small_disk)
    partial = load_run(shell.folder / "reports/run")
    assert 0 < len(partial.checks) < PAGES
    assert partial.verdict.outcome == "not judged"
    shell(*command)
    assert shell.checks() == expected


def test_two_runs_cannot_share_a_folder(shell):
    process = shell.start("run", *TOY, "--engine-option", "delay=1", *shell.pages(PAGES))
    try:
        wait_for_results(shell, process, 1)
        assert "Another run" in shell("run", *TOY, status=2)
    finally:
        process.kill()
        process.communicate()


def test_shards_merge_and_a_missing_one_is_noticed(shell, expected):
    for shard in (1, 2, 3):
        shell(
            "run", *TOY, *shell.pages(PAGES), "--shard", f"{shard}/3", "--out", shard, "--jobs", 2
        )
    assert "Shard 2 of 3 is missing" in shell("report", 1, 3, "--out", "some", status=3)
    assert "twice" in shell("report", 1, 1, status=2)
    shell("report", 3, 1, 2, "--out", "all")
    assert shell.checks("all") == expected


def test_a_dask_cluster_that_loses_a_worker(shell, expected, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"

    def dask(*arguments):
        home = tmp_path_factory.mktemp("machine")
        return subprocess.Popen(
            [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ],
            cwd=home,
            env=shell.env | {"HARNESS_CACHE": str(home)},
        )

    cluster = [dask("scheduler", "--port", str(port))]
    cluster += [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        hidden = ("--engine-option", "start=s3cret")  # the workers have to be told its value
        pages = shell.pages(PAGES)
        process = shell.start("run", *TOY, *SLOW, *hidden, *pages, "--scheduler", address)
        wait_for_results(shell, process, 10)
        cluster[-1].kill()
        output, _ = process.communicate()
    finally:
        for member in cluster:
            member.kill()
            member.wait()
    assert process.returncode == 0, output
    assert shell.checks() == expected
