import numpy as np
import pytest

from harness.engines.driver import Driver
from harness.engines.registry import find_setup


@pytest.fixture(scope="session")
def driver_of():
    def make(engine, model, role="subject", **options):
        return Driver(find_setup(engine, model, options=options).replace(role=role))

    return make


@pytest.fixture(scope="session")
def mean_kl():
    def between(reference, other):
        logits = [np.asarray(g.trace.logits, np.float64) for g in (reference, other)]
        p, q = (x - np.logaddexp.reduce(x, axis=-1, keepdims=True) for x in logits)
        return float((np.exp(p) * (p - q)).sum(axis=-1).mean())

    return between
