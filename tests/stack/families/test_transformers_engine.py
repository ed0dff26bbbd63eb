"""The transformers engine, judged by the stack, which the parity tests hold to transformers."""

import numpy as np
import pytest

from harness.cases.codes import draw_code
from harness.core.cards import find_card
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.generation import Probe, Trace
from harness.core.request import Image, prompt
from harness.engines.registry import start_engine
from tests.stack.families.twins import QUESTION, REQUESTS, loaded

ASK = prompt(draw_code("A"), QUESTION, max_tokens=12)
OTHER = prompt(draw_code("B"), QUESTION, max_tokens=12)
ALL = ("prompt", "prompt_ids", "image_tokens", "pixels", "features", "logits")
PLAIN = Probe()


def started(recipe, **options):
    card = find_card(f"tiny-{recipe}")
    return start_engine(Setup(engine="transformers", card=card, role="reference", options=options))


@pytest.fixture(scope="module")
def engine():
    running = started("idefics3")
    yield running
    running.close()


def assert_same(actual, expected):
    assert (actual.text, actual.token_ids) == (expected.text, expected.token_ids)
    assert actual.finish_reason == expected.finish_reason
    for name in ALL:
        ours, theirs = getattr(actual.trace, name), getattr(expected.trace, name)
        if isinstance(theirs, np.ndarray):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, err_msg=name)
        else:
            assert ours == theirs, name


@pytest.mark.parametrize("recipe", ["qwen3-vl", "glm-ocr", "llava-next", "deepseek-vl"])
def test_it_shows_every_stage_of_a_family(recipe):
    engine, request = started(recipe), REQUESTS["second turn"]
    try:
        expected = loaded(recipe).generate(request, Probe(observe=ALL))
        assert_same(engine.generate(request, Probe(observe=ALL)), expected)
        scored = Probe(observe=ALL, force=expected.token_ids, one_pass=True)
        assert_same(engine.generate(request, scored), expected)
    finally:
        engine.close()


@pytest.mark.parametrize("one_pass", [False, True])
def test_forcing_goes_on_past_the_end_token(engine, one_pass):
    model = loaded("idefics3")
    probe = Probe(observe=ALL, force=(72, *model.end_ids, 105, 33), one_pass=one_pass)
    request = ASK.replace(longest_edge=1024)
    assert_same(engine.generate(request, probe), model.generate(request, probe))


@pytest.mark.parametrize("stage", ["pixels", "features"])
def test_an_injected_image_gives_that_images_answer(engine, stage):
    other = engine.generate(OTHER, Probe(observe=(stage,)))
    assert engine.generate(ASK, PLAIN).text != other.text
    assert engine.generate(ASK, Probe(inject=other.trace)).text == other.text


@pytest.mark.parametrize("stage", ["pixels", "features"])
def test_injected_ids_may_hold_more_image_tokens(engine, stage):
    tiled = engine.generate(OTHER.replace(longest_edge=1024), Probe(observe=("prompt_ids", stage)))
    assert engine.generate(ASK, Probe(inject=tiled.trace)).text == tiled.text


def test_an_injected_prompt_replaces_the_templates(engine):
    probe = Probe(observe=("prompt_ids",), inject=Trace(prompt="Hi"))
    assert engine.generate(prompt("Ignored.", max_tokens=1), probe).trace.prompt_ids == [72, 105]


@pytest.mark.parametrize("penalize_prompt", [True, False])
def test_the_penalty_means_what_it_does_in_the_stack(engine, penalize_prompt):
    request = ASK.sampled(
        max_tokens=24, repetition_penalty=2.0, penalty_window=0, penalize_prompt=penalize_prompt
    )
    assert_same(engine.generate(request, PLAIN), loaded("idefics3").generate(request))


def test_a_biased_end_token_stops_the_answer(engine):
    [end] = loaded("idefics3").end_ids
    answer = engine.generate(ASK.sampled(logit_bias={end: 100}), PLAIN)
    assert (answer.text, answer.finish_reason, answer.token_ids) == ("", "stop", (end,))


def test_streams_join_stop_and_cancel(engine):
    whole, streamed = engine.generate(ASK, PLAIN).text, ASK.replace(stream=True)
    assert "".join(engine.generate(streamed, PLAIN).chunks) == whole
    stop = whole[12:17]
    stopped = engine.generate(streamed.sampled(stop=(stop,)), PLAIN)
    assert stopped.text == "".join(stopped.chunks) == whole.partition(stop)[0]
    assert stopped.finish_reason == "stop"
    cancelled = engine.generate(streamed.replace(cancel_after=2), PLAIN)
    assert (cancelled.finish_reason, len(cancelled.chunks)) == ("cancelled", 2)
    assert cancelled.completion_tokens < 12


def test_sampling_follows_the_seed(engine):
    texts = [engine.generate(ASK.sampled(temperature=1, seed=n), PLAIN).text for n in (1, 2, 1)]
    assert texts[0] == texts[2] != texts[1]


def test_logprobs_are_those_of_the_stack(engine):
    request = ASK.replace(logprobs=3)
    actual, expected = engine.generate(request, PLAIN), loaded("idefics3").generate(request)
    for ours, theirs in zip(actual.steps, expected.steps, strict=True):
        assert [each.id for each in ours.top] == [each.id for each in theirs.top]
        assert ours.chosen.logprob == pytest.approx(theirs.chosen.logprob, abs=1e-4)


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (ASK.sampled(presence_penalty=1), "unsupported"),
        (ASK.sampled(repetition_penalty=2, penalty_window=8), "unsupported"),
        (prompt(Image.of(b"not an image"), QUESTION), "refused"),
    ],
)
def test_what_it_cannot_do_is_no_crash(engine, asked, kind):
    assert engine.attempt(asked, PLAIN).kind == kind


def test_watching_finds_the_positions_that_qwen_keeps_on_its_model(engine):
    watch = Probe(watch_state=True)
    assert engine.generate(ASK, watch).state_changes == ()
    qwen = started("qwen3-vl", dtype="bfloat16")
    try:
        assert qwen.info.precision == "bfloat16"
        assert any("rope_deltas" in change for change in qwen.generate(ASK, watch).state_changes)
    finally:
        qwen.close()


def test_a_mistyped_dtype_names_the_choices():
    with pytest.raises(UsageError, match=r"flaot32.*float32"):
        started("idefics3", dtype="flaot32")
