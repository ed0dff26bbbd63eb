"""How long whole runs take, started as a user starts them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.figures import OVER_FLOOR, Figure
from harness.checkpoints.twins.generic import generic_twin, twin_names
from harness.core.cards import DEFAULT_MODEL, TWIN
from harness.core.cpus import usable_cpus
from harness.jobs.run.store import load_run
from harness.results.run import Run

BASELINE = Path(__file__).parents[1] / "reports/baselines/baseline.json"
MATRIX = (
    "--engine=mlx-vlm@0.8.6",
    "--against=transformers",
    "--scenario=load,repeat,swap,crosscheck",
)
EVERY = 60  # of the twins, since all of them take hours
_PLAIN_WORK = "sum(number * number for number in range(20_000_000))"
_SHORT_RUNS = {
    **{
        f"a page on {engine}": (f"--engine={engine}", "--check=ocr/clean")
        for engine in ("mlx", "llama-cpp", "transformers")
    },
    "a run on a twin": ("--model=tiny-idefics3", "--scenario=load,repeat,swap"),
}


def timed(*arguments: str) -> tuple[float, Run]:
    with tempfile.TemporaryDirectory() as folder:  # where our own harness.toml does not apply
        command = [sys.executable, "-m", "harness", "run", *arguments, "--out=."]
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
        seconds, run = time.perf_counter() - began, load_run(Path(folder))
    if not any(check.status == "pass" for check in run.checks):
        sys.exit(f"No check of 'harness run {' '.join(arguments)}' passed, so it is not timed.")
    return seconds, run


def own_share() -> Iterator[Figure]:
    seconds, run = timed(f"--model={DEFAULT_MODEL}")
    share = 100 * (1 - run.engine_seconds / seconds)
    yield Figure("A default run: % of the time outside the engines", share, most=5)


def on_busy_cpus() -> Iterator[Figure]:
    def plain() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", _PLAIN_WORK], check=True, start_new_session=True)
        return time.perf_counter() - began

    alone = plain()
    with _rivals():
        floor = max(plain() / alone, 2)
    yield Figure("Busy over idle CPUs: the floor, which is half of them or a plain loop's", floor)
    for name, arguments in _SHORT_RUNS.items():
        idle = min(timed(*arguments, "--against=none")[0] for _ in range(2))  # the first may build
        with _rivals():
            busy = timed(*arguments, "--against=none")[0]
        title = f"Busy over idle CPUs: {name} ({idle:.1f} s idle)"
        yield Figure(title, busy / idle, most=OVER_FLOOR * floor)


@contextmanager
def _rivals() -> Iterator[None]:
    """One process that never rests for each CPU, which leaves the run half of them at most."""
    with ExitStack() as running:
        for _ in range(usable_cpus()):
            # Linux shares the CPUs by session first, and each engine has a session of its own.
            spinning = subprocess.Popen(
                [sys.executable, "-c", "while 1: pass"], start_new_session=True
            )
            running.callback(running.enter_context(spinning).kill)
        yield


def on_one_twin() -> Iterator[Figure]:
    checks = {f"--check={check.id}" for check in load_run(BASELINE).checks}
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        times = [timed("--model=tiny-idefics3", "--against=mlx", *checks) for _ in range(2)]
    finally:
        os.sched_setaffinity(0, allowed)
    seconds, run = times[-1]
    yield from _over_the_engines(f"{len(run.checks)} checks on a twin and one core", seconds, run)


def on_some_twins() -> Iterator[Figure]:
    names = [TWIN + name for name in twin_names()[::EVERY]]
    for name in names:
        generic_twin(name)
    seconds, run = timed(*MATRIX, *(f"--model={name}" for name in names))
    yield from _over_the_engines(f"Four scenarios on {len(names)} twins of mlx-vlm", seconds, run)


def _over_the_engines(name: str, seconds: float, run: Run) -> Iterator[Figure]:
    """The floor is the engines' own time, since each request is under test as it is sent."""
    yield Figure(f"{name}: seconds in the engines", floor := run.engine_seconds)
    yield Figure(f"{name}: seconds in all", seconds, most=round(OVER_FLOOR * floor))
