import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.request import Sampling
from harness.stack.sampler import Sampler

LOGITS = st.lists(st.floats(-30, 30, width=32), min_size=8, max_size=8).map(np.float32)
TOKENS = st.lists(st.integers(0, 7), max_size=12)
quick = settings(max_examples=60, deadline=None)


def sampler(prompt=(), **values):
    return Sampler(Sampling(**values), prompt)


def test_penalties_by_hand():
    penalties = sampler(repetition_penalty=2, frequency_penalty=0.5, presence_penalty=0.25)
    scores = penalties.penalised(np.array([4.0, -1.0, 3.0]), [0, 0, 1])
    assert scores.tolist() == [4 / 2 - 1 - 0.25, -1 * 2 - 0.5 - 0.25, 3]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, [3, 4]),
        ({"penalize_prompt": True}, [1, 2, 3, 4]),
        ({"penalize_prompt": True, "penalty_window": 3}, [2, 3, 4]),
        ({"penalty_window": 1}, [4]),
    ],
)
def test_history(values, expected):
    assert sampler((1, 2), **values).history([3, 4]) == expected


def test_the_window_is_64_unless_zero_asks_for_everything():
    tokens = list(range(100))
    assert sampler().history(tokens) == tokens[-64:]
    assert sampler(penalty_window=0).history(tokens) == tokens


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 99}, [1, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),  # the mass is that of what top-k left
        ({"min_p": 0.6}, [0, 4, 0, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
    ],
)
def test_filters_by_hand(values, weights):
    found = sampler(**{"temperature": 1, **values}).probabilities(np.log([1, 4, 2, 3]))
    assert found == pytest.approx(np.divide(weights, sum(weights)))


def test_draws_follow_the_probabilities():
    draw = sampler(temperature=1)
    ones = sum(draw(np.log(np.float32([0.2, 0.8])), []) for _ in range(1000))
    assert 750 < ones < 850  # four standard deviations


@quick
@given(LOGITS, TOKENS, st.sampled_from([{"top_k": 1}, {"top_p": 1e-9}]), st.integers(0, 99))
def test_the_tightest_filter_is_greedy(logits, history, tight, seed):
    assert sampler(temperature=2, seed=seed, **tight)(logits, history) == logits.argmax()


@quick
@given(LOGITS, TOKENS, st.floats(1, 10), st.floats(0, 5), st.floats(0, 5))
def test_penalties_lower_only_what_was_seen(logits, history, repetition, frequency, presence):
    penalties = sampler(
        repetition_penalty=repetition, frequency_penalty=frequency, presence_penalty=presence
    )
    change = penalties.penalised(penalties.biased(logits), history) - logits
    assert (change <= 0).all()
    assert set(np.flatnonzero(change)) <= set(history)


@quick
@given(
    LOGITS,
    TOKENS,
    st.builds(
        Sampling,
        temperature=st.floats(0, 1e308),
        top_k=st.integers(0, 10),
        top_p=st.floats(1e-300, 1),
        min_p=st.floats(0, 1),
        repetition_penalty=st.floats(1e-308, 1e308),
        frequency_penalty=st.floats(-1e308, 1e308),
        logit_bias=st.dictionaries(st.integers(0, 7), st.floats(-1e308, 1e308), max_size=2),
        seed=st.integers(0, 2**63 - 1),
    ),
)
def test_any_valid_setting_gives_the_same_token_twice(logits, history, sampling):
    before = logits.copy()
    token = Sampler(sampling, ())(logits, history)
    assert token in range(8)
    assert Sampler(sampling, ())(logits, history) == token
    assert (logits == before).all()
