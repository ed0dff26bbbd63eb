"""Scenarios as test items: one for each engine, model and scenario, and for each case."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from harness.api import prepare
from harness.core.text import one_line, printable
from harness.jobs.run.baselines import Baseline, judge
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit
from harness.results.run import Run, Tested, target_of
from harness.testing.choices import flags, settings_file, without_traceback
from harness.testing.explain import explain


class Scenarios(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        with without_traceback():
            plan, baseline = prepare(flags(self.config), settings_file(self.config))
        runner = Runner()
        self.config.add_cleanup(runner.close)
        keys = [target_of(target.setup) for target in plan.targets()]
        for unit in plan.units:
            key = target_of(unit.target.setup)
            has_siblings = sum(other[:2] == key[:2] for other in keys) > 1
            what = unit.scenario.name + (f"/{unit.case.name}" if unit.case else "")
            name = one_line(f"{what}[{'-'.join(filter(None, key if has_siblings else key[:2]))}]")
            item = ScenarioItem.from_parent(self, name=name)
            item.test = partial(_test, runner, unit, baseline)
            item.add_marker("harness")
            yield item


class ScenarioItem(pytest.Item):
    test: Callable[[], None]

    def runtest(self) -> None:
        with without_traceback():
            self.test()

    def reportinfo(self) -> tuple[Path, int, str]:
        return settings_file(self.config) or self.path, 0, self.name


def _test(runner: Runner, unit: Unit, baseline: Baseline | None) -> None:
    """Fail for whatever would block `harness run`, or keep it from being judged."""
    checks = {check.id: check for check in runner.checks(unit)}
    tested = Tested(setup=unit.target.setup, reference=unit.target.reference)
    run = Run(
        checks=tuple(checks.values()),
        thresholds=unit.choices.settings.thresholds,
        narrowed=True,
        tested=(tested,),
        whole=unit.choices.whole,
    )
    verdict = judge(run, baseline).verdict
    assert verdict
    reasons = {check.id: check.reason for check in run.checks if check.status == "error"}
    reasons |= {
        c.check: c.reason for c in verdict.changes if (c.blocks or c.unjudged) and c.check in checks
    }
    if reasons:
        failures = [explain(f"{id_}: {why}", checks[id_].evidence) for id_, why in reasons.items()]
        pytest.fail("\n\n".join(failures), pytrace=False)
    for check in run.checks:
        if check.status in ("fail", "known"):
            pytest.xfail(
                printable(f"{check.id}: {check.listed or 'It fails in the baseline too.'}")
            )
    if all(check.status == "skip" for check in run.checks):
        pytest.skip(printable(run.checks[0].reason) if checks else "It has nothing to check here.")
