"""One wrong line in a copy of mlx-vlm is named by its module and its file."""

import json
import re
import shutil
from importlib.metadata import distributions

import pytest

from harness import load_run
from harness.engines.environments.environments import environment
from harness.engines.mlx_vlm.spec import PACKAGE
from harness.engines.registry import find_setup

pytestmark = pytest.mark.releases

# Each fault is a file, what changes on its first matching line, and the module to be named.
WEAK_MLP = (r"self\.(mlp|feed_forward)\(", r"0.5 * \g<0>", r"vision.*(blocks|layers)\.0 ")
WRONG_SCALE = (r"scale=self\.scale", "scale=2 * self.scale", r"layers\.0\.self_attn ")
KEYS_MOVED = (r"rope\(keys, offset=", r"\g<0>3 + ", r"layers\.0\.self_attn")
ROWS_REVERSED = (r"= rotary_pos_emb_full\[pos_ids", r"\g<0>[::-1]", r"vision_tower ")
FAULTS = {
    ("qwen2_5_vl", "tower"): ("qwen2_5_vl/vision.py", *WEAK_MLP),
    ("qwen2_5_vl", "projector"): (
        *("qwen2_5_vl/vision.py", r"self\.ln_q\(x\)", r"2 * \g<0>", r"merger "),
    ),
    ("qwen2_5_vl", "positions"): ("qwen2_5_vl/vision.py", *ROWS_REVERSED),
    ("qwen2_5_vl", "attention"): ("qwen2_5_vl/language.py", *WRONG_SCALE),
    ("qwen3_vl", "tower"): ("qwen3_vl/vision.py", *WEAK_MLP),
    ("qwen3_vl", "projector"): (
        *("qwen3_vl/vision.py", r"self\.act_fn\(self\.linear_fc1", "(self.linear_fc1", "merger"),
    ),
    ("qwen3_vl", "positions"): (
        *("qwen3_vl/vision.py", r" \+ pos_embeds\[3\]", "", "vision_tower "),
    ),
    ("qwen3_vl", "attention"): ("qwen3_vl/language.py", *WRONG_SCALE),
    ("gemma3", "tower"): ("gemma3/vision.py", *WEAK_MLP),
    ("gemma3", "projector"): (
        *("gemma3/gemma3.py", r"\(0, 3, 1, 2\)", "(0, 3, 2, 1)", "multi_modal_projector "),
    ),
    ("gemma3", "positions"): ("gemma3/language.py", *KEYS_MOVED),
    ("gemma3", "attention"): ("gemma3/language.py", *WRONG_SCALE),
    ("idefics3", "tower"): ("idefics3/vision.py", *WEAK_MLP),
    ("idefics3", "projector"): (
        *("idefics3/idefics3.py", r"x\.transpose\(0, 2, 1, 3\)", "x", "connector "),
    ),
    ("idefics3", "positions"): (
        *("idefics3/vision.py", r"embedding\(position_ids", r"\g<0> // 2", "embeddings"),
    ),
    ("idefics3", "attention"): ("idefics3/language.py", *WRONG_SCALE),
    ("mistral3", "tower"): ("pixtral/vision.py", *WEAK_MLP),
    ("mistral3", "projector"): (
        *("mistral3/mistral3.py", r"self\.gelu\(x\)", "x", "multi_modal_projector "),
    ),
    ("mistral3", "positions"): ("pixtral/language.py", *KEYS_MOVED),
    ("mistral3", "attention"): ("pixtral/language.py", *WRONG_SCALE),
}
# The reference has nothing like the wrong value, so the function that uses it is named first.
NAMED_SECOND = {("qwen2_5_vl", "positions"), ("gemma3", "attention")}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    python = environment(PACKAGE, find_setup("mlx-vlm@0.8.6", "tiny-llava")).python
    [packages] = python.parents[1].glob("lib/*/site-packages")
    [release] = distributions(name="mlx-vlm", path=[str(packages)])
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(packages / "mlx_vlm", root / "mlx_vlm")
    needs = json.dumps([one for one in release.requires if "extra ==" not in one])
    (root / "pyproject.toml").write_text(f"[project]\ndependencies = {needs}\n")
    return root


@pytest.mark.parametrize(("model_type", "part"), FAULTS)
def test_a_wrong_line_is_named(model_type, part, checkout, command):
    file, pattern, wrong, module = FAULTS[model_type, part]
    path = checkout / "mlx_vlm/models" / file
    sound = path.read_text()
    assert re.search(pattern, sound)
    path.write_text(re.sub(pattern, wrong, sound, count=1))
    try:
        words = ("--engine", f"mlx-vlm@{checkout}", "--model", f"twin:{model_type}")
        command("run", *words, "--against=transformers", "--check=crosscheck/long-prompt")
    finally:
        path.write_text(sound)
    [check] = load_run("reports/run/run.json").checks
    named = re.findall(r"(?:module to differ is|its input from) (.*?) at (\S+):\d", check.reason)
    first, *others = named
    culprit = others[0] if (model_type, part) in NAMED_SECOND else first
    assert re.search(module, culprit[0]), check.reason
    assert culprit[1] == f"mlx_vlm/models/{file}", check.reason
    assert "vision features in" not in check.reason.partition("confirmed")[0], check.reason
