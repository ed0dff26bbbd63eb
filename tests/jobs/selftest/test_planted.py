from collections import Counter

import pytest

from harness.checks import NAMES
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import prompt
from harness.engines.mlx.worker import Bundled
from harness.engines.registry import find_setup
from harness.jobs.selftest.faults import FAULTS, Planted
from harness.jobs.selftest.faults.fault import KINDS

TWIN = "tiny-idefics3"


def planted(**options):
    return Planted(find_setup("planted", TWIN, options=options))


def test_each_kind_has_two_faults_or_more():
    counts = Counter(fault.kind for fault in FAULTS.values())
    assert min(counts[kind] for kind in KINDS) >= 2
    assert len(KINDS) == 14
    assert {fault.scenario for fault in FAULTS.values()} <= set(NAMES)


def test_a_missing_or_mistyped_fault_is_a_usage_error():
    with pytest.raises(UsageError, match="Did you mean stale-features"):
        planted(fault="stale-feature")
    with pytest.raises(UsageError, match="--engine-option fault=NAME"):
        planted()


def test_a_fault_is_as_subtle_as_it_says_and_stays_in_its_own_engine():
    def answers(engine):
        return [engine.generate(prompt("Say it.", max_tokens=16), Probe()).text for _ in range(3)]

    faulty = answers(planted(fault="third-request-offset"))
    healthy = answers(Bundled(find_setup("mlx", TWIN)))
    assert len(set(healthy)) == 1
    assert faulty[:2] == healthy[:2]
    assert faulty[2] != healthy[2]
