import numpy as np
import pytest

from harness.stack import kernels
from harness.stack.kernels import mx, nn
from harness.stack.text import TextModel


def normal(*shape, seed=0):
    return mx.random.normal(shape, key=mx.random.key(seed))


@pytest.mark.parametrize("mask", [None, "causal"])
@pytest.mark.parametrize(("length", "seen"), [(300, 300), (1000, 1200)])
def test_attention_equals_mlx(mask, length, seen):
    queries = normal(1, 4, length, 8) * 3
    keys, values = normal(1, 2, seen, 8, seed=1), normal(1, 2, seen, 8, seed=2)
    expected = mx.fast.scaled_dot_product_attention(queries, keys, values, scale=0.4, mask=mask)
    found = kernels.attention(queries, keys, values, 0.4, mask)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("size", [10, 40_000])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("silu", nn.silu), ("quick_gelu", nn.gelu_fast_approx), ("gelu_new", nn.gelu_approx)],
)
def test_activations_equal_mlx(cold, name, expected, size):
    x = mx.stack([normal(size) * 3, normal(size) * 100]).T
    np.testing.assert_allclose(kernels.ACTIVATIONS[name](x), expected(x), rtol=1e-5, atol=2e-6)


def test_a_sliding_window_hides_older_tokens():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    model = TextModel({"model_type": "mistral", "sliding_window": 3, **sizes, **heads})

    def last(ids):
        return np.array(model(model.embed(ids)[None], np.arange(4)[None], model.new_cache())[0, -1])

    assert np.allclose(last([1, 2, 3, 4]), last([7, 2, 3, 4]))
    assert not np.allclose(last([1, 2, 3, 4]), last([1, 7, 3, 4]))
