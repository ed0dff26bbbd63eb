"""How many CPUs this process may really use, and whether it has a GPU."""

import math
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and any under WSL


def has_gpu() -> bool:
    """Of a kind for which torch has a build on Linux."""
    return any(Path(device).exists() for device in _GPU_DEVICES)


@cache
def usable_cpus() -> int:
    """A container's quota counts too, which `os.cpu_count` and BLAS libraries overlook."""
    if sys.platform == "darwin":
        # A thread on an efficiency core holds back all the others.
        asked = ["sysctl", "-n", "hw.perflevel0.physicalcpu"]
        with suppress(OSError, ValueError):
            return int(subprocess.run(asked, capture_output=True).stdout)
    allowed = getattr(os, "sched_getaffinity", None)
    count = len(allowed(0)) if allowed else os.cpu_count() or 1
    return min([count, *_quotas()])


@cache
def free_cpus() -> int:
    """Those that nothing else uses. Asked once, so that all of a run's processes round alike.

    A thread that shares its CPU makes the others wait out a time slice at every product.
    """
    idle = sum(1 - percent / 100 for percent in psutil.cpu_percent(0.1, percpu=True))
    return max(1, min(usable_cpus(), round(idle)))


def most_jobs() -> int:
    """More threads than this would only wait for the harness's own interpreter lock."""
    return min(usable_cpus(), 8)


def _quotas() -> list[int]:
    own = Path()
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
    settings = [[folder / "cpu.max"] for folder in (own, *own.parents)]
    settings.append([Path("cpu/cpu.cfs_quota_us"), Path("cpu/cpu.cfs_period_us")])
    quotas = []
    for files in settings:
        with suppress(OSError, ValueError):  # no such controller, or "max"
            quota, period = map(int, " ".join((_CGROUPS / f).read_text() for f in files).split())
            quotas += [math.ceil(quota / period)] * (quota > 0)
    return quotas
