"""How well `--base` tells random faults in mlx-vlm from harmless edits.

    python -m benchmarks.mutants [faults] [harmless] [--seed N] [--count N] [--seconds N]

Exits with 1 if a harmless edit is blocked, or is not judged though its lines run.
"""

import argparse
import ast
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import chain, islice
from pathlib import Path

from benchmarks.engine_source import in_scope, repository
from benchmarks.mutations import Function, Rewrite, functions, harmless, mutants
from harness.api import prepare_against
from harness.core.cpus import most_jobs
from harness.core.settings import Matrix
from harness.engines.environments.git import git
from harness.jobs.pull_request.base import surveyed
from harness.jobs.pull_request.diff import find_diff
from harness.jobs.run import execute
from harness.jobs.run.gate import gate
from harness.jobs.run.plan import Plan
from harness.jobs.run.units import Choices
from harness.results.run import Run

OF_EACH_HARMLESS_KIND = 5
HARMLESS_IN = (
    *("generate/*", "sample_utils.py", "tokenizer_utils.py", "prompt_utils.py", "server/*"),
    *("models/cache.py", "apc*", "vision_cache.py", "models/qwen3_vl/*", "models/gemma4/*"),
)
FATES = {0: "passed", 1: "red", 3: "not judged", None: "unfinished"}

Coverage = dict[str, int]


class Bench:
    def __init__(self, folder: Path, jobs: int) -> None:
        self.repo, self.out, self.jobs = repository(folder / "repo"), folder / "out", jobs
        self.settings = self.repo / "harness.toml"
        self.settings.write_text("time_limit = 60")  # a mutant may loop for ever

    def source(self, file: str) -> str:
        return (self.repo / file).read_text()

    def edit(self, rewrites: list[tuple[str, Rewrite]]) -> None:
        git(self.repo, "checkout", "-q", ".")
        for file, rewrite in rewrites:
            (self.repo / file).write_text(rewrite.applied(self.source(file)))

    def plan(self, rewrites: list[tuple[str, Rewrite]]) -> Plan:
        self.edit(rewrites)
        flags = Matrix(engines=(f"mlx-vlm@{self.repo}",))
        return prepare_against(
            "main", flags, self.settings, choices=Choices(), out=self.out, jobs=self.jobs
        )

    def gate(self, rewrites: list[tuple[str, Rewrite]]) -> Run:
        plan = self.plan(rewrites)
        run = execute.begin(plan, self.out)
        run, stopped = execute.finish(plan, run, self.out, None, jobs=self.jobs, fail_fast=True)
        if stopped:
            raise stopped
        return run

    def coverage(self) -> tuple[Coverage, Coverage]:
        """What the base runs for a change to all requests and the server, and where it passes."""
        hook = Rewrite(1, ("import atexit, sys",))
        plan = self.plan([("mlx_vlm/__init__.py", hook), ("mlx_vlm/server/__main__.py", hook)])
        diff = find_diff(self.repo, "main", follow_lines=True, out=self.out)

        lines: Coverage = defaultdict(int)
        passing: Coverage = defaultdict(int)
        for one in chain(*surveyed(plan.units, diff, self.jobs, "parts")):
            for file in (name for name in one.lines if name.endswith(".py")):
                lines[file] |= one.ran(file)
            if one.check.status == "pass" and one.is_alone:
                for file, live in one.coverage().live.items():
                    passing[file] |= live
        self.edit([])
        return lines, passing

    def entered(self, lines: Coverage) -> Iterator[tuple[str, Function]]:
        """Each function that a request ran, with its file."""
        for file in sorted(lines):
            is_wanted = any(fnmatch(file, f"mlx_vlm/{pattern}") for pattern in HARMLESS_IN)
            for function in functions(self.source(file)) if is_wanted else ():
                if _ran(lines[file], function.body[0].lineno, function.end_lineno):
                    yield file, function


def _ran(lines: int, first: int, last: int | None) -> bool:
    return any(lines >> line & 1 for line in range(first, (last or first) + 1))


