"""How loop detection and scoring grow with tenfold input."""

import random
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from harness.cases.datasets import bundled_cases
from harness.judge.loops.detect import find_loop
from harness.judge.scores import combined, score

LIMIT = 12.0
ROUNDS = 3
WORDS = " ".join(case.reference or "" for case in bundled_cases()).split()

Work = Callable[[], object]


def prose(length: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=length // 3))[:length]


def slipping(length: int) -> str:
    dice, passage = random.Random(0), prose(299) + "\n"
    slips = (dice.randrange(len(passage)) for _ in range(length // len(passage) + 1))
    return "".join(f"{passage[:at]}#{passage[at + 1 :]}" for at in slips)


TEXTS: dict[str, Callable[[int], str]] = {
    "prose": prose,
    "one token": lambda length: "the " * (length // 4),
    "a paragraph with slips": slipping,
    "counting": lambda length: "".join(f"Line {n:06}. " for n in range(length // 13)),
    "a table": lambda length: "".join(
        f"| {n:06} | {n * n % 997:3} |\n" for n in range(length // 17)
    ),
    "many short loops": lambda length: "".join(
        f"{prose(120, n)} {'again ' * 13}" for n in range(length // 199)
    ),
}


def detecting(text: str) -> Work:
    return lambda: find_loop(text)


def scoring(count: int) -> Work:
    references = [prose(200, seed) for seed in range(count)]
    pairs = [(text.replace("e", "c", 3), text) for text in references]
    return lambda: combined([score(*pair) for pair in pairs])


def seconds(work: Work, times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def peak_bytes(work: Work) -> int:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def growth(name: str, small: Work, large: Work) -> Iterator[Figure]:
    # The sizes take turns of equal length, so that a busy moment weighs on both alike.
    rounds = [(seconds(small, 10), seconds(large)) for _ in range(ROUNDS)]
    quick, slow = (statistics.median(column) for column in zip(*rounds, strict=True))
    yield Figure(f"{name} ({slow:.1f} s): growth of time", slow / quick, most=LIMIT)
    yield Figure(f"{name}: growth of memory", peak_bytes(large) / peak_bytes(small), most=LIMIT)


def figures() -> Iterator[Figure]:
    for name, make in TEXTS.items():
        small, large = (detecting(make(length)) for length in (100_000, 1_000_000))
        yield from growth(f"Loops in 1,000,000 characters of {name}", small, large)
    yield from growth("Scoring 10,000 cases", scoring(1_000), scoring(10_000))
