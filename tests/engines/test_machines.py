"""What differs on a Mac and in a container, with their system calls stood in for."""

import ctypes
import os
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import stack
from harness.checkpoints.twins import twin
from harness.core import cpus
from harness.core.engine import StartError
from harness.core.errors import UsageError
from harness.engines.environments.environments import Environment
from harness.engines.process import Launch, Process, run_to_end
from harness.engines.workers.memory import footprint


def test_memory_is_the_physical_footprint_and_not_the_resident_size(monkeypatch):
    def rusage(pid, flavour, buffer):
        # A UUID, four times and counts, page-ins, and the wired, resident and physical sizes.
        ctypes.memmove(buffer, struct.pack("16x10Q", 1, 2, 3, 4, 5, 6, 700, 9000, 8, 9), 96)
        return -(pid != 42 or flavour != 0)

    assert footprint(os.getpid()) > 10**6
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(proc_pid_rusage=rusage))
    assert (footprint(42), footprint(43)) == (9000, None)


@pytest.mark.parametrize(("asked", "given"), [(None, "0"), ("1", "1")])
def test_tf32_is_off_for_every_engine_unless_the_user_wants_it(monkeypatch, asked, given):
    monkeypatch.delenv("MLX_ENABLE_TF32", raising=False)
    if asked:
        monkeypatch.setenv("MLX_ENABLE_TF32", asked)
    process = Process(Launch(("sh", "-c", "echo $MLX_ENABLE_TF32")), 60)
    assert (process.exit_status(60), process.log_tail()) == (0, given)
    process.close()


def test_threads_are_counted_by_performance_cores(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=b"6\n"))
    assert cpus.usable_cpus.__wrapped__() == 6


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, files, count):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cpus.usable_cpus.__wrapped__() == count


def test_weights_that_cannot_fit_are_refused_before_they_are_read(monkeypatch):
    folder = twin("idefics3")
    stored = (folder / "model.safetensors").stat().st_size
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=stored, available=0))
    with pytest.raises(UsageError, match=r"GB in float32, and this machine has .* bfloat16"):
        stack.load(folder, dtype="float32")
    assert stack.load(folder, dtype="bfloat16").precision == "bfloat16"


@pytest.mark.parametrize(
    ("busy", "count"), [([3, 0, 5, 0], 3), ([100, 100, 4, 0], 2), ([100] * 4, 1)]
)
def test_engines_get_no_threads_for_cpus_that_others_keep_busy(monkeypatch, busy, count):
    monkeypatch.setattr(cpus, "usable_cpus", lambda: 3)
    monkeypatch.setattr(cpus.psutil, "cpu_percent", lambda *_, **__: busy)
    assert cpus.free_cpus.__wrapped__() == count


@pytest.mark.skipif(sys.platform != "linux", reason="Scheduling policies are Linux's.")
@pytest.mark.parametrize(("free", "policy"), [(2, "SCHED_BATCH"), (1, "SCHED_OTHER")])
def test_an_engine_waits_its_turn_only_where_the_cpus_are_free(monkeypatch, free, policy):
    monkeypatch.setattr("harness.engines.process.usable_cpus", lambda: 2)
    monkeypatch.setattr("harness.engines.process.free_cpus", lambda: free)
    asking = (sys.executable, "-c", "import os; print(os.sched_getscheduler(0))")
    process = Process(Launch(asking), 60)
    assert (process.exit_status(60), process.log_tail()) == (0, str(getattr(os, policy)))
    process.close()


def test_the_reference_turns_tf32_off_before_it_loads(monkeypatch):
    import torch

    from harness.engines.transformers.worker import Worker

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    with pytest.raises(KeyError):
        Worker({})
    assert not torch.backends.cudnn.allow_tf32


def test_a_forked_module_that_raises_does_not_end_as_a_success():
    found = Environment(Path(sys.executable), preload=("json",))
    with pytest.raises(StartError, match=r"exited with status 1: .*No module named absent"):
        run_to_end(found, [sys.executable, "-m", "absent"], 60, "Its converter")
