import ctypes
import os
import subprocess
import sys

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest

from harness.core.request import prompt
from harness.stack import blas
from harness.stack.narrow import keep_narrow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="macOS has Accelerate")
ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("a_form", [PLAIN, TRANSPOSED])
@pytest.mark.parametrize("b_form", [PLAIN, TRANSPOSED])
def test_the_forwarder_multiplies(rows, a_form, b_form):
    a, b, c = np.random.default_rng(0).normal(size=(3, 8, 8)).astype(np.float32)
    left, right = (a if a_form == PLAIN else a.T), (b if b_form == PLAIN else b.T)
    expected = 2 * left[:rows, :5] @ right[:5, :4] + 3 * c[:rows, :4]
    ctypes.CDLL(blas.library()).cblas_sgemm(
        *(ROW_MAJOR, a_form, b_form, rows, 4, 5, ctypes.c_float(2)),
        *(a.ctypes, 8, b.ctypes, 8, ctypes.c_float(3), c.ctypes, 8),
    )
    np.testing.assert_allclose(c[:rows, :4], expected, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("is_exact", [True, False])
def test_weights_are_read_as_bfloat16_only_where_that_loses_nothing(rows, is_exact):
    layer, x = nn.Linear(512, 300, bias=False), mx.random.normal((rows, 512))
    if is_exact:
        layer.weight = layer.weight.astype(mx.bfloat16).astype(mx.float32)
    assert keep_narrow(layer, layer) == is_exact
    for _ in range(2):
        expected = np.array(x, np.float64) @ np.array(layer.weight, np.float64).T
        np.testing.assert_allclose(layer(x), expected, atol=1e-5)
        layer.weight[0] = 2**-5  # a changed weight must not be served from the copy


_SHARED = """
import harness.stack, mlx.core as mx, numpy as np
for m, n, k in [(1, 3001, 257), (2, 515, 1024), (130, 333, 64), (700, 5, 300)] * 20:
    a, b = np.random.rand(m, k), np.random.rand(k, n)
    for right in (mx.array(b), mx.contiguous(mx.array(b.T)).T):
        np.testing.assert_allclose(mx.array(a) @ right, a @ b, rtol=1e-5)
"""


def test_threads_share_products_of_any_shape():
    threads = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.call([sys.executable, "-c", _SHARED], env=os.environ | threads) == 0


def test_mlx_binds_the_forwarder():
    script = "import harness.stack.kernels"
    environment = {**os.environ, "LD_DEBUG": "bindings"}
    log = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True
    ).stderr
    [line] = [line for line in log.splitlines() if b"libmlx" in line and b"`cblas_sgemm'" in line]
    assert bytes(blas.library()) in line


def test_with_no_compiler_it_answers_and_says_why_it_is_slow(cold, twin_folder, tmp_path):
    script = (
        "import sys, ctypes.util; ctypes.util.find_library = lambda name: None;"
        "from harness import stack; assert stack.blas.library() is None;"
        "print(stack.load(sys.argv[1]).generate(stack.prompt('Hi', max_tokens=3)).token_ids)"
    )
    environment = {"PATH": str(tmp_path), "HARNESS_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", script, twin_folder]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str(cold.generate(prompt("Hi", max_tokens=3)).token_ids)
    assert "slower: there is no C compiler" in done.stderr