def draw_faults(bench: Bench, seed: int) -> Iterator[tuple[str, Rewrite]]:
    """From all the statements in scope, whether or not anything runs them."""
    statements = [(file, one.node) for file, own in in_scope(bench.repo) for one in own]
    (chance := random.Random(seed)).shuffle(statements)
    for file, node in statements:
        if isinstance(node, ast.stmt) and (possible := [*mutants(bench.source(file), node)]):
            yield file, chance.choice(possible)


def draw_harmless(bench: Bench, lines: Coverage, seed: int) -> list[tuple[str, Rewrite]]:
    possible = [
        (kind, file, function.lineno, rewrite)
        for file, function in bench.entered(lines)
        if len(functions(ast.unparse(function))) == 1
        for kind, rewrite in harmless(bench.source(file), function).items()
    ]
    random.Random(seed).shuffle(possible)
    chosen: dict[object, tuple[str, str, Rewrite]] = {}  # one in a function
    for kind, file, line, rewrite in possible:
        if sum(one[0] == kind for one in chosen.values()) < OF_EACH_HARMLESS_KIND:
            chosen.setdefault((file, line), (kind, file, rewrite))
    return [(file, rewrite) for _, file, rewrite in chosen.values()]


def stay_green(bench: Bench, edits: list[tuple[str, Rewrite]], passing: Coverage) -> bool:
    """`passing` has the lines that passing checks run. These edits move no line."""
    run = bench.gate(edits)  # all at once, since each would take as long
    said = run.verdict and run.verdict.headline
    print(f"{len(edits)} harmless edits, in {run.seconds:.0f} s: {said}", flush=True)
    for check in (c for c in run.checks if any(c.id == one[1] for one in run.blocked())):
        print(f"  {check.id} on {check.model}: {check.reason}")
    assert run.base
    assert run.verdict
    unrun = set()
    for change in run.verdict.changes:
        if place := change.place:
            ran = any(passing[place.file] >> line & 1 for line in place.lines)
            print(f"  {'WRONGLY ' * ran}not judged: {place.title}. {change.reason}")
            unrun |= set() if ran else {place.title}
    places = [one.replace(accepted=one.title in unrun) for one in run.base.places]
    rest = gate(run.replace(base=run.base.replace(places=places)))
    print(f"Exit {run.exit_status}; without the {len(unrun)} that do not run, {rest.exit_status}.")
    return rest.exit_status == 0


def fate(bench: Bench, file: str, fault: Rewrite, seconds: float | None) -> str:
    """As a maintainer runs the gate."""
    bench.edit([(file, fault)])
    words = ["run", "--engine=mlx-vlm@.", "--base=main", "--fail-fast", f"--jobs={bench.jobs}"]
    command, began = [sys.executable, "-m", "harness", *words, f"--out={bench.out}"], time.time()
    try:
        done = subprocess.run(command, cwd=bench.repo, capture_output=True, timeout=seconds)
        word = FATES.get(done.returncode, "refused")
    except subprocess.TimeoutExpired:
        word = FATES[None]
    print(f"{word} in {time.time() - began:.0f} s: {file}:{fault.line}")
    print(f"    {fault.lines[0].strip()}", flush=True)
    return word


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["faults", "harmless"], metavar="PART")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=30, help="of faults")
    parser.add_argument("--seconds", type=float, help="after which a fault counts as not caught")
    parser.add_argument("--jobs", type=int, default=most_jobs())
    asked, is_green = parser.parse_args(), True
    for name in sorted(set(asked.parts) - {"faults", "harmless"}):
        parser.error(f"Unknown part {name!r}. Choose from faults and harmless.")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), asked.jobs)
        if "harmless" in asked.parts:
            lines, passing = bench.coverage()
            is_green = stay_green(bench, draw_harmless(bench, lines, asked.seed), passing)
        if "faults" in asked.parts:
            bench.edit([])
            faults = [*islice(draw_faults(bench, asked.seed), asked.count)]
            counts = Counter(fate(bench, *fault, asked.seconds) for fault in faults)
            print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return int(not is_green)


if __name__ == "__main__":
    sys.exit(main())
