from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from harness.checks.decoding.penalties import NEUTRAL, GreedyAnswer, Window, threshold
from harness.core.request import Sampling
from harness.engines.registry import start_engine
from harness.stack.sampler import Sampler
from tests.pairs import Altered, bundled, check, driver, planted, scripted, text_only

penalty = partial(check, "penalty", bundled("dense", max_tokens=40))


@pytest.mark.parametrize("starter", [start_engine, text_only])
def test_a_dropped_penalty_is_ignored_and_a_healthy_one_is_not(starter):
    assert penalty(driver(starter=starter)).status == "pass"
    found = penalty(planted("dropped-penalty", starter=starter))
    assert found.status == "fail"
    assert "is ignored" in found.reason
    assert found.evidence.claims[0].kind == "different_text"


def test_a_penalty_weaker_than_asked_fails_with_a_claim_that_a_healthy_engine_meets():
    found = penalty(planted("weak-penalty"))
    assert "more weakly than asked" in found.reason
    [penalised], [claim] = found.evidence.exchanges, found.evidence.claims
    assert claim.value in penalised.text
    with driver() as healthy:
        assert claim.value not in healthy.ask(penalised.request).text


def test_too_weak_is_told_from_ignored_in_three_requests():
    engine = scripted(lambda r: "so on " * 40 if r.sampling.repetition_penalty < 2 else "Done.")
    found = penalty(engine)
    assert found.status == "pass"
    assert "5 changes the answer, and 1.1 is too weak" in found.reason
    assert (len(engine.asked), found.score.loop.copies) == (3, 40)


def test_an_answer_with_nothing_to_penalise_proves_nothing():
    assert penalty(scripted(lambda _: "A short note.")).status == "skip"


@settings(max_examples=60, deadline=None)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(list(NEUTRAL)),
    st.builds(Window, st.sampled_from([0, 2, 5]), st.booleans()),
    st.sampled_from([-6.0, 0.0, 6.0]),
)
def test_the_threshold_is_where_a_real_sampler_first_changes(seed, parameter, window, offset):
    logits = (np.random.default_rng(seed).normal(size=(10, 7)) + offset).astype(np.float32)
    answer = GreedyAnswer([0, 1, 1], logits.argmax(axis=1).tolist(), logits)
    value, step = threshold(answer, parameter, window)
    assume(NEUTRAL[parameter] + 0.01 < value < 1000)

    def changed_steps(strength):
        told = {"penalty_window": window.size, "penalize_prompt": window.prompt_counts}
        sampler = Sampler(Sampling(**told, **{parameter: strength}), answer.prompt)
        histories = (window.history(answer.prompt, answer.ids[:n]) for n in range(len(logits)))
        scores = (
            sampler.penalised(row.copy(), h) for row, h in zip(logits, histories, strict=True)
        )
        return [n for n, row in enumerate(scores) if row.argmax() != answer.ids[n]]

    assert changed_steps(value * 0.999) == []
    assert step in changed_steps(value * 1.001)


@pytest.mark.releases
@pytest.mark.parametrize(("version", "status"), [("0.5.0", "fail"), ("0.6.0", "pass")])
def test_mlx_vlms_server_ignored_the_penalty_for_a_release(version, status):
    found = penalty(driver(f"mlx-vlm-server@{version}"))
    assert (found.status, "is ignored" in found.reason) == (status, status == "fail")


def test_a_wrong_window_is_not_called_weaker():
    class Forgetful(Altered):
        def generate(self, request, probe):
            return super().generate(request.sampled(penalty_window=2), probe)

    found = penalty(driver(starter=partial(Forgetful, alter=lambda answer: answer)))
    assert found.status == "fail"
    assert "is applied, but over a window of about 2 tokens" in found.reason
