"""How well `--base` tells random faults in mlx-vlm from harmless edits.

    python -m benchmarks.mutants [--only harmless|FILE:LINE...] [--check ID...]
                                 [--seed N] [--jobs N]

Exits with 1 if it catches too few, leaves an unrun line unlisted, blocks a harmless edit, or does
not pass one whose lines run.
"""

import argparse
import ast
import random
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from itertools import chain
from pathlib import Path

from benchmarks.engine_source import repository
from benchmarks.mutations import Function, Rewrite, functions, harmless, mutants, mutants_of_line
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

TARGET = 0.85
ARCHITECTURES, IN_EACH_ARCHITECTURE, IN_EACH_AREA, UNRUN, OF_EACH_HARMLESS_KIND = 16, 2, 7, 6, 5
AREAS = {
    "generation": ("generate/*", "sample_utils.py", "tokenizer_utils.py"),
    "caches": ("models/cache.py", "apc*", "vision_cache.py"),
    "prompts": ("prompt_utils.py",),
    "server": ("server/*",),
}
HARMLESS_IN = (*AREAS, "qwen3_vl", "gemma4")
KEPT = Path(__file__).with_name("mutants.toml")

Coverage = dict[str, int]


@dataclass(frozen=True)
class Mutant:
    file: str
    rewrite: Rewrite
    ran: bool = True  # whether any check ran its line on the base
    equivalent: str = ""  # why no request gets another answer, if that is so

    @property
    def place(self) -> str:
        return f"{self.file}:{self.rewrite.line}"


