"""Ways in which published checkpoints differ from the twins, and settings that are refused."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import stack
from harness.cases.codes import draw_code
from harness.checkpoints.twins import twin
from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import Request, assistant, prompt, user
from harness.engines.registry import start_engine
from tests.stack.families.reference import EVERYTHING, Reference
from tests.stack.families.twins import REQUESTS, loaded

ASK = REQUESTS["two shapes"].sampled(max_tokens=4)
PROMPT = Probe(observe=("prompt",))


@pytest.fixture
def copy(tmp_path):
    return lambda recipe, layout="transformers": shutil.copytree(
        twin(recipe, layout=layout), tmp_path / recipe
    )


def edit(file, section=None, **changes):
    settings = json.loads(file.read_text())
    (settings[section] if section else settings).update(changes)
    file.write_text(json.dumps(settings))


def assert_equals_transformers(folder):
    actual = stack.load(folder, dtype="float32").generate(ASK, EVERYTHING).trace
    np.testing.assert_allclose(actual.logits, Reference(folder).answer(ASK).logits, atol=1e-4)
    return actual


@pytest.mark.parametrize("recipe", ["llava-mistral", "llava-phi3"])
def test_a_sliding_window(copy, recipe):
    folder = copy(recipe)
    edit(folder / "config.json", "text_config", sliding_window=20)
    unlimited = loaded(recipe).generate(ASK, EVERYTHING).trace
    assert abs(assert_equals_transformers(folder).logits[0] - unlimited.logits[0]).max() > 0.1


def test_llava_that_pads_instead_of_cropping(copy):
    folder = copy("llava")
    edit(
        folder / "preprocessor_config.json", image_processor_type="LlavaImageProcessor", do_pad=True
    )
    cropped = loaded("llava").generate(ASK, EVERYTHING).trace
    assert not np.array_equal(assert_equals_transformers(folder).pixels, cropped.pixels)


def test_llava_with_only_its_text_models_template_and_no_processor_settings(copy):
    folder = copy("llava-phi3")
    (folder / "chat_template.jinja").unlink()
    (folder / "processor_config.json").unlink()
    template = "{% for m in messages %}{{ '<|user|>\n' + m['content'] + '<|end|>' }}{% endfor %}"
    edit(folder / "tokenizer_config.json", chat_template=template)
    request = prompt(draw_code("A"), "What?", max_tokens=8)
    ours = stack.load(folder, dtype="float32").generate(request, PROMPT)
    assert ours.trace.prompt == "<|user|>\n<image>\nWhat?<|end|>"
    engine = start_engine(Setup(engine="transformers", card=Card(weights=str(folder))))
    try:
        assert engine.generate(request, Probe()).token_ids == ours.token_ids
    finally:
        engine.close()


def test_deepseeks_own_files_have_no_template(copy):
    folder = copy("deepseek-vl", "original")
    (folder / "chat_template.jinja").unlink()
    edit(folder / "tokenizer_config.json", chat_template=None)
    turns = (user(draw_code("A"), "What? "), assistant("A card."), user("Sure?"))
    text = stack.load(folder).generate(Request(messages=turns).sampled(max_tokens=1), PROMPT)
    assert text.trace.prompt.endswith(
        "natural language.\n\nUser: <image_placeholder>What?\n\n"
        "Assistant: A card.<|end_of_sentence|>User: Sure?\n\nAssistant:"
    )


def test_glm_ocr_carries_a_draft_layer(copy):
    file = copy("glm-ocr") / "model.safetensors"
    draft = {"model.language_model.layers.3.eh_proj.weight": np.zeros((2, 2), np.float32)}
    save_file(load_file(file) | draft, file)
    answer = stack.load(file.parent, dtype="float32").generate(ASK)
    assert answer.text == loaded("glm-ocr").generate(ASK).text


@pytest.mark.parametrize(
    ("recipe", "section", "setting", "value"),
    [
        ("llava", None, "vision_feature_layer", [-1, -2]),
        ("llava", None, "vision_feature_select_strategy", "cls"),
        ("llava", "vision_config", "model_type", "pixtral"),
        ("llava", "text_config", "model_type", "gemma"),
        ("llava-next", None, "use_image_newline_parameter", False),
        ("llava-next", None, "vision_feature_select_strategy", "full"),
        ("qwen3-vl", "text_config", "attention_bias", True),
        ("glm-ocr", "vision_config", "in_channels", 1),
        ("deepseek-vl-hybrid", "high_res_vision_config", "use_rel_pos", False),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(
    copy, recipe, section, setting, value
):
    folder = copy(recipe)
    edit(folder / "config.json", section, **{setting: value})
    with pytest.raises(UsageError, match=f"does not implement {setting} = "):
        stack.load(folder)


@pytest.mark.parametrize("recipe", ["llava", "qwen3-vl", "glm-ocr"])
def test_a_thread_of_an_image_is_refused(recipe):
    with pytest.raises(UsageError, match="too narrow"):
        loaded(recipe).generate(prompt(draw_code("A", (3000, 1)), "What?"))


@pytest.mark.parametrize("recipe", ["llava-next", "qwen3-vl", "glm-ocr", "deepseek-vl-hybrid"])
def test_half_precision_stays_near_float32(recipe):
    half = stack.load(twin(recipe), dtype="float16").generate(ASK.sampled(max_tokens=1), EVERYTHING)
    full = loaded(recipe).generate(ASK, EVERYTHING)
    assert 1e-4 < abs(half.trace.logits[0] - full.trace.logits[0]).max() < 0.5
