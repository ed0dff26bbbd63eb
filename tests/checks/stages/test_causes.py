import pytest

from harness.checks import find_scenarios
from harness.checks.scenario import Subject, make_check
from tests.pairs import bundled, check, driver, planted

PAGE = bundled("one-tile", max_tokens=8)


def against(reference, engine, model="tiny-idefics3"):
    with driver(reference, model, role="reference") as judge:
        return check("crosscheck", PAGE, engine, judge)


@pytest.mark.parametrize(
    ("fault", "module", "file"),
    [
        ("wrong-norm-epsilon", "layers.0.input_layernorm", "mlx_lm/models/llama.py:"),
        ("decode-off-by-one", "layers.0", "harness/stack/rotary.py:"),
    ],
)
def test_the_first_module_that_differs_from_transformers_is_named(fault, module, file):
    found = against("transformers", planted(fault))
    assert module in found.reason.partition("the first module to differ is")[2]
    source = found.evidence.facts[f"source of the {found.evidence.stage}"]
    assert source.startswith(file)


def test_deepstack_features_are_replaced_too_so_a_wrong_tower_is_the_only_cause():
    found = against(
        "transformers", planted("wrong-normalise", model="tiny-qwen3-vl"), "tiny-qwen3-vl"
    )
    assert "confirmed" in found.reason
    found = against("mlx", planted("skipped-vision-layer", model="tiny-qwen3-vl"), "tiny-qwen3-vl")
    assert (found.evidence.stage, "confirmed" in found.reason) == ("vision features", True)


def test_a_fault_in_the_prompt_does_not_hide_one_in_the_text_model():
    # The reference's own fault stands for a second difference, at a later stage.
    with driver("planted", role="reference", fault="wrong-norm-epsilon") as judge:
        found = check("crosscheck", PAGE, planted("stray-space"), judge)
    assert found.evidence.stage == "prompt"
    assert "the first logits stage differs by itself" in found.reason


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("wrong-normalise", {"two-images", "several-turns", "later-image", "long-prompt"}),
        (
            "wrong-norm-epsilon",
            {"two-images", "several-turns", "later-image", "long-prompt", "text-only"},
        ),
    ],
)
def test_each_shape_of_request_fails_only_for_a_fault_that_it_meets(fault, failing):
    [scenario] = find_scenarios(["crosscheck"])
    with planted(fault) as engine, driver(role="reference") as judge:
        subject = Subject(engine, judge)
        made = [make_check(subject, "crosscheck", one) for one in scenario.plan(subject)]
    assert {one.id.partition("/")[2] for one in made if one.status != "pass"} == failing
