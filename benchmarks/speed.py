"""Measures the speed figures, and exits with 1 if one misses its target."""

import argparse
import sys
from collections.abc import Callable, Iterable

from benchmarks import audit, reporting, runs, scoring, stack
from benchmarks.figures import Figure

PARTS: dict[str, Callable[[], Iterable[Figure]]] = {
    "stack": stack.figures,
    "busy": runs.on_busy_cpus,
    "twin": runs.on_one_twin,
    "matrix": runs.on_some_twins,
    "overhead": runs.own_share,
    "scoring": scoring.figures,
    "reporting": reporting.figures,
    "audit": audit.figures,
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    wanted = parser.parse_args(arguments).parts or [*PARTS]
    for name in sorted(set(wanted) - set(PARTS)):
        parser.error(f"Unknown part {name!r}. Choose from {', '.join(PARTS)}.")
    print("| Figure | Measured | Target |\n|---|---|---|")
    missed = 0
    for figure in (figure for name in wanted for figure in PARTS[name]()):
        print(figure.row(), flush=True)
        missed += not figure.is_met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
