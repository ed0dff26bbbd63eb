"""How far two healthy engines may differ, from the figures that benchmarks/calibrate.py saved."""

import functools
import re
from pathlib import Path

from harness.core.cards import Card
from harness.core.record import Record
from harness.core.stored import read_json

CALIBRATION_FILE = Path(__file__).with_name("calibration.json")


class Noise(Record):
    """The distance between two engines on one page, or the most that is allowed."""

    kl: float  # the mean over the answer's steps
    gap: float  # in logits: the largest margin that is overturned
    features: float  # the vision features' relative error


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
# Rounding does not move the vision features this far, whatever the precision.
UNHEALTHY_FEATURES = 0.2
# For a precision with no figures of its own, one that is no finer. Any other gets the loosest.
_STAND_INS = {"f32": "float32", "float16": "bfloat16"}


def tolerance(card: Card, *precisions: str | None) -> Noise:
    """For engines of these precisions: the loosest of theirs."""
    each = [_for_one(card, precision) for precision in precisions]
    return worst(each)


def rounding(precision: str | None) -> float:
    """In logits: how far below its own best an engine's choice may lie.

    Quantised weights do not matter here, but 16-bit logits near 20 are 0.125 apart.
    """
    in_float32 = re.fullmatch(r"float32|f32|f16|q\d\w*", precision or "")
    return 0.01 if in_float32 else 0.25


def worst(noises: list[Noise]) -> Noise:
    return Noise(
        kl=max(noise.kl for noise in noises),
        gap=max(noise.gap for noise in noises),
        features=max(noise.features for noise in noises),
    )


def allowed(measured: Noise) -> Noise:
    scaled = Noise(
        kl=measured.kl * HEADROOM.kl,
        gap=measured.gap * HEADROOM.gap,
        features=measured.features * HEADROOM.features,
    )
    return worst([scaled, FLOOR])


def _for_one(card: Card, precision: str | None) -> Noise:
    table = _calibration().twin if card.twin else _calibration().real
    # Nobody publishes a quantised twin.
    name = (precision or ("bfloat16" if card.twin else "unknown")).lower()
    if measured := table.get(_STAND_INS.get(name, name)):
        limits = allowed(measured)
    else:
        limits = allowed(worst(list(table.values()))).replace(features=UNHEALTHY_FEATURES)
    if name.endswith("bit"):  # calibrated in float32, and run in 16 bits on a GPU
        limits = worst([limits, _for_one(card, "bfloat16")])
    return limits.replace(kl=card.tolerances.get(name, limits.kl))


@functools.cache
def _calibration() -> Calibration:
    return read_json(CALIBRATION_FILE, Calibration, "calibration")
