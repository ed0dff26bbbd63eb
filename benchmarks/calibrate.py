"""Measures how far healthy engines lie from transformers in float32, for each precision.

    python -m benchmarks.calibrate real|twin [PRECISION ...] [--save]

Every engine is teacher-forced, on its decode path, along transformers' greedy answer. The worst
figures over the calibration pages set the tolerances, and the held-out pages must raise no alarm.
"""

import argparse
import json
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.cases.images import png
from harness.cases.pages import Layout, draw_page
from harness.checkpoints.weights import checkpoint
from harness.checks.stages.input_stages import relative_error
from harness.core.cards import DEFAULT_MODEL, Card, find_card
from harness.core.engine import Setup
from harness.core.files import cached, write_atomically
from harness.core.generation import Generation, Probe
from harness.core.request import Request, prompt
from harness.core.stored import read_json
from harness.engines.driver import Driver
from harness.judge.distances import divergences, shifts
from harness.judge.precision import (
    CALIBRATION_FILE,
    UNHEALTHY_FEATURES,
    Calibration,
    Noise,
    allowed,
    worst,
)

# Two tiles wide, the layout on which llama.cpp and transformers make the same image tokens.
SIZE, EDGE, MAX_TOKENS = (1024, 512), 1024, 64
CALIBRATION = (
    (
        "HARBOUR NOTICE\nThe north quay closes on Monday for dredging. Boats under nine metres "
        "may moor at the fish steps, and larger ones should call the office before noon.",
        Layout(SIZE, letter=36, margin=56),
    ),
    (
        "INVOICE 20417\nOak boards, 12 at 8.40  100.80\nBrass hinges, 6 at 2.15  12.90\n"
        "Delivery  15.00\nTotal  128.70",
        Layout(SIZE, letter=32, margin=90, scanned=True),
    ),
    # Barely legible, so that the model is unsure, which is where rounding shows most.
    (
        "The survey party left the ridge at first light and followed the old drove road down to "
        "the ford. Water stood higher than the map allowed, so they measured from the east bank "
        "and noted every marker stone that could still be found among the alders.",
        Layout(SIZE, letter=11, margin=200, scanned=True),
    ),
)
HELD_OUT = (
    (
        "SEED LIBRARY\nBorrow up to five packets in spring and bring back what you can in autumn. "
        "Write the variety and the year on each envelope, and keep beans away from damp.",
        Layout(SIZE, letter=30, margin=70, scanned=True),
    ),
    (
        "Platform 2: 06:14 to Eastmoor, 06:52 to Kiln Lane, 07:30 to Eastmoor. Passengers with "
        "bicycles should use the rear coach. No trains run on the last Sunday of the month.",
        Layout(SIZE, letter=14, margin=160),
    ),
)
TWINS = ("idefics3", "llava", "llava-next", "deepseek-vl", "qwen3-vl", "glm-ocr")


@dataclass(frozen=True)
class Variant:
    engine: str
    options: dict[str, Any] = field(default_factory=dict)
    bits: int | None = None


VARIANTS = {
    "float32": Variant("mlx"),
    "f16": Variant("llama-cpp", {"precision": "f16"}),
    "bfloat16": Variant("transformers", {"dtype": "bfloat16"}),
    "q8_0": Variant("llama-cpp", {"precision": "q8_0"}),
    "q4_k_m": Variant("llama-cpp", {"precision": "q4_k_m"}),
    "8bit": Variant("mlx", bits=8),
    "4bit": Variant("mlx", bits=4),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", choices=("real", "twin"))
    parser.add_argument("precisions", nargs="*", default=list(VARIANTS))
    parser.add_argument("--save", action="store_true", help=f"write {CALIBRATION_FILE.name}")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.precisions) - set(VARIANTS):
        parser.error(f"unknown precision {unknown.pop()!r}; choose from {', '.join(VARIANTS)}")

    alarms = 0
    for precision in arguments.precisions:
        variant = VARIANTS[precision]
        pages = [list(measure(card, variant)) for card in cards(arguments.models, variant)]
        found = worst([noise for one in pages for noise in one[: len(CALIBRATION)]])
        held_out = worst([noise for one in pages for noise in one[len(CALIBRATION) :]])
        limit = allowed(found)
        alarm = worst([held_out, limit]) != limit
        alarms += alarm
        figures = {"calibration": found, "allowed": limit, "held out": held_out}
        listed = "; ".join(f"{name} {describe(noise)}" for name, noise in figures.items())
        print(f"{precision}: {listed}{'; ALARM' * alarm}", flush=True)
        if arguments.save and not alarm:
            save(arguments.models, precision, found)
    return 1 if alarms else 0


