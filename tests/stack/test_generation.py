import base64
import io

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import stack
from harness.cases.codes import draw_code
from harness.core.errors import UsageError
from harness.core.generation import Probe, Trace
from harness.core.request import Image, Request, Sampling, assistant, prompt, system, user

A, B = draw_code("A"), draw_code("B", (300, 500))
REQUEST = prompt("Look:", A, "and", B, "What do they say?", max_tokens=12)
EVERYTHING = Probe(observe=("prompt", "prompt_ids", "image_tokens", "pixels", "features", "logits"))
NOISE = 1e-4  # float32 sums taken in another order; the logits are of order 10


@pytest.fixture(scope="module")
def plain(cold):
    return cold.generate(REQUEST, EVERYTHING)


@settings(max_examples=5, deadline=None)
@given(step=st.integers(1, 90))
def test_any_prefill_step_equals_no_chunking(cold, plain, step):
    chunked = cold.generate(REQUEST.replace(prefill_step=step), Probe(observe=("logits",)))
    np.testing.assert_allclose(chunked.trace.logits, plain.trace.logits, atol=NOISE)


@settings(max_examples=5, deadline=None)
@given(tokens=st.lists(st.integers(0, 400), min_size=1, max_size=10))
def test_cached_decoding_equals_a_full_pass(cold, plain, tokens):
    forced = Probe(observe=("logits",), force=tuple(tokens))
    decoded = cold.generate(REQUEST, forced)
    scored = cold.generate(REQUEST, Probe(observe=("logits",), force=forced.force, one_pass=True))
    whole = Trace(prompt_ids=plain.trace.prompt_ids + tokens[:-1])
    full = cold.generate(REQUEST.sampled(max_tokens=1), Probe(observe=("logits",), inject=whole))
    assert decoded.token_ids == scored.token_ids == forced.force
    np.testing.assert_allclose(decoded.trace.logits, scored.trace.logits, atol=NOISE)
    np.testing.assert_allclose(decoded.trace.logits[-1], full.trace.logits[0], atol=NOISE)


def test_a_sweep_equals_one_at_a_time(cold, plain):
    [end] = cold.end_ids
    samplings = [
        *(Sampling(max_tokens=16, repetition_penalty=value) for value in (1, 1.001, 1.3, 2, 5)),
        Sampling(max_tokens=16, repetition_penalty=2, penalize_prompt=True),
        Sampling(max_tokens=16, stop=(plain.text[5:9],)),
        Sampling(logit_bias={end: 100}),
        *(Sampling(max_tokens=2 + seed, temperature=1.5, seed=seed) for seed in range(10)),
    ]
    together = cold.sweep(REQUEST, samplings)
    alone = [cold.generate(REQUEST.replace(sampling=each)) for each in samplings]
    assert len({each.token_ids for each in alone}) > 12
    assert [each.replace(first_token_seconds=0) for each in together] == [
        each.replace(first_token_seconds=0) for each in alone
    ]


def test_equal_answers_of_a_sweep_share_their_work(cold, monkeypatch):
    rows, decode = [], cold.decode
    monkeypatch.setattr(cold, "decode", lambda t, *rest: rows.append(len(t)) or decode(t, *rest))
    cold.sweep(REQUEST, [Sampling(max_tokens=4, seed=seed) for seed in range(8)])
    assert rows == [1, 1, 1]


def test_a_stream_adds_up_to_the_answer(cold, plain):
    streamed = cold.generate(REQUEST.replace(stream=True))
    assert "".join(streamed.chunks) == plain.text == cold.tokenizer.decode(plain.token_ids)
    assert (plain.finish_reason, plain.completion_tokens, plain.chunks) == ("length", 12, None)
    cancelled = cold.generate(REQUEST.replace(stream=True, cancel_after=2))
    assert (cancelled.finish_reason, cancelled.chunks) == ("cancelled", streamed.chunks[:2])


