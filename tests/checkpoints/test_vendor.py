"""A model that only its checkpoint's own Python defines: its twin, and that code as a reference."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from harness.cases.codes import draw_code
from harness.checkpoints.twins.vocabulary import WORDS
from harness.checkpoints.weights import checkpoint
from harness.core import download
from harness.core.cards import Card
from harness.core.engine import Setup, StartError
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import prompt
from harness.core.settings import Matrix, Settings
from harness.core.vendor import vendor_release
from harness.engines import process
from harness.engines.driver import Driver
from harness.jobs.run.plan import targets

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }} {% for part in turn.content %}"
    "{{ '<img>' if part.type == 'image' else part.text }} {% endfor %}{% endfor %}assistant"
)


@pytest.fixture
def mark(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("ACME_MARK", str(tmp_path / "mark"))
    monkeypatch.setattr(process, "_launchers", {})  # those that run already lack the variables
    return tmp_path / "mark"


def published(parent, release):
    """All but the weights, at the size of a real model."""
    folder = shutil.copytree(Path(__file__).with_name("acme-1.5"), parent / "acme-1.5")
    special = ["<unk>", "</s>", "<img>"]
    words = dict.fromkeys([*special, *WORDS.split(), *(f"rare{n}" for n in range(400))])
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    ends = {"eos_token_id": 1, "pad_token_id": 0}
    sizes = {"hidden_size": 4096, "intermediate_size": 11008, "vocab_size": len(words)}
    counts = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
    files = {
        "config": {
            "model_type": "acme",
            "transformers_version": release,
            "auto_map": {
                "AutoConfig": "configuration_acme.AcmeConfig",
                "AutoModelForCausalLM": "modeling_acme.AcmeModel",
            },
            "llm_config": sizes | counts | ends,
            "media_placeholder_token_id": 2,
            "tie_word_embeddings": False,
        },
        "generation_config": ends,
        "preprocessor_config": {
            "auto_map": {
                "AutoImageProcessor": "processing_acme.AcmeImageProcessor",
                "AutoProcessor": "processing_acme.AcmeProcessor",
            }
        },
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "</s>",
            "chat_template": TEMPLATE,
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    "release", [version("transformers"), pytest.param("4.44.2", marks=pytest.mark.releases)]
)
def test_trusted_code_makes_a_twin_and_is_the_reference(tmp_path, mark, release):
    twin = checkpoint(Card(twin=f"twin:{published(tmp_path, release)}", trust_remote_code=True))
    assert json.loads((twin / "twin.json").read_text())["transformers"] == release
    assert json.loads((twin / "config.json").read_text())["llm_config"]["num_hidden_layers"] == 4

    weights = shutil.copytree(twin, tmp_path / "acme-1.5-small")
    card = Card(name="acme", weights=str(weights), trust_remote_code=True)
    asked = prompt(draw_code("A"), "the red door", max_tokens=6)
    shown = ("image_tokens", "features", "logits")
    with Driver(Setup(engine="transformers", card=card, role="reference")) as driver:
        assert driver.info.versions["transformers"] == release
        own = driver.ask(asked, probe=Probe(observe=shown)).answer
        assert (len(own.token_ids), own.trace.image_tokens, len(own.trace.features)) == (6, 16, 16)
        assert driver.ask(asked.with_images([draw_code("B")])).text != own.text
        assert driver.ask(asked.replace(stream=True)).text == own.text
        for one_pass in (False, True):
            forced = Probe(observe=shown, force=own.token_ids, one_pass=one_pass)
            logits = driver.ask(asked, probe=forced).answer.trace.logits
            np.testing.assert_allclose(logits, own.trace.logits, atol=1e-3)

    mark.unlink()
    untrusted = Setup(engine="transformers", card=card.replace(trust_remote_code=False))
    with Driver(untrusted) as driver, pytest.raises(StartError, match="trust_remote_code"):
        driver.ask(asked)
    assert not mark.exists()


def test_untrusted_code_makes_no_twin(tmp_path, mark):
    with pytest.raises(UsageError, match="trust_remote_code = true"):
        checkpoint(Card(twin=f"twin:{published(tmp_path, '4.44.2')}"))
    assert not mark.exists()


@pytest.mark.parametrize(("trust", "reference"), [("true", "transformers"), ("false", "mlx")])
def test_trusted_code_is_the_default_reference_even_of_a_known_type(tmp_path, trust, reference):
    config = published(tmp_path, "4.44.2") / "config.json"
    config.write_text(config.read_text().replace('"acme"', '"llava"'))
    (tmp_path / "card.toml").write_text(f'weights = "acme-1.5"\ntrust_remote_code = {trust}')
    [target] = targets(Matrix(engines=["mlx-vlm"], models=["card.toml"]), tmp_path, Settings())
    assert target.reference.engine == reference


@pytest.mark.parametrize(
    ("config", "release"),
    [
        ({"transformers_version": "4.40.0.dev0"}, "4.40.0"),
        ({"transformers_version": None, "llm": {"transformers_version": "4.37.2"}}, "4.37.2"),
        ({"transformers_version": "--index-url"}, None),
    ],
)
def test_the_release_that_a_config_names(config, release):
    assert vendor_release(config) == release


def test_code_is_fetched_once_it_is_trusted(tmp_path, monkeypatch):
    folder, online = published(tmp_path, "4.44.2"), []

    def snapshot(repo, *, local_files_only, allow_patterns, **_):
        online.extend([] if local_files_only else allow_patterns)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    download.download_settings("acme/acme", code=True)
    (folder / "modeling_acme.py").unlink()
    download.download_settings("acme/acme")
    assert not online
    download.download_settings("acme/acme", code=True)
    assert "*.py" in online
