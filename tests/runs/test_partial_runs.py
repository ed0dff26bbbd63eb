"""A part of a run, or one that the gate has not seen, is never taken for a pass."""

import pytest
from typer import Exit

from harness.cli.compare import compare
from harness.core.check import Check
from harness.runs import store
from harness.runs.record import Run

PASSED = Check(id="load/a", scenario="load", status="pass", reason="So.", engine="mlx", model="m")


def test_compare_notices_a_missing_shard(tmp_path, capsys):
    store.save_run(Run(checks=[PASSED]), tmp_path / "old")
    store.save_run(Run(checks=[PASSED], units=2, done={0: 1}, shard_count=2), tmp_path / "new")
    with pytest.raises(Exit) as ending:
        compare(tmp_path / "old", tmp_path / "new")
    assert ending.value.exit_code == 3
    assert "Shard 2 of 2 is missing" in capsys.readouterr().out
