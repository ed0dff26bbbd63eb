from harness.selftest.faults import *  # noqa: F403
