"""Shards of `--base`, in folders inside the checkout, merge to the verdict of a whole run."""

import pytest

from harness.core.errors import UsageError
from harness.core.settings import Thresholds
from harness.jobs.run.merge import merge
from harness.jobs.run.store import load_run
from harness.results.run import Base, Run

QUICK = ("--model", "tiny-idefics3", "--check", "load/image-changes-answer", "--against", "none")
HARMLESS = ("5 + 20 * len(seen)", "len(seen) * 20 + 5")


@pytest.fixture
def plugin(plugin, in_process):
    return in_process(plugin)


def shards(plugin, statuses):
    for number, status in enumerate(statuses, 1):
        part = ("--shard", f"{number}/{len(statuses)}", "--out", f"part{number}")
        plugin.harness("run", "--base", "main", *QUICK, *part, status=status)
    return [f"part{number}" for number in range(1, len(statuses) + 1)]


def test_a_function_judged_in_any_shard_is_judged_and_an_empty_shard_is_no_failure(plugin):
    plugin.edit("echo.py", *HARMLESS)
    parts = shards(plugin, [0, 0])
    assert sorted(len(load_run(plugin.folder / part).checks) for part in parts) == [0, 1]
    assert "harness report" in plugin.output
    plugin.harness("report", *parts)
    merged, whole = load_run(plugin.folder / "reports/merged"), plugin.gate(*QUICK)
    assert merged.verdict == whole.verdict
    plugin.harness("report", parts[0], status=3)


def test_only_the_merged_run_can_tell_that_nothing_judged_a_function(plugin):
    plugin.edit("echo.py", "seen[:9]", "seen[:8]")
    plugin.harness("report", *shards(plugin, [0, 0]), status=3)
    assert "not judged in Echo.generate" in plugin.output


def test_shards_of_different_changes_do_not_merge(plugin):
    plugin.edit("echo.py", *HARMLESS)
    plugin.harness("run", "--base", "main", *QUICK, "--shard", "8/9", "--out", "one")
    plugin.edit("echo.py", "* 20 + 5", "* 20 + 2 + 3")
    plugin.harness("run", "--base", "main", *QUICK, "--shard", "9/9", "--out", "two")
    with pytest.raises(UsageError, match="did not compare the same change"):
        plugin.harness("report", "one", "two")


def test_shards_that_were_judged_by_other_rules_do_not_merge():
    base = Base(name="main", commit="a", change="b")
    one = Run(plan="p", shard_count=2, base=base)
    looser = one.replace(shards=(2,), thresholds=Thresholds(cer_jump=0.9))
    with pytest.raises(UsageError, match="different thresholds"):
        merge([one, looser], None)
