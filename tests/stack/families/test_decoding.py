"""What must hold of every family whatever the chunking, and needs no reference."""

import functools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.core.generation import Probe, Trace
from tests.stack.families.twins import REQUESTS, loaded

# One for each text model and each way of placing images. tests/stack has Idefics3.
pytestmark = pytest.mark.parametrize(
    "recipe", ["llava-qwen2", "llava-phi3", "llava-next", "qwen3-vl", "glm-ocr", "deepseek-vl"]
)
REQUEST = REQUESTS["two shapes"].sampled(max_tokens=3)
LOGITS = Probe(observe=("prompt_ids", "logits"))
FEW = settings(max_examples=3, deadline=None)


@functools.cache
def unchunked(recipe):
    return loaded(recipe).generate(REQUEST.replace(prefill_step=10_000), LOGITS).trace


@FEW
@given(step=st.integers(5, 200))
@example(step=7)  # cuts through both images
def test_any_prefill_step_equals_no_chunking(recipe, step):
    chunked = loaded(recipe).generate(REQUEST.replace(prefill_step=step), LOGITS)
    np.testing.assert_allclose(chunked.trace.logits, unchunked(recipe).logits, rtol=0, atol=1e-4)


@FEW
@given(tokens=st.lists(st.integers(3, 255), min_size=2, max_size=8))
def test_cached_decoding_equals_a_full_pass(recipe, tokens):
    model = loaded(recipe)
    decoded = model.generate(REQUEST, Probe(observe=("logits",), force=tuple(tokens)))
    whole = Trace(prompt_ids=unchunked(recipe).prompt_ids + tokens[:-1])
    passed = model.generate(REQUEST.sampled(max_tokens=1), Probe(("logits",), inject=whole))
    np.testing.assert_allclose(decoded.trace.logits[-1], passed.trace.logits[0], rtol=0, atol=1e-4)


def test_its_own_pixels_can_be_injected(recipe):
    model = loaded(recipe)
    own = model.generate(REQUEST, Probe(observe=("pixels",))).trace.pixels
    same, other = (
        model.generate(REQUEST, Probe(("logits",), inject=Trace(pixels=pixels))).trace.logits
        for pixels in (own, -own)
    )
    np.testing.assert_array_equal(same, unchunked(recipe).logits)
    assert abs(other[0] - same[0]).max() > 0.1
