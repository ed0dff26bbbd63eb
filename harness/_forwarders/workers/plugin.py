from harness.engines.workers.plugin import *  # noqa: F403
