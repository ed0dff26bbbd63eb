"""Measures the share of mlx-vlm's statements that run under judged checks, and lists the rest."""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks.engine_source import ARCHITECTURES, PARTS, in_scope, part_of, repository
from harness.api import prepare_against
from harness.checkpoints.twins.generic import twin_names
from harness.core.cpus import most_jobs
from harness.core.settings import Matrix
from harness.engines.mlx_vlm.spec import STANDARD_MODELS
from harness.engines.registry import find_setup
from harness.jobs.pull_request.base import Before, surveyed
from harness.jobs.pull_request.choosing import CORE
from harness.jobs.pull_request.diff import find_diff
from harness.jobs.pull_request.ordering import in_order
from harness.jobs.pull_request.uses import Code
from harness.jobs.run.twins import twins_by_architecture
from harness.jobs.run.units import Choices, Unit

TARGET, SHARED_TARGET = 0.6, 0.7
LARGEST = 25
_NO_REFERENCE = "load,repeat,swap,chat,params,stream,concurrent,images,long,modes,inputs"
_DRAFTS = ("modes/good-*", "modes/bad-*")

Row = tuple[str, tuple[str, ...], str, tuple[str, ...]]  # engine, models, scenarios and checks


def rows(offered: dict[str, list[str]], package: Path, *, quick: bool) -> dict[str, list[Row]]:
    def having(pattern: str) -> tuple[str, ...]:
        named = (own for name, own in offered.items() if any(package.glob(pattern.format(name))))
        return tuple(next((t for t in own if "+sound" in t), own[0]) for own in named if own)

    first, *others = STANDARD_MODELS
    twins = [twin for own in offered.values() for twin in own[: 1 if quick else None]]
    core = ("outputs/*", *(() if quick else CORE))
    cases = ("tools/*/all-parts", "tools/json-schema/*") if quick else ()
    return {
        "shared": [
            ("mlx-vlm", (first,), _NO_REFERENCE, ()),
            ("mlx-vlm-server", (first,), _NO_REFERENCE, ()),
            ("mlx-vlm", tuple(others), "all", (*CORE, *_DRAFTS)),
            ("mlx-vlm-server", tuple(others), "all", (*CORE, *_DRAFTS)),
        ],
        "tools": [("mlx-vlm-server", (first,), "tools", cases)],
        "special": [
            ("mlx-vlm", having("speculative/drafters/{}_mtp"), "modes", ("modes/bad-mtp*",)),
            ("mlx-vlm", having("speculative/drafters/{}_dspark"), "modes", ("modes/bad-dspark",)),
            ("mlx-vlm", having("models/{}/audio.py"), "modes", ("modes/sound",)),
        ],
        "twins": [("mlx-vlm", tuple(twins), "all", core)],
    }


def units_of(row: Row, repo: Path, jobs: int) -> list[Unit]:
    engine, models, scenarios, checks = row
    flags = Matrix(
        engines=[f"{engine}@{repo}"], models=models, scenarios=[scenarios], against="none"
    )
    (settings := repo.with_name("harness.toml")).write_text("time_limit = 60")
    choices, out = Choices(checks=checks), repo.with_name("out")
    plan = prepare_against("main", flags, settings, choices=choices, out=out, jobs=jobs)
    return [unit for unit in plan.units if unit.may_have_checks]


def is_judged(one: Before) -> bool:
    """As against the base, where a check that fails on both sides has its outputs compared."""
    return one.check.status in ("pass", "fail", "known") and not one.crashed


def report(repo: Path, ran: dict[str, int]) -> Iterator[str]:
    """The last line is empty if the targets are met."""
    total, run, unrun = Counter[str](), Counter[str](), Counter[str]()
    for file, statements in in_scope(repo):
        for one in statements:
            has_run, part = bool(one.sign & ran.get(file, 0)), part_of(file)
            for name in (part, "All", *["Shared code"] * (part != ARCHITECTURES)):
                total[name] += 1
                run[name] += has_run
            unrun[file if part != ARCHITECTURES else file.rpartition("/")[0]] += not has_run
    yield "| Part | Statements | Run |\n|---|---|---|"
    for name in (*PARTS, "Shared code", "All"):
        yield f"| {name} | {total[name]:,} | {run[name] / total[name]:.0%} |"
    yield "\nThe files and folders with the most statements that never run:"
    yield from (f"{count:6,} {name}" for name, count in unrun.most_common(LARGEST))
    targets = {"All": TARGET, "Shared code": SHARED_TARGET}
    missed = (name for name, least in targets.items() if run[name] < least * total[name])
    yield " ".join(f"{name} is short of {targets[name]:.0%}." for name in missed)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="shared, tools, special or twins")
    parser.add_argument("--quick", action="store_true", help="Fewer checks, for a lower bound.")
    parser.add_argument("--jobs", type=int, default=most_jobs())
    asked, ran = parser.parse_args(arguments), defaultdict[str, int](int)
    with tempfile.TemporaryDirectory() as folder:
        repo = repository(Path(folder, "repo"))
        offered = twins_by_architecture(find_setup(f"mlx-vlm@{repo}", "tiny-llava"), twin_names())
        parts = rows(offered, repo / "mlx_vlm", quick=asked.quick)
        for name in sorted(set(asked.parts) - set(parts)):
            parser.error(f"Unknown part {name!r}. Choose from {', '.join(parts)}.")
        chosen = (row for name in asked.parts or parts for row in parts[name])
        units = [unit for row in chosen for unit in units_of(row, repo, asked.jobs)]
        diff = find_diff(repo, "main", follow_lines=True, out=Path(folder, "out"))
        units, answering = in_order(units, diff, Code(repo)), set()
        for one in filter(is_judged, chain(*surveyed(units, diff, asked.jobs, "parts"))):
            answering.add(one.check.model)
            for file, lines in one.coverage().live.items():
                ran[file] |= lines
        *table, missed = report(repo, ran)
    print("\n".join(table))
    if silent := [name for name, own in offered.items() if not answering & {*own}]:
        print(f"\nNo twin answered for {len(silent)} of {len(offered)} folders:", *silent)
    print(missed)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
