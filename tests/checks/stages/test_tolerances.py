import pytest

from harness.core.cards import Card
from harness.judge.precision import FLOOR, tolerance

REAL, TWIN = Card(weights="some/model"), Card(twin="idefics3")
STRAY_SPACE_KL = 1e-3  # on the default model, with every token the same


@pytest.mark.parametrize("card", [REAL, TWIN])
def test_fine_precisions_are_held_well_under_the_smallest_known_fault(card):
    assert FLOOR.kl <= tolerance(card, "float32", "f32", "f16").kl < STRAY_SPACE_KL / 5


def test_a_pair_takes_the_looser_tolerance_and_an_unknown_precision_that_of_16_bits():
    assert tolerance(REAL, "float32", "q8_0") == tolerance(REAL, "q8_0")
    assert tolerance(REAL, "q8_0").kl < tolerance(REAL, "q4_k_m").kl
    assert tolerance(REAL, None) == tolerance(REAL, "bfloat16")


def test_a_card_sets_its_own_limit_for_one_precision():
    card = REAL.replace(tolerances={"4bit": 0.25})
    assert tolerance(card, "4bit").kl == 0.25
    assert tolerance(card, "f16") == tolerance(REAL, "f16")
