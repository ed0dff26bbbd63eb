"""The bundled stack beside other engines, on one page."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from pydantic import JsonValue

from benchmarks.figures import OVER_FLOOR, Figure
from harness.cases.datasets import bundled_cases
from harness.core.cards import DEFAULT_MODEL, Card, find_card
from harness.core.engine import Setup
from harness.core.generation import Exchange, Probe, Trace
from harness.core.pace import ticking
from harness.core.request import Request
from harness.engines.driver import Driver

# The dense page never ends early, so every engine generates this many tokens.
PAGE, TOKENS = "dense", 73
ROUNDS = 3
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
FLOOR = "reading the page and its answer as a prompt, stack"  # which one pass cannot avoid
# The slower work, the faster work, and the least ratio wanted.
RATIOS = (
    ("page, mlx-vlm as installed", "page, stack", 8.0),
    ("page, transformers", "page, stack", 1.2),
    ("sweep, mlx-vlm with our BLAS", "sweep, stack", 4.0),
    ("page, transformers", "one pass, transformers", 3.0),
    ("page, stack", "one pass, stack", 0),
    ("page, mlx-vlm with our BLAS", "page, stack", 0),
    ("page, llama.cpp", "page, stack", 0.95),
)

Work = Callable[[], list[Exchange]]


def plan(drivers: dict[str, Driver], page: Request) -> dict[str, Work]:
    def asking(name: str, requests: list[Request], probe: Probe) -> Work:
        return lambda: [drivers[name].ask(request, probe=probe) for request in requests]

    swept = [page.sampled(repetition_penalty=penalty) for penalty in PENALTIES]
    answer = drivers["stack"].ask(page, probe=Probe(observe=("prompt_ids",))).answer
    tokens = answer.token_ids or ()
    longer = Probe(inject=Trace(prompt_ids=[*answer.trace.prompt_ids, *tokens]))
    scoring = Probe(observe=("logits",), force=tokens, one_pass=True)
    rival = "mlx-vlm with our BLAS"
    return {
        **{f"page, {name}": asking(name, [page], Probe()) for name in drivers},
        "sweep, stack": lambda: drivers["stack"].shared(page).sweep(swept),
        f"sweep, {rival}": asking(rival, swept, Probe()),
        "one pass, stack": asking("stack", [page], scoring),
        FLOOR: lambda: [drivers["stack"].ask(page.sampled(max_tokens=1), probe=longer)],
        "one pass, transformers": asking("transformers", [page], scoring),
    }


def measure(card: Card) -> dict[str, list[list[Exchange]]]:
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
        rounds = [*works.items()] * ROUNDS
        for name, work in ticking(rounds, len(rounds), "timings made"):
            results[name].append(work())
    return results


def figures() -> Iterator[Figure]:
    medians = {}
    for name, rounds in measure(find_card(DEFAULT_MODEL)).items():
        # Reading an answer raises if there was none, so a failure is never timed.
        tokens = min(sum(e.answer.completion_tokens or 0 for e in each) for each in rounds)
        medians[name] = statistics.median(sum(e.seconds for e in each) for each in rounds)
        yield Figure(f"Seconds for {name} ({tokens} tokens)", medians[name])
    for slower, faster, least in RATIOS:
        yield Figure(f"Time of {slower} over {faster}", medians[slower] / medians[faster], least)
    over = medians["one pass, stack"] / medians[FLOOR]
    yield Figure("Time of one pass, stack, over its floor", over, most=OVER_FLOOR)
