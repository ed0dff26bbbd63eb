"""A URL that stops answering is given up, in every job, and is not blamed for it."""

import pytest

from harness.core.engine import StartError
from harness.core.stored import read_json
from harness.engines.http.transport import Transport
from harness.engines.workers.protocol import FailedError
from harness.results.sweep import Sweep

SCENARIOS = ("--check", "load/answers", "--check", "repeat/same-request", "--against", "none")


@pytest.fixture
def line(monkeypatch):
    """Requests for which `drops(number, body)` holds run into the time limit, without a wait."""

    class Line:
        sent = dropped = 0

        def drops(self, number, body):
            return False

    def post(transport, path, body, *limit):
        line.sent += 1
        if line.drops(line.sent, body):
            line.dropped += 1
            raise FailedError("no whole answer within 600 s", "hung")
        return real(transport, path, body, *limit)

    line, real = Line(), Transport.post
    monkeypatch.setattr(Transport, "post", post)
    return line


def test_a_run_gives_up_and_is_resumed(serve, run, line):
    server = serve()
    whole = run(server, *SCENARIOS)
    last, line.sent = line.sent, 0
    line.drops = lambda number, _: number >= last
    ran = run(server, *SCENARIOS)
    assert (ran.status, ran.having("fail"), line.dropped) == (3, [], 2)
    assert ran.having("pass")
    assert f"Gave up on {server.url}" in ran.printed
    assert "--resume" in ran.printed

    line.drops, line.sent = lambda *_: False, 0
    resumed = run(server, *SCENARIOS, "--resume")
    assert resumed.status == whole.status == 0
    assert [c.status for c in resumed.run.checks] == [c.status for c in whole.run.checks]


def test_a_server_that_hangs_on_every_image_fails_and_the_run_ends(serve, run, line):
    line.drops = lambda _, body: "image_url" in str(body)
    ran = run(serve(), "--scenario", "load,images", "--against", "none")
    assert (ran.status, "5 requests in a row" in ran.printed) == (1, True)
    assert {check.code for check in ran.having("fail")} == {"hung"}


def test_one_request_that_hangs_is_still_the_engines_fault(serve, run, line):
    line.drops = lambda number, _: number == 1
    ran = run(serve(), *SCENARIOS)
    assert (ran.status, ran.having("error")) == (1, [])


def test_a_hunt_and_a_sweep_give_up(serve, command, line):
    named = ("--engine", serve().url, "--model", "toy")
    line.drops = lambda number, _: number > 6
    assert (command("hunt", *named, "--histories", "20")[0], line.dropped) == (3, 2)
    with pytest.raises(StartError, match="Gave up"):
        command("sweep", *named, "--param", "top_k=2,3")
    assert line.dropped == 4


def test_a_sweep_keeps_the_answers_that_it_got(serve, command, line, tmp_path):
    line.drops = lambda number, _: number > 2
    named = ("--engine", serve().url, "--model", "toy", "--out", str(tmp_path / "swept"))
    status, output = command("sweep", *named, "--param", "top_k=2,3")
    assert (status, "Gave up" in output, line.dropped) == (3, True, 2)
    [swept] = read_json(tmp_path / "swept/sweep.json", Sweep, "sweep").engines
    outputs = [output for setting in swept.settings for output in setting.outputs]
    assert 0 < sum(output.verdict != "unanswered" for output in outputs) < len(outputs)


def test_the_real_time_limit_leads_there_too(serve, run):
    server = serve()
    with server.lock:
        ran = run(server, *SCENARIOS, "--time-limit", "1")
    assert (ran.status, ran.having("fail")) == (3, [])
