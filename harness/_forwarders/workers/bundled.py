from harness.engines.mlx.worker import *  # noqa: F403
