"""The reference takes sides, on our own stack and on a real engine."""

import shutil
from pathlib import Path

import pytest

import harness
from benchmarks.engine_source import repository
from tests.jobs.pull_request.conftest import Repository

ROOT = Path(harness.__file__).parents[1]
VISION, SCALE = "harness/stack/vision.py", "queries.shape[-1] ** -0.5"
ONE_IMAGE = ("--model", "tiny-idefics3", "--check", "outputs/one-image")


@pytest.fixture
def own(tmp_path):
    for folder in ("harness", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    return Repository(tmp_path)


def test_further_from_the_reference_is_a_regression_and_closer_is_fixed(own):
    line = own.edit(VISION, SCALE, "0.5")
    [check] = own.gate(*ONE_IMAGE, status=1).checks
    assert (check.code, check.evidence.stage) == ("regression", "vision features")
    assert "the first module to differ is vision.encoder.layers.0.self_attn" in check.reason
    assert check.lines == {VISION: (line,)}
    own.harness("replay", "reports/run", "--engine", "mlx@.", "--out", "reports/again", status=1)

    own.commit()
    own.edit(VISION, "values, 0.5,", f"values, {SCALE},")
    [change] = own.gate(*ONE_IMAGE).verdict.changes
    assert (change.kind, change.blocks) == ("fixed", False)
    assert "closer to transformers" in change.reason


def test_other_rounding_passes_and_a_small_error_in_the_logits_does_not(own):
    block = "x + self.mlp(self.layer_norm2(x))"
    own.edit(VISION, block, f"{block} / 3 * 3")
    own.gate(*ONE_IMAGE)
    own.edit("harness/stack/text.py", ".astype(mx.float32)", ".astype(mx.float32) * 1.001")
    [check] = own.gate(*ONE_IMAGE, status=1).checks
    assert check.code == "regression"
    assert "the first logits changed, and the result is further from transformers" in check.reason


@pytest.mark.releases
def test_undoing_a_real_fix_of_mlx_vlm_is_red_and_making_it_hides_no_other_fault(tmp_path):
    checkout = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    file = "mlx_vlm/models/lfm2_vl/lfm2_vl.py"
    guard = "if self.projector_use_layernorm:\n            self.layer_norm"
    checkout.edit(file, guard, "if True:\n            self.layer_norm")
    words = ("--model", "twin:lfm2_vl+unnormed", "--scenario", "load")
    checkout.gate(*words, status=1)
    assert "Missing 2 parameters" in checkout.output
    checkout.commit()
    checkout.git("checkout", "HEAD~", "--", file)
    # It loads now, but gives an image other tokens than transformers does.
    [check] = checkout.gate(*words, "--check", "load/answers", status=3).checks
    assert (check.code, check.evidence.stage) == ("no-base", "image tokens")


@pytest.mark.releases
def test_a_fault_behind_other_image_tokens_is_located(tmp_path):
    checkout = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    checkout.edit(file := "mlx_vlm/models/llava_next/language.py", "h + r", "h + r * 0.5")
    words = ("--model", "tiny-llava-next", "--against", "transformers")
    checkout.harness("run", "--engine", "mlx-vlm@.", *words, "--check", "crosscheck/wide", status=1)
    assert "at the image tokens stage" in checkout.output
    assert f"(TransformerBlock.__call__) at {file}" in checkout.output
