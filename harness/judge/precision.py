"""The noise of each precision. benchmarks/calibrate.py measures that between two engines."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from harness.core.cards import Card
from harness.core.record import Record
from harness.core.stored import read_json

CALIBRATION_FILE = Path(__file__).with_name("calibration.json")


class Noise(Record):
    """The distance between two engines on one page, or the most that is allowed."""

    kl: float  # the mean over the answer's steps
    gap: float  # in logits: the largest margin that is overturned
    features: float  # the vision features' relative error


class Arithmetic(NamedTuple):
    """How far one engine may differ from itself."""

    tie: float  # in nats: the lead that another batch shape or a cache hit can overturn
    rounding: float  # in logits: how far below its own best a greedy choice may lie
    nudge: float  # the share by which a penalty must move for the logits to show it


class Calibration(Record):
    """The worst that healthy pairs showed, by precision."""

    format: int = 1
    real: dict[str, Noise] = {}
    twin: dict[str, Noise] = {}


# Pages differ by a few times in KL, and by less in the others, which are not squares.
HEADROOM = Noise(kl=5, gap=2, features=3)
# Another CPU or a GPU rounds differently, so no pair is held closer than this. It is a tenth of
# the KL that one stray space in the prompt causes.
FLOOR = Noise(kl=1e-4, gap=0.05, features=0.01)
# A twin responds to every token, so two engines whose logits are this close had the same input.
SAME_INPUT_KL = FLOOR.kl / 100
LEAST_SHIFT = 0.1  # nats between equal requests; a GPU may round float32 more coarsely than a CPU
# Rounding does not move the vision features this far, whatever the precision.
UNHEALTHY_FEATURES = 0.2
COARSEST = "q2_k"
_SPELLINGS = {"f32": "float32", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# For a precision with no figures of its own, one that is no finer.
_STAND_INS = {"float16": "bfloat16"}
# A few units in the last place of a logit near 16, which are 0.125 apart in bfloat16. llama.cpp
# ("f16" and "gguf") gives float32 logits whatever its weights are, but rounds on the way there.
# Any other precision is taken for bfloat16.
_ARITHMETIC = {
    "float32": Arithmetic(tie=1e-3, rounding=0.01, nudge=0.002),
    "f16": Arithmetic(tie=0.03, rounding=0.01, nudge=0.002),
    "gguf": Arithmetic(tie=0.25, rounding=0.01, nudge=0.02),
    "float16": Arithmetic(tie=0.03, rounding=0.25, nudge=0.02),
    "bfloat16": Arithmetic(tie=0.25, rounding=0.25, nudge=0.02),
}


def tolerance(card: Card, *precisions: str | None) -> Noise:
    """For engines of these precisions: the loosest of theirs."""
    each = [_for_one(card, precision) for precision in precisions]
    return worst(each)


def arithmetic(precision: str | None) -> Arithmetic:
    name = _canonical(precision)
    return _ARITHMETIC.get(
        "gguf" if re.fullmatch(r"q\d\w*", name) else name, _ARITHMETIC["bfloat16"]
    )


def rounding_shift(precision: str | None) -> float:
    """In nats, how far another batch or another machine may move a log-probability."""
    return max(4 * arithmetic(precision).tie, LEAST_SHIFT)


def output_noise(card: Card, precision: str | None) -> float:
    """The relative error of a layer's output that another order of operations explains."""
    return 1e-4 if _canonical(precision) == "float32" else tolerance(card, precision).features


def is_calibrated(precision: str | None) -> bool:
    """Whether the name says how much noise to expect."""
    return _canonical(precision) in _ARITHMETIC or is_quantised(precision)


def is_quantised(precision: str | None) -> bool:
    return bool(re.fullmatch(r"[\d.]+bit|(i?q|mxfp|nvfp|fp|int)\d\w*", _canonical(precision)))


def worst(noises: list[Noise]) -> Noise:
    return Noise(**{name: max(getattr(one, name) for one in noises) for name in Noise.model_fields})


def allowed(measured: Noise) -> Noise:
    scaled = Noise(**{name: figure * getattr(HEADROOM, name) for name, figure in measured})
    return worst([scaled, FLOOR])


def _canonical(precision: str | None) -> str:
    name = (precision or "unknown").lower()
    return _SPELLINGS.get(name, name)


def _for_one(card: Card, precision: str | None) -> Noise:
    table = _calibration().twin if card.twin else _calibration().real
    name = _canonical(precision)
    # Another quantisation gets the loosest figures, and an unknown precision those of 16 bits.
    if measured := table.get(_STAND_INS.get(name, name if is_calibrated(name) else "bfloat16")):
        limits = allowed(measured)
    else:
        limits = allowed(worst(list(table.values()))).replace(features=UNHEALTHY_FEATURES)
    if name.endswith("bit"):  # calibrated in float32, and run in 16 bits on a GPU
        limits = worst([limits, _for_one(card, "bfloat16")])
    return limits.replace(
        kl=card.tolerances.get(precision or name, card.tolerances.get(name, limits.kl))
    )


@functools.cache
def _calibration() -> Calibration:
    return read_json(CALIBRATION_FILE, Calibration, "calibration")
