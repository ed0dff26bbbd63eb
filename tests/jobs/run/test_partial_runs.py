"""A part of a run, or one that the gate has not seen, is never taken for a pass."""

from unittest.mock import MagicMock

import pytest
from typer import Exit

from harness.checks.load import SCENARIO
from harness.cli.compare import compare
from harness.core.cards import Card
from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.errors import UnavailableError, UsageError
from harness.core.settings import Matrix
from harness.jobs.run import store
from harness.jobs.run.executors import run_on_cluster
from harness.jobs.run.merge import merge
from harness.jobs.run.plan import Plan, make_plan
from harness.jobs.run.units import Choices, Target, Unit
from harness.results.run import Result, Run, Verdict
from tests.jobs.run.conftest import TOY

PASSED = Check(id="load/a", scenario="load", status="pass", reason="So.", engine="mlx", model="m")


def test_compare_notices_a_missing_shard(tmp_path, capsys):
    store.save_run(Run(checks=[PASSED]), tmp_path / "old")
    store.save_run(Run(checks=[PASSED], units=2, done={0: 1}, shard_count=2), tmp_path / "new")
    with pytest.raises(Exit) as ending:
        compare(tmp_path / "old", tmp_path / "new")
    assert ending.value.exit_code == 3
    assert "Shard 2 of 2 is missing" in capsys.readouterr().out


def test_a_run_killed_after_its_last_result_is_not_judged(tmp_path):
    verdict = Verdict(outcome="not judged", headline="Unfinished.")
    tested = {"setup": {"engine": "mlx", "card": {"name": "m", "served": "m"}}}
    store.save_run(Run(units=2, tested=[tested], verdict=verdict), tmp_path)
    for unit in range(2):
        store.append_result(Result(unit=unit, checks=[PASSED]), tmp_path)
    run = store.load_run(tmp_path)
    assert (run.complete, run.verdict.outcome) == (True, "not judged")


def test_a_run_inside_the_engines_checkout_is_no_change_to_the_engine(tmp_path):
    setup = Setup(engine=f"mlx-vlm@{tmp_path}", card=Card(name="m", served="m"))
    plan = Plan((Unit(Target(setup, None, False), SCENARIO, None, Choices()),), Choices())
    out = tmp_path / "results"
    before = plan.sources(out)
    store.save_run(Run(), out)
    assert plan.sources(out) == before
    (tmp_path / "engine.py").write_text("changed = True")
    assert plan.sources(out) != before


def test_a_check_is_looked_for_beyond_the_default_scenarios():
    plan = make_plan([Matrix()], Choices(checks=("chat/revised",)))
    assert "chat" in {unit.scenario.name for unit in plan.units}


def test_a_mistyped_check_beside_a_good_one_is_refused(shell):
    checks = ("--scenario", "load", "--check", "load/answers", "--check", "load/imge-*")
    assert "'load/imge-*'" in shell("run", *TOY, *checks, status=2)


def test_a_lost_scheduler_gets_a_message(monkeypatch):
    # A real client takes half a minute to give up.
    client = MagicMock(status="closed")
    client.nthreads.side_effect = ConnectionResetError("reset by peer")
    monkeypatch.setattr("distributed.Client", lambda *_, **__: client)
    with pytest.raises(UnavailableError, match=r"reset by peer.*--resume"):
        list(run_on_cluster([], "tcp://127.0.0.1:1"))


def test_a_cluster_that_loses_its_last_worker_gets_a_message(monkeypatch):
    monkeypatch.setattr("harness.jobs.run.executors.CONNECT_SECONDS", 0.01)
    client = MagicMock(status="running", nthreads=dict)
    client.wait_for_workers.side_effect = [None, TimeoutError("no worker")]
    monkeypatch.setattr("distributed.Client", lambda *_, **__: client)
    [unit] = make_plan([Matrix(scenarios=("load",))], Choices()).units
    with pytest.raises(UnavailableError, match=r"has a worker.*--resume"):
        list(run_on_cluster([(0, unit)], "tcp://127.0.0.1:1"))


def test_shards_of_two_releases_are_not_merged():
    def shard(number, release):
        setup = {"engine": "mlx-vlm", "card": {"name": "m", "served": "m"}}
        tested = {"setup": setup, "info": {"versions": {"mlx-vlm": release}}}
        return Run(plan="p", shards=(number,), shard_count=2, tested=[tested])

    with pytest.raises(UsageError, match=r"mlx-vlm went from 0\.4\.0 to 0\.4\.1"):
        merge([shard(1, "0.4.0"), shard(2, "0.4.1")], None)
