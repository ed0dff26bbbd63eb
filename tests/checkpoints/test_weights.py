import json
import shutil
import subprocess
import sys

import huggingface_hub.constants
import pytest

from harness.checkpoints import twins
from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card, card_names, find_card
from harness.core.errors import UnavailableError, UsageError

TWIN = find_card("tiny-idefics3")


def weights_of(card):
    return (checkpoint(card) / "model.safetensors").read_bytes()


def test_a_twin_is_made_of_its_seed_alone(tmp_path, monkeypatch):
    cached = weights_of(TWIN)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    assert weights_of(TWIN) == cached
    assert weights_of(TWIN.replace(seed=1)) != cached


def test_an_edited_recipe_is_built_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    before = checkpoint(TWIN)
    sources = shutil.copytree(twins.__path__[0], tmp_path / "sources")
    with (sources / "parts.py").open("a") as file:
        file.write("WIDTH = 256\n")
    monkeypatch.setattr(twins, "__file__", str(sources / "__init__.py"))
    monkeypatch.setattr(twins, "_source_digest", twins._source_digest.__wrapped__)
    assert checkpoint(TWIN) != before


def test_making_a_twin_needs_neither_torch_nor_transformers(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    script = (
        "import sys; from harness.checkpoints.twins import twin; twin('llava');"
        "assert not {'torch', 'transformers', 'mlx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_longest_edge_goes_into_a_copy():
    original, edited = checkpoint(TWIN), checkpoint(TWIN.replace(longest_edge=1024))
    for folder, edge in ((original, 512), (edited, 1024)):
        settings = json.loads((folder / "preprocessor_config.json").read_text())
        assert settings["size"] == {"longest_edge": edge}
    assert (edited / "model.safetensors").samefile(original / "model.safetensors")


def test_the_longest_edge_reaches_settings_nested_in_the_processors(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    nested = {"image_processor": {"size": {"longest_edge": 2048}}}
    (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    edited = checkpoint(Card(weights=str(tmp_path), longest_edge=640))
    settings = json.loads((edited / "processor_config.json").read_text())
    assert settings["image_processor"]["size"] == {"longest_edge": 640}


@pytest.mark.parametrize(
    ("card", "message"),
    [
        (Card(twin="lava"), "Did you mean llava"),
        (Card(twin="qwen3-vl", longest_edge=512), "longest_edge = 512 does not apply"),
        (Card(name="remote", served="remote"), "has no weights"),
        (Card(weights=twins.__path__[0]), "has no config.json"),
        (Card(weights="no such/folder/here"), "neither a folder nor a hub id"),
    ],
)
def test_a_bad_card_is_refused(card, message):
    with pytest.raises(UsageError, match=message):
        checkpoint(card)


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    """A snapshot's place in an empty cache of the hub, which cannot be reached."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repo = tmp_path / "models--some--model"
    (repo / "refs").mkdir(parents=True)
    (repo / "refs" / "main").write_text("a" * 40)
    return repo / "snapshots" / ("a" * 40)


def test_a_cached_model_needs_no_network(offline_hub):
    shutil.copytree(checkpoint(TWIN), offline_hub)
    assert checkpoint(Card(weights="some/model")).samefile(offline_hub)


def test_a_missing_model_is_unavailable(offline_hub):
    with pytest.raises(UnavailableError, match="Cannot download some/model"):
        checkpoint(Card(weights="some/model"))


def test_half_a_download_is_not_taken_for_a_model(offline_hub):
    shutil.copytree(checkpoint(TWIN), offline_hub)
    (offline_hub / "model.safetensors").rename(offline_hub / "1.safetensors")
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    (offline_hub / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(UnavailableError, match="cut short"):
        checkpoint(Card(weights="some/model"))


@pytest.mark.parametrize("name", card_names())
def test_a_bundled_card_is_valid(name):
    card = find_card(name)
    assert card.description
    assert (
        card.twin in twins.RECIPES | twins.FOREIGN_RECIPES
        if name.startswith("tiny-")
        else card.weights
    )


def test_a_cache_named_by_a_relative_path_gives_paths_that_work_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_CACHE", "cache")
    assert checkpoint(TWIN).is_relative_to(tmp_path.resolve() / "cache")
