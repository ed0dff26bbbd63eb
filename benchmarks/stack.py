"""The bundled stack beside other engines, on one page: `python -m benchmarks.stack`."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
from pydantic import JsonValue

from harness.cases.datasets import bundled_cases
from harness.checkpoints.weights import checkpoint
from harness.core.cards import DEFAULT_MODEL, Card, find_card
from harness.core.engine import Setup
from harness.core.generation import Exchange, Probe
from harness.core.request import Request
from harness.engines.driver import Driver
from harness.stack.checkpoint import Checkpoint
from harness.stack.families import find_family

# The dense page never ends early, so every engine generates this many tokens.
PAGE, TOKENS = "dense", 73
PENALTIES = (1.0, 1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2.0)
MLX_VLM = "mlx-vlm@0.8.6"
# Every cache is off, so that a later round repeats all the work of the first.
ENGINES: dict[str, tuple[str, dict[str, JsonValue]]] = {
    "stack": ("mlx", {"prompt_cache": False}),
    "transformers": ("transformers", {}),
    "llama.cpp": ("llama-cpp", {}),
    "mlx-vlm with our BLAS": (MLX_VLM, {"caches": False}),
    "mlx-vlm as installed": (MLX_VLM, {"caches": False, "as_installed": True}),
}
# The slower work, the faster work, and the least ratio wanted.
RATIOS = (
    ("page, mlx-vlm as installed", "page, stack", 8.0),
    ("page, transformers", "page, stack", 1.0),
    ("sweep, mlx-vlm with our BLAS", "sweep, stack", 4.0),
    ("page, transformers", "one pass, transformers", 3.0),
    ("page, stack", "one pass, stack", 3.0),
    ("page, stack", "page, llama.cpp", None),
)

Work = Callable[[], list[Exchange]]


def plan(drivers: dict[str, Driver], page: Request) -> dict[str, Work]:
    def asking(name: str, requests: list[Request], probe: Probe) -> Work:
        return lambda: [drivers[name].ask(request, probe=probe) for request in requests]

    swept = [page.sampled(repetition_penalty=penalty) for penalty in PENALTIES]
    tokens = drivers["stack"].ask(page).answer.token_ids
    scoring = Probe(observe=("logits",), force=tokens, one_pass=True)
    rival = "mlx-vlm with our BLAS"
    return {
        **{f"page, {name}": asking(name, [page], Probe()) for name in drivers},
        "sweep, stack": lambda: drivers["stack"].shared(page).sweep(swept),
        f"sweep, {rival}": asking(rival, swept, Probe()),
        "one pass, stack": asking("stack", [page], scoring),
        "one pass, transformers": asking("transformers", [page], scoring),
    }


def floor_seconds(card: Card) -> float:
    """The time to read, once, the float32 weights that a decoding step multiplies."""
    from mlx.utils import tree_flatten

    config = Checkpoint(checkpoint(card)).config
    language = find_family(config["model_type"]).network(config).language
    count = sum(w.size for key, w in tree_flatten(language.parameters()) if "embed" not in key)
    matrix, vector = np.ones((count // 1024, 1024), np.float32), np.ones(1024, np.float32)
    times = []
    for _ in range(9):
        began = time.perf_counter()
        matrix @ vector
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def step_seconds(exchange: Exchange) -> float:
    answer = exchange.answer
    steps = max((answer.completion_tokens or 0) - 1, 1)
    return (exchange.seconds - (answer.first_token_seconds or 0)) / steps


def measure(card: Card, rounds: int) -> dict[str, list[list[Exchange]]]:
    """Each round does every kind of work once, so that a slow spell falls on all alike."""
    [case] = [case for case in bundled_cases() if case.name == PAGE]
    page = case.request(card.prompt, TOKENS).sampled(max_tokens=TOKENS).replace(longest_edge=None)
    results = defaultdict(list)
    with ExitStack() as running:
        drivers = {
            name: running.enter_context(Driver(Setup(engine=engine, card=card, options=options)))
            for name, (engine, options) in ENGINES.items()
        }
        works = plan(drivers, page)
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", flush=True)
            for name, work in works.items():
                results[name].append(work())
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    card = find_card(arguments.model)
    results = measure(card, arguments.rounds)

    medians = {}
    print("\n| Work | Tokens | Median, s | Range, s |\n|---|---|---|---|")
    for name, rounds in results.items():
        # Reading an answer raises if there was none, so a failure is never timed.
        tokens = min(sum(e.answer.completion_tokens or 0 for e in each) for each in rounds)
        times = [sum(exchange.seconds for exchange in each) for each in rounds]
        medians[name] = statistics.median(times)
        print(f"| {name} | {tokens} | {medians[name]:.2f} | {min(times):.2f} to {max(times):.2f} |")
    print("\n| Time of | Over time of | Ratio | Target |\n|---|---|---|---|")
    for slower, faster, target in RATIOS:
        ratio = medians[slower] / medians[faster]
        verdict = f"{target:g}: {'met' if ratio >= target else 'missed'}" if target else ""
        print(f"| {slower} | {faster} | {ratio:.2f} | {verdict} |")
    step = statistics.median(step_seconds(each[0]) for each in results["page, stack"])
    floor = floor_seconds(card)
    print(
        f"\nA decoding step takes {step * 1000:.1f} ms. Reading its weights takes "
        f"{floor * 1000:.1f} ms, so it runs at {floor / step:.0%} of the memory-bandwidth floor."
    )


if __name__ == "__main__":
    main()
