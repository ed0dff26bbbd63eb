"""Nothing that a request does may reach a later one."""

import gc
import random

import pytest

from harness import stack
from harness.cases.codes import draw_code
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.core.errors import UsageError
from harness.core.generation import Probe, Trace
from harness.core.request import Image, Request, Sampling, assistant, prompt, user
from harness.engines.workers import attributes
from harness.stack.kernels import mx
from harness.stack.prompt_cache import PromptCache

A, B, C = draw_code("A"), draw_code("B"), draw_code("C", (200, 400))
OPENING = (user(A, "Read it."), assistant("It says so."))
CONVERSATION = (*OPENING, user(B, "And this?"))


def chat(*messages):
    return Request(messages=messages, sampling=Sampling(max_tokens=8), logprobs=1)


@pytest.fixture
def warm(twin_folder):
    return stack.load(twin_folder, dtype="float32")


@pytest.mark.parametrize(
    ("messages", "shared"),
    [
        pytest.param(CONVERSATION, CONVERSATION, id="repeated"),
        pytest.param((*CONVERSATION, assistant("No."), user("Why?")), CONVERSATION, id="continued"),
        pytest.param(OPENING[:1], OPENING[:1], id="shortened"),
        pytest.param(
            (OPENING[0], assistant("It sags so."), CONVERSATION[2]), OPENING[:1], id="edited"
        ),
        pytest.param((*OPENING, user(A, "And this?")), OPENING, id="second image changed"),
        pytest.param((user(B, "Read it."), *CONVERSATION[1:]), None, id="first image changed"),
        pytest.param((user("Something else."),), None, id="unrelated"),
    ],
)
def test_the_prompt_cache_gives_the_cold_answer(cold, warm, messages, shared):
    warm.generate(chat(*CONVERSATION))
    found, expected = warm.generate(chat(*messages)), cold.generate(chat(*messages))
    assert found.token_ids == expected.token_ids
    assert [step.chosen.logprob for step in found.steps] == pytest.approx(
        [step.chosen.logprob for step in expected.steps], abs=1e-4
    )
    if shared:
        assert found.cached_tokens > cold.prompt(chat(*shared)).slots[-1][-1]
    else:
        assert found.cached_tokens <= cold.prompt(chat(*CONVERSATION)).slots[0][0]


def test_a_cached_image_is_not_encoded_again(warm, monkeypatch):
    warm.generate(chat(*OPENING[:1]))
    encoded, encode = [], warm.encode
    monkeypatch.setattr(warm, "encode", lambda p: encoded.append(p.digest) or encode(p))
    warm.generate(chat(*CONVERSATION))
    assert encoded == [warm.picture(B, None).digest]


def test_another_prefill_step_is_really_used(warm):
    warm.generate(chat(*CONVERSATION))
    assert warm.generate(chat(*CONVERSATION).replace(prefill_step=7)).cached_tokens == 0


def test_injected_values_are_not_remembered(cold, warm):
    features = cold.generate(chat(user(B)), Probe(observe=("features",))).trace.features
    warm.generate(chat(user(A)), Probe(inject=Trace(features=features)))
    assert warm.generate(chat(user(A))).text == cold.generate(chat(user(A))).text


def test_the_prompt_cache_keeps_to_its_size(warm):
    warm.prompt_cache = PromptCache(max_bytes=1000)
    assert [warm.generate(chat(user(A))).cached_tokens for _ in range(2)] == [0, 0]


def test_200_mixed_requests_leave_weights_and_memory_as_they_were(cold, warm):
    requests = [
        prompt(A, "Read it.", max_tokens=3),
        prompt("First:", B, C, max_tokens=2, repetition_penalty=2),
        prompt("Only text.", max_tokens=4, temperature=1),
        prompt("More text.", max_tokens=9).replace(stream=True, cancel_after=1),
        prompt("Text in steps.", max_tokens=2).replace(prefill_step=16),
        Request(messages=(*OPENING, user("Again?")), sampling=Sampling(max_tokens=2)),
        prompt(Image.of(b"broken")),
    ]

    def text(model, request):
        try:
            return model.generate(request).text
        except UsageError:
            return None

    expected = [text(cold, request) for request in requests]
    changes, memory, order = attributes.watch(warm.network, ()), [], random.Random(0)
    for _ in range(4):
        for index in [*order.choices(range(7), k=43), *range(7)]:
            assert text(warm, requests[index]) == expected[index]
        gc.collect()
        memory.append(mx.get_active_memory())
    assert changes() == []
    assert max(memory) - min(memory) < 50_000  # one short prompt's keys and values


@pytest.mark.parametrize("name", ["tiny-qwen3-vl", "tiny-llava-next"])
def test_the_cache_and_the_sweep_hold_for_other_positions_and_tilings(name):
    folder = checkpoint(find_card(name))
    cold, warm = (stack.load(folder, dtype="float32", prompt_cache=on) for on in (False, True))
    warm.generate(chat(*CONVERSATION))
    request = chat(*OPENING, user(C, "And this?"))
    samplings = [Sampling(max_tokens=6, temperature=heat) for heat in (0, 2, 4)]
    together = warm.sweep(request, samplings)
    assert together[0].cached_tokens > cold.prompt(request).slots[0][-1]
    assert [each.token_ids for each in together] == [
        cold.generate(request.replace(sampling=each)).token_ids for each in samplings
    ]