def test_stop_strings_and_the_end_token(cold, plain):
    stop = plain.text[8:13]
    stopped = cold.generate(REQUEST.sampled(stop=("never said", stop)))
    assert (stopped.text, stopped.finish_reason) == (plain.text.partition(stop)[0], "stop")
    [end] = cold.end_ids
    ended = cold.generate(REQUEST.sampled(logit_bias={end: 100}, max_tokens=1))
    assert (ended.text, ended.finish_reason, ended.token_ids) == ("", "stop", (end,))
    assert cold.generate(REQUEST, Probe(force=(end, 65, 66))).token_ids == (end, 65, 66)


def test_logprobs_are_the_models_own(cold, plain):
    [step] = cold.generate(
        REQUEST.sampled(max_tokens=1, logit_bias={7: 99}).replace(logprobs=3)
    ).steps
    logits = plain.trace.logits[0]
    assert [top.id for top in step.top] == np.argsort(-logits)[:3].tolist()
    assert step.chosen.id == 7
    assert step.chosen.logprob == pytest.approx(logits[7] - np.logaddexp.reduce(logits), abs=NOISE)


def test_a_seed_fixes_a_sample(cold):
    texts = [
        cold.generate(prompt("Hi", temperature=1, seed=s, max_tokens=9)).text for s in (1, 1, 2)
    ]
    assert texts[0] == texts[1] != texts[2]


def test_every_turn_is_in_the_prompt(cold):
    turns = (system("Be brief."), user(A, "One?"), assistant("Yes."), user("Two?", B))
    trace = cold.generate(Request(messages=turns).sampled(max_tokens=1), EVERYTHING).trace
    assert trace.prompt == (
        "<|im_start|>System: Be brief.<end_of_utterance>\nUser:<image>One?<end_of_utterance>\n"
        "Assistant: Yes.<end_of_utterance>\nUser: Two?<image><end_of_utterance>\nAssistant:"
    )
    assert len(trace.features) == trace.image_tokens == 32


@pytest.mark.parametrize("stage", ["pixels", "features"])
@pytest.mark.parametrize("longest_edge", [512, 1024])
def test_injected_images_stand_in_for_the_requests_own(cold, plain, stage, longest_edge):
    other = prompt("Look:", B, "and", B, "What do they say?", max_tokens=12)
    other = other.replace(longest_edge=longest_edge)
    inject = Trace(prompt_ids=plain.trace.prompt_ids, **{stage: getattr(plain.trace, stage)})
    assert cold.generate(other).text != plain.text
    assert cold.generate(other, Probe(inject=inject)).text == plain.text


def test_an_image_comes_from_anywhere(cold, tmp_path):
    path = tmp_path / "card.png"
    path.write_bytes(A.read())
    uri = "data:image/png;base64," + base64.b64encode(A.read()).decode()
    sources = [path, str(path), uri, A.read(), PIL.Image.open(io.BytesIO(A.read()))]
    found = {cold.picture(stack.image(source), None).digest for source in sources}
    assert found == {cold.picture(A, None).digest}


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (1, 3000)])
def test_extreme_shapes_are_answered(cold, size):
    request = prompt(stack.image(PIL.Image.new("RGB", size)), max_tokens=1)
    assert cold.generate(request).completion_tokens == 1


def test_an_answer_ends_where_the_context_does(cold, plain, monkeypatch):
    monkeypatch.setattr(cold, "context", plain.prompt_tokens + 2)
    cut = cold.generate(REQUEST)
    assert (cut.token_ids, cut.finish_reason) == (plain.token_ids[:2], "length")


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (prompt("z" * 20_000), "context of 16384"),
        (prompt("z" * 2**23), "32768 tokens or more"),
        (prompt(A, "What is <image>?"), "2 <image> markers for 1 images"),
        (prompt(Image.of(b"not a picture")), "not a readable image"),
        (prompt("Hi", logit_bias={10**6: 1}), "token id 1000000"),
        (prompt("Hi", logit_bias={1: float("nan")}), "not a number"),
        (prompt("Hi \ud83d"), "not a character"),
        (Request(messages=()), "no messages"),
    ],
)
def test_a_bad_request_is_refused(cold, request_, message):
    with pytest.raises(UsageError, match=message):
        cold.generate(request_)
