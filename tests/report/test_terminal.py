import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.report import terminal
from harness.report.bisect import print_bisect
from harness.report.sweep_tables import print_sweep
from harness.report.terminal import Progress, print_changes, print_run
from tests.report.records import (
    HOSTILE,
    LOOPING,
    PAGE,
    bisection_of,
    check,
    exchange,
    hostile_check,
    hostile_run,
    read,
    run_of,
    swapped,
    sweep_of,
)


@pytest.fixture(autouse=True)
def _a_pipe(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "CI"):
        monkeypatch.delenv(name, raising=False)


def test_a_failed_run_gives_the_verdict_a_sentence_and_the_next_step(capsys):
    run = run_of(swapped(), check("load/call"), check("long/prompt", "skip"), seconds=75)
    print_run(run, Path("out"))
    assert capsys.readouterr().out.strip().splitlines() == [
        f"FAILED  {run.verdict.headline}",
        "",
        "fail swap/image-first  Request 3 (image C) was answered with image B's text.",
        "     Where to look (a guess): whatever outlives a request: an image or prompt cache, the "
        "KV cache, or an attribute of the model.",
        "",
        "Checks: 1 blocking, 1 skipped, 1 passed, in 1 min 15 s.",
        "Replay: harness replay out/run.json --check swap/image-first",
        "Report: out/index.html",
    ]


def test_changes_that_block_come_first(capsys):
    before = run_of(check("load/call", "fail"), read("page", PAGE))
    print_changes(run_of(check("load/call"), read("page", LOOPING), baseline=before))
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split()[:2] for row in rows] == [["worse", "ocr/page"], ["fixed", "load/call"]]


def test_hostile_text_stays_text(capsys):
    print_run(hostile_run(), Path("out"))
    print_changes(hostile_run())
    print_sweep(sweep_of(name=HOSTILE, engines=(HOSTILE,)))
    print_bisect(bisection_of(HOSTILE))
    with Progress(1) as progress:
        progress.check(hostile_check())
    for output in capsys.readouterr():
        assert not re.search("[\x00-\x09\x0b-\x1f\u202e]|^::", output, re.MULTILINE)
        assert "[red]rich[/red] :smile:" in output


def test_progress_from_many_threads_gives_whole_plain_lines(capsys):
    def work(number):
        progress.exchange(exchange("A", "a"))
        progress.check(check(f"ocr/{number}"))
        progress.unit_done()

    with Progress(40) as progress, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))
    heading, *lines = capsys.readouterr().err.splitlines()
    assert heading == "mlx on tiny"
    assert sorted(lines) == sorted(f"pass  ocr/{n}  It holds." for n in range(40))


def test_a_quiet_run_says_in_a_log_that_it_is_alive(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "QUIET_SECONDS", -1)
    with Progress(3) as progress:
        progress.unit_done()
    assert "1/3 done" in capsys.readouterr().err


@pytest.mark.parametrize(("ci", "live"), [("", True), ("true", False)])
def test_progress_is_live_on_a_terminal_but_not_in_ci(ci, live, capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "CI": ci}.items():
        monkeypatch.setenv(name, value)
    with Progress(2) as progress:
        progress.exchange(exchange("A", "a", engine="[red]\x1b[2J"))
    output = capsys.readouterr().err
    assert ("\x1b[?25l" in output) == live
    assert "\x1b[2J" not in output


def test_a_sweep_has_a_row_for_each_setting(capsys):
    print_sweep(sweep_of())
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "repetition_penalty CER WER Repeats Length Finish Verdict" in rows
    assert f"1.2 0.000 0.000 0 {len(PAGE)} stop clean recommended" in rows
    assert any(row.startswith("2 ") and row.endswith("truncated: false cure") for row in rows)


def test_a_bisect_lists_its_trials_and_suspects(capsys):
    print_bisect(bisection_of())
    output = capsys.readouterr().out
    assert re.findall(r"^(good|bad|skip) +(\S+)", output, re.MULTILINE) == [
        *(("good", "0.1"), ("good", "0.4"), ("skip", "0.5"), ("bad", "0.6"))
    ]
    assert "2 revisions not tried" in output
    assert "one of:\n  0.5  Cache image features\n  0.6" in output
