"""How often a run fails a healthy server: python -m benchmarks.false_alarms [RUNS]

Each run has a new server with its own mix of habits, and its own seed.
"""

import random
import sys
from collections import Counter
from importlib import import_module

from harness.checks import find_scenarios
from harness.engines.registry import find_setup
from harness.jobs.run.plan import Plan
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Choices, Target

MOST_ALARMS = 0.01  # of the runs


def main(runs: int) -> int:
    toy = import_module("tests.toy_server")
    alarms, statuses = 0, Counter[str]()
    for seed in range(runs):
        pick = random.Random(seed).choice
        noise = pick([0, 0.002, 0.01])
        habits = {
            "thinks": pick([None, "field", "tags"]),
            "usage": pick(list(toy.USAGES)),
            "logprobs": pick([True, False]),
        }
        with toy.serving(toy.varying(toy.Toy, noise, seed), **habits) as server, Runner() as runner:
            target = Target(find_setup(server.url, "toy"))
            plan = Plan.of(target, find_scenarios(toy.WITHOUT_PAGES[1:]), Choices(seed=seed))
            checks = list(runner.started(plan.units))
        statuses.update(check.status for check in checks)
        raised = [check for check in checks if check.status in ("fail", "error")]
        alarms += bool(raised)
        for check in raised:
            print(f"seed {seed}, noise {noise}, {habits}: {check.id}: {check.reason}", flush=True)
    print(f"{alarms} of {runs} runs raised an alarm. Checks: {dict(statuses)}")
    return int(alarms > MOST_ALARMS * runs)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