class Bench:
    def __init__(self, folder: Path, jobs: int, checks: tuple[str, ...] = ()) -> None:
        self.choices = Choices(checks=checks)
        self.repo, self.out, self.jobs = repository(folder / "repo"), folder / "out", jobs
        self.settings = folder / "harness.toml"
        self.settings.write_text("time_limit = 60")  # a mutant may loop for ever

    def source(self, file: str) -> str:
        return (self.repo / file).read_text()

    def plan(self, rewrites: list[tuple[str, Rewrite]]) -> Plan:
        git(self.repo, "checkout", "-q", ".")
        for file, rewrite in rewrites:
            (self.repo / file).write_text(rewrite.applied(self.source(file)))
        flags = Matrix(engines=(f"mlx-vlm@{self.repo}",))
        return prepare_against(
            "main", flags, self.settings, choices=self.choices, out=self.out, jobs=self.jobs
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
        self.plan([])
        return lines, passing

    def entered(self, lines: Coverage) -> Iterator[tuple[str, str, Function]]:
        """Each function that a request ran, with its area and its file."""
        for file in sorted(lines):
            path = file.removeprefix("mlx_vlm/")
            areas = [a for a, patterns in AREAS.items() if any(fnmatch(path, p) for p in patterns)]
            areas += path.split("/")[1:2] if fnmatch(path, "models/*/*") else []
            for function in functions(self.source(file)) if areas else ():
                if _ran(lines[file], function.body[0].lineno, function.end_lineno):
                    yield areas[0], file, function


def _ran(lines: int, first: int, last: int | None) -> bool:
    return any(lines >> line & 1 for line in range(first, (last or first) + 1))


def kept_mutants(bench: Bench) -> Iterator[Mutant]:
    for name, facts in tomllib.loads(KEPT.read_text()).items():
        file, line, number = name.split(":")
        yield Mutant(file, mutants_of_line(bench.source(file), int(line))[int(number)], **facts)


def draw_mutants(bench: Bench, lines: Coverage, seed: int) -> list[Mutant]:
    found: dict[tuple[str, bool], dict[object, list[Mutant]]] = defaultdict(dict)
    for area, file, function in bench.entered(lines):
        source = bench.source(file)
        inner = (node for one in function.body for node in ast.walk(one))
        for node in (node for node in inner if isinstance(node, ast.stmt)):
            ran = _ran(lines[file], node.lineno, node.end_lineno)
            if possible := [Mutant(file, one, ran) for one in mutants(source, node)]:
                found[area, ran][file, node.lineno] = possible
    chance = random.Random(seed)

    def draw(statements: list[list[Mutant]], count: int) -> list[Mutant]:
        return [chance.choice(one) for one in chance.sample(statements, count)]

    models = sorted(
        a for (a, ran), some in found.items() if ran and a not in AREAS and len(some) > 30
    )
    counts = dict.fromkeys(chance.sample(models, ARCHITECTURES), IN_EACH_ARCHITECTURE)
    counts |= dict.fromkeys(AREAS, IN_EACH_AREA)
    drawn = [one for area, n in counts.items() for one in draw([*found[area, True].values()], n)]
    return drawn + draw([one for area in AREAS for one in found[area, False].values()], UNRUN)


def draw_harmless(bench: Bench, lines: Coverage, seed: int) -> list[tuple[str, Rewrite]]:
    possible = [
        (kind, file, function.lineno, rewrite)
        for area, file, function in bench.entered(lines)
        if area in HARMLESS_IN and len(functions(ast.unparse(function))) == 1
        for kind, rewrite in harmless(bench.source(file), function).items()
    ]
    random.Random(seed).shuffle(possible)
    chosen: dict[object, tuple[str, str, Rewrite]] = {}  # one in a function
    for kind, file, line, rewrite in possible:
        if sum(one[0] == kind for one in chosen.values()) < OF_EACH_HARMLESS_KIND:
            chosen.setdefault((file, line), (kind, file, rewrite))
    return [(file, rewrite) for _, file, rewrite in chosen.values()]


def fate(mutant: Mutant, run: Run) -> tuple[str, str]:
    if run.exit_status == 1:
        blocker = next(iter(sorted(run.blocked(), key=str)))
        return "caught", f"{blocker[1]} on {blocker[0]}"
    if mutant.equivalent:
        return "equivalent", mutant.equivalent
    if run.exit_status == 3 and mutant.rewrite.line in run.untested().get(mutant.file, ()):
        return "not judged" if mutant.ran else "untested", ""
    return "missed" if mutant.ran else "unlisted", run.verdict.headline if run.verdict else ""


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


def fates(bench: Bench, drawn: list[Mutant]) -> Iterator[str]:
    # A gate that blocks nothing takes longest, so those that should not block share one.
    quiet = [one for one in drawn if one.equivalent or not one.ran]
    shared = cache(lambda: bench.gate([(one.file, one.rewrite) for one in quiet]))
    for number, mutant in enumerate(drawn, 1):
        is_settled = mutant in quiet and shared().exit_status != 1
        run = shared() if is_settled else bench.gate([(mutant.file, mutant.rewrite)])
        word, why = fate(mutant, run)
        print(f"{number}/{len(drawn)} {word} in {run.seconds:.0f} s: {mutant.place}")
        print(f"    {mutant.rewrite.lines[0].strip()}\n    {why}".rstrip(), flush=True)
        yield word


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN")
    parser.add_argument("--check", nargs="+", default=[], metavar="ID", help="run only these")
    parser.add_argument("--seed", type=int, help=f"draw new mutants, and not those of {KEPT.name}")
    parser.add_argument("--jobs", type=int, default=most_jobs())
    arguments = parser.parse_args()

    def wanted(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in arguments.only)

    with tempfile.TemporaryDirectory() as folder:
        bench, seed = Bench(Path(folder), arguments.jobs, (*arguments.check,)), arguments.seed
        coverage = cache(bench.coverage)
        drawn = [*kept_mutants(bench)] if seed is None else draw_mutants(bench, coverage()[0], seed)
        is_green = not wanted("harmless") or stay_green(
            bench, draw_harmless(bench, coverage()[0], seed or 0), coverage()[1]
        )
        counts = Counter(fates(bench, [one for one in drawn if wanted(one.place)]))
    if not (counts or wanted("harmless")):
        parser.error(f"No mutant is at {' or '.join(arguments.only)}. See {KEPT.name}.")
    print(", ".join(f"{count} {word}" for word, count in counts.items()))
    is_enough = counts["caught"] >= TARGET * (
        counts["caught"] + counts["missed"] + counts["not judged"]
    )
    return int(not (is_enough and is_green) or "unlisted" in counts)


if __name__ == "__main__":
    sys.exit(main())
