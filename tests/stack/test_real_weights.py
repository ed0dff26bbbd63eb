"""The default model against transformers in float32."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import stack
from harness.cases.datasets import bundled_cases
from harness.cases.images import open_upright
from harness.checkpoints.weights import checkpoint
from harness.core.cards import DEFAULT_MODEL, find_card
from harness.core.generation import Probe

pytestmark = pytest.mark.weights
CARD = find_card(DEFAULT_MODEL)
READABLE = [case for case in bundled_cases() if "penalty" not in case.scenarios]


@pytest.fixture(scope="module")
def ours():
    return stack.load(checkpoint(CARD), dtype="float32")


@pytest.fixture(scope="module")
def processor():
    from transformers import AutoImageProcessor, AutoProcessor

    processor = AutoProcessor.from_pretrained(checkpoint(CARD))
    processor.image_processor = AutoImageProcessor.from_pretrained(checkpoint(CARD), backend="pil")
    return processor


@pytest.fixture(scope="module")
def reference():
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(checkpoint(CARD), dtype="float32")


@settings(deadline=None)
@given(text=st.text() | st.text(" \n\t0123456789.,'sa"))
def test_any_text_has_the_same_tokens(ours, processor, text):
    assert ours.tokenizer.encode(text) == processor.tokenizer(text).input_ids


@pytest.mark.parametrize("case", READABLE, ids=lambda case: case.name)
def test_greedy_tokens_equal_transformers(ours, processor, reference, case):
    import torch

    request = case.request(CARD.prompt, 160)
    answer = ours.generate(request, Probe(observe=("prompt_ids", "pixels", "logits")))
    parts = [{"type": "image"}, {"type": "text", "text": case.prompt or CARD.prompt}]
    turns = [{"role": "user", "content": parts}]
    inputs = processor(
        text=processor.apply_chat_template(turns, add_generation_prompt=True),
        images=[open_upright(case.images[0].read())],
        size={"longest_edge": case.longest_edge},
        return_tensors="pt",
    )
    assert answer.trace.prompt_ids == inputs.input_ids[0].tolist()
    np.testing.assert_array_equal(answer.trace.pixels, inputs.pixel_values)

    # If the reference's best token is ours at every step, its greedy answer is ours.
    ids = torch.tensor([[*answer.trace.prompt_ids, *answer.token_ids[:-1]]])
    with torch.inference_mode():
        logits = reference(input_ids=ids, pixel_values=inputs.pixel_values).logits
    expected = logits[0, answer.prompt_tokens - 1 :].double().log_softmax(-1)
    found = torch.tensor(answer.trace.logits).double().log_softmax(-1)
    divergence = (expected.exp() * (expected - found)).sum(-1)
    print(f"{case.name}: {len(found)} tokens, KL mean {divergence.mean():.1e}")
    assert tuple(expected.argmax(-1).tolist()) == answer.token_ids
    assert divergence.mean() < 1e-5
