"""Every family against transformers, stage by stage, so that a failure names its stage."""

import functools

import numpy as np
import pytest

from harness.cases.codes import draw_code
from harness.checkpoints.twins import ORIGINAL_RECIPES, RECIPES, twin
from harness.core.request import prompt
from tests.stack.families.reference import EVERYTHING, Reference
from tests.stack.families.twins import REQUESTS, loaded

TOLERANCE = 1e-4


@functools.cache
def reference(recipe):
    return Reference(twin(recipe))


def assert_equals_transformers(model, recipe, request):
    expected = reference(recipe).answer(request)
    actual = model.generate(request, EVERYTHING)
    assert actual.trace.prompt_ids == expected.prompt_ids
    np.testing.assert_array_equal(actual.trace.pixels, expected.pixels, strict=True)
    np.testing.assert_allclose(actual.trace.features, expected.features, rtol=0, atol=TOLERANCE)
    assert actual.token_ids == expected.tokens
    assert len(actual.token_ids) == request.sampling.max_tokens
    np.testing.assert_allclose(actual.trace.logits, expected.logits, rtol=0, atol=TOLERANCE)
    assert actual.text == expected.text


@pytest.mark.parametrize("case", REQUESTS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_stack_equals_transformers(recipe, case):
    assert_equals_transformers(loaded(recipe), recipe, REQUESTS[case])


@pytest.mark.parametrize("recipe", ORIGINAL_RECIPES)
def test_deepseeks_own_layout_equals_transformers_conversion(recipe):
    assert_equals_transformers(loaded(recipe, "original"), recipe, REQUESTS["second turn"])


@pytest.mark.parametrize("size", [(9, 13), (57, 55), (700, 31), (113, 170)])
@pytest.mark.parametrize(
    "recipe", [each for each in RECIPES if each not in ("llava-mistral", "llava-phi3")]
)
def test_odd_sizes_are_cut_as_transformers_cuts_them(recipe, size):
    request = prompt(draw_code("D", size), "Read.", max_tokens=1)
    assert_equals_transformers(loaded(recipe), recipe, request)
