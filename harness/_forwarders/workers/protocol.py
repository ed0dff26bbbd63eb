from harness.engines.workers.protocol import *  # noqa: F403