def cards(models: str, variant: Variant) -> list[Card]:
    if models == "real":
        return [find_card(DEFAULT_MODEL).replace(longest_edge=EDGE)]
    # On these pages llama.cpp's LLaVA features are far from transformers': no healthy pair.
    twins = TWINS[:1] if variant.engine == "llama-cpp" else TWINS
    return [
        find_card(f"tiny-{name}").replace(longest_edge=EDGE if name == "idefics3" else None)
        for name in twins
    ]


def measure(card: Card, variant: Variant) -> Iterator[Noise]:
    requests = [
        prompt(png(draw_page(text, layout)), card.prompt, max_tokens=MAX_TOKENS)
        for text, layout in (*CALIBRATION, *HELD_OUT)
    ]
    wanted = authority(card, requests)
    if variant.bits:
        card = card.replace(twin=None, weights=str(quantised(card, variant.bits)))
    setup = Setup(engine=variant.engine, card=card, options=variant.options, role="reference")
    with Driver(setup) as driver:
        for request, answer in zip(requests, wanted, strict=True):
            probe = Probe(observe=("features", "logits"), force=answer.token_ids)
            got = driver.ask(request, probe=probe).answer.trace
            noise = Noise(
                kl=divergences(answer.trace.logits, got.logits).mean(),
                gap=shifts(answer.trace.logits, got.logits).max(),
                features=relative_error(got.features, answer.trace.features),
            )
            if noise.features > UNHEALTHY_FEATURES:
                sys.exit(f"{variant.engine} on {card.name} is no healthy pair: {describe(noise)}")
            yield noise


def authority(card: Card, requests: list[Request]) -> list[Generation]:
    """transformers' answers, kept so that precisions can be measured one at a time."""

    def build(request: Request, folder: Path) -> None:
        answer = driver.ask(request, probe=Probe(observe=("features", "logits"))).answer
        (folder / "answer").write_bytes(pickle.dumps(answer))

    key = f"{checkpoint(card).name}-{version('transformers')}"
    with Driver(Setup(engine="transformers", card=card, role="reference")) as driver:
        folders = [
            cached("calibration", f"{key}-{request.fingerprint()}", partial(build, request))
            for request in requests
        ]
    return [pickle.loads((folder / "answer").read_bytes()) for folder in folders]


def quantised(card: Card, bits: int) -> Path:
    """The checkpoint with its text model quantised, as in mlx-community's conversions."""
    source = checkpoint(card)

    def build(folder: Path) -> None:
        import mlx.core as mx

        weights: dict[str, Any] = {}
        for file in source.iterdir():
            if file.suffix == ".safetensors":
                weights |= mx.load(str(file))
            elif file.name != "config.json" and not file.name.startswith("."):
                (folder / file.name).symlink_to(file.resolve())
        for key, weight in list(weights.items()):
            is_text = any(part in key for part in ("text_model", "language_model", "lm_head"))
            if is_text and weight.ndim == 2 and weight.shape[1] % 64 == 0:
                names = (f"{key.removesuffix('weight')}{n}" for n in ("weight", "scales", "biases"))
                weights |= dict(zip(names, mx.quantize(weight, 64, bits), strict=True))
        mx.save_safetensors(str(folder / "model.safetensors"), weights)
        config = json.loads((source / "config.json").read_bytes())
        config["quantization"] = {"group_size": 64, "bits": bits}
        (folder / "config.json").write_text(json.dumps(config))

    return cached("calibration", f"{source.name}-{bits}bit", build)


def describe(noise: Noise) -> str:
    return f"KL {noise.kl:.2g}, gap {noise.gap:.2g}, features {noise.features:.2g}"


def save(models: str, precision: str, noise: Noise) -> None:
    stored = read_json(CALIBRATION_FILE, Calibration, "calibration").model_dump()
    stored[models][precision] = {name: float(f"{value:.2g}") for name, value in noise}
    write_atomically(CALIBRATION_FILE, json.dumps(stored, indent=2) + "\n")


if __name__ == "__main__":
    sys.exit(main())
