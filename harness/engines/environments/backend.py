"""MLX on Linux needs a backend, and the CPU's and CUDA's write over each other's library."""

import re
import sys
from collections.abc import Iterable
from importlib import metadata

_CUDA = {"mlx-cuda-13": "cuda13", "mlx-cuda-12": "cuda12", "mlx-cuda": "cuda"}  # and their extras


def mlx_requirement(asked: Iterable[str] = ()) -> str:
    """With the backend that these requirements name, or else the one beside the harness."""
    if sys.platform != "linux":
        return "mlx"
    named = [found[1] for one in asked if (found := re.match(r"mlx ?\[(cpu|cuda\d*)]", one))]
    return f"mlx[{(*named, _CUDA.get(installed_cuda(), 'cpu'))[0]}]"


def installed_cuda() -> str:
    return next((name for name in _CUDA if any(metadata.distributions(name=name))), "")
