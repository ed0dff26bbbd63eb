from harness.scenarios.scenario import *  # noqa: F403
