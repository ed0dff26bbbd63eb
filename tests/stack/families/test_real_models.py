"""More real models: one with tied embeddings and markup, and one that takes video."""

import numpy as np
import pytest

import harness
from harness import stack
from harness.cases.datasets import bundled_cases
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.core.request import prompt
from tests.stack.families.reference import EVERYTHING, Reference

pytestmark = pytest.mark.weights
CARD = find_card("granite-docling")


@pytest.mark.parametrize("card", [CARD, find_card("smolvlm2-256m")], ids=lambda card: card.name)
def test_the_stack_equals_transformers_on_a_page(card):
    folder = checkpoint(card)
    [page] = (case for case in bundled_cases() if case.name == "clean")
    request = prompt(*page.images, card.prompt, max_tokens=64)
    actual = stack.load(folder, dtype="float32").generate(request, EVERYTHING)
    expected = Reference(folder).answer(request)
    assert actual.trace.prompt_ids == expected.prompt_ids
    np.testing.assert_array_equal(actual.trace.pixels, expected.pixels)
    assert (actual.token_ids, actual.text) == (expected.tokens, expected.text)
    both = np.array([actual.trace.logits, expected.logits], np.float64)
    ours, theirs = both - np.logaddexp.reduce(both, axis=-1, keepdims=True)
    divergence = (np.exp(theirs) * (theirs - ours)).sum(-1).mean()
    print(f"{len(ours)} tokens, mean KL {divergence:.1e}")
    assert divergence < 1e-5


def test_it_passes_ocr_once_its_tags_are_removed(tmp_path):
    settings = tmp_path / "harness.toml"
    settings.write_text("format = 1\n")
    # llama.cpp encodes these pages twice, so it cannot say whose doing a misread one is.
    run = harness.run(model=CARD.name, scenario="ocr", against="transformers", config=settings)
    checks = {check.id: check for check in run.checks}
    print(*(f"{check.id}: {check.reason}" for check in run.checks), sep="\n")
    assert {check.status for check in run.checks} == {"pass"}
    clean = checks["ocr/clean"]
    assert "<loc_" in clean.evidence.exchanges[0].text
    assert "<" not in clean.evidence.actual
    assert clean.score.cer == checks["ocr/scan"].score.cer == 0
