from dataclasses import replace

import pytest
from typer.testing import CliRunner

from harness.cli import build_app
from harness.core.check import Check, Evidence
from harness.jobs.selftest import execute as selftest
from harness.jobs.selftest.faults import FAULTS
from harness.jobs.selftest.faults.fault import KINDS


def invoke(*arguments):
    return CliRunner().invoke(build_app(("selftest",)), ["selftest", *arguments])


def failure(stage=None):
    evidence = Evidence(stage=stage)
    return Check(id="load/call", scenario="load", status="fail", reason="No.", evidence=evidence)


def test_the_quick_part_has_one_fault_of_each_kind_and_follows_its_seed():
    assert [fault.kind for fault in selftest.quick_faults(0)] == list(KINDS)
    assert selftest.quick_faults(0) == selftest.quick_faults(0) != selftest.quick_faults(1)


def test_naming_the_wrong_stage_is_a_miss():
    caught = selftest.FaultResult(FAULTS["wrong-resize"], (failure("pixels"),), ())
    assert caught.miss is None
    assert "decoding was named" in replace(caught, failures=(failure("decoding"),)).miss


def test_a_planted_fault_is_caught_and_the_healthy_engine_is_not():
    result = invoke("--fault", "features-not-merged")
    assert result.exit_code == 0, result.output
    assert "caught features-not-merged  by load/" in result.output
    assert "1 of 1 fault caught, 0 false alarms." in result.output


@pytest.mark.parametrize(
    ("caught", "raised", "summary"),
    [
        ((), [], "0 of 1 fault caught, 0 false alarms."),
        ((failure(),), [failure()], "1 false alarm."),
    ],
)
def test_a_miss_or_a_false_alarm_fails_the_selftest(caught, raised, summary, monkeypatch):
    monkeypatch.setattr(
        selftest, "catch", lambda fault, *_, **__: selftest.FaultResult(fault, caught, ())
    )
    monkeypatch.setattr(selftest, "healthy_checks", lambda *_: raised)
    result = invoke("--fault", "image-dropped")
    assert result.exit_code == 1
    assert summary in result.output


def test_a_fault_that_comes_and_goes_is_not_taken_for_a_servers_variation(command):
    status, printed = command("selftest", "--http", "--fault", "one-in-five")
    assert (status, "by repeat/same-request" in printed) == (0, True)
