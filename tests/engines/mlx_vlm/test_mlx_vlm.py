from typing import get_args

import numpy as np
import pytest

from harness.cases.codes import draw_code
from harness.core.errors import UsageError
from harness.core.generation import Observable, Probe, Trace
from harness.core.request import Image, Request, assistant, prompt, user
from harness.engines.mlx_vlm.spec import prepare
from harness.engines.registry import find_setup

EVERYTHING = get_args(Observable)
A, B = (prompt(draw_code(label), "What is this?", max_tokens=12) for label in "AB")
# float32 engines differ by about 1e-11 on a twin.
AGREES = 1e-7


def test_a_bad_option_is_named_before_anything_is_installed(driver_of):
    with pytest.raises(UsageError, match="Did you mean vision_cache"):
        driver_of("mlx-vlm", "tiny-llava", vison_cache=False).ask(A)


@pytest.mark.releases
@pytest.mark.parametrize(
    ("version", "model"), [("0.3.2", "tiny-llava"), ("0.8.6", "tiny-idefics3")]
)
def test_old_and_new_releases_are_observed_forced_and_injected(driver_of, mean_kl, version, model):
    with driver_of("mlx", model) as driver:
        ours = driver.ask(A, probe=Probe(observe=EVERYTHING)).answer

    with driver_of(f"mlx-vlm@{version}", model) as driver:

        def forced(request, **inject):
            probe = Probe(observe=EVERYTHING, force=ours.token_ids, inject=Trace(**inject))
            return driver.ask(request, probe=probe).answer

        theirs = forced(A)
        assert (theirs.text, theirs.trace.prompt) == (ours.text, ours.trace.prompt)
        assert theirs.trace.prompt_ids == ours.trace.prompt_ids
        np.testing.assert_allclose(theirs.trace.features, ours.trace.features, atol=1e-3)
        assert mean_kl(ours, theirs) < AGREES < mean_kl(ours, forced(B))
        assert mean_kl(ours, forced(B, pixels=ours.trace.pixels)) < AGREES
        assert mean_kl(ours, forced(B, features=ours.trace.features)) < AGREES
        assert "".join(driver.ask(A.replace(stream=True)).answer.chunks) == ours.text
        assert driver.ask(A.sampled(stop=("x",))).failure.kind == "unsupported"
        assert driver.ask(prompt(Image.of(b"not an image"), "?")).failure.kind == "refused"
        assert driver.info.versions["mlx-vlm"] == version


@pytest.mark.releases
@pytest.mark.parametrize("options", [{}, {"prefix_cache": True}, {"caches": False}])
def test_its_prompt_caches_are_on_unless_turned_off(driver_of, options):
    turn = user("Say what all the words on the page are, and then stop. " * 3)
    with driver_of("mlx-vlm@0.8.6", "tiny-idefics3", **options) as driver:
        first = driver.ask(Request(messages=(turn,), sampling=A.sampling)).answer
        more = Request(messages=(turn, assistant(first.text), user("Go on.")), sampling=A.sampling)
        assert bool(driver.ask(more).answer.cached_tokens) == options.get("caches", True)


@pytest.mark.releases
def test_the_call_before_the_crash_names_the_weight_that_it_changed(driver_of):
    with driver_of("mlx-vlm@0.4.0", "tiny-llava-next") as driver:
        first = driver.ask(A, probe=Probe(watch_state=True)).answer
        assert first.state_changes == ("image_newline: shape (128,) became (5, 16, 128)",)
        assert driver.ask(A).failure.kind == "crashed"


@pytest.mark.releases
def test_torch_is_added_only_where_a_release_needs_it_for_the_model():
    needing, _ = prepare(find_setup("mlx-vlm@0.5.0", "tiny-idefics3"))
    content, _ = prepare(
        find_setup("mlx-vlm@0.8.6", "tiny-idefics3", options={"as_installed": True})
    )
    assert "torchvision" in needing.versions
    assert "torch" not in content.versions
    assert "LD_PRELOAD" not in content.env
