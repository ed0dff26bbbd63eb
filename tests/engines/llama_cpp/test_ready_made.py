"""A card's ready-made GGUF files, from a stand-in for the hub."""

import huggingface_hub
import pytest

from harness.core.cards import Card, GgufSource, find_card
from harness.core.errors import UsageError
from harness.engines.llama_cpp.files import gguf_files

PARTS = [f"big/model-0000{part}-of-00003.gguf" for part in (1, 2, 3)]
HASH = "a" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """What was downloaded. The hub's cache starts with each file of the main branch but one."""
    fetched = []

    def stored(name, revision):
        path = tmp_path / (revision or "main") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"GGUF")
        return str(path)

    def held(_, name, revision=None):
        return None if revision or name == PARTS[2] else stored(name, revision)

    def download(_, name, revision=None):
        fetched.append(name)
        return stored(name, revision)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", held)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return fetched


def card(model="model.gguf", gguf=None, **fields):
    files = GgufSource(repo="some/gguf", model=model, mmproj="mmproj.gguf", **(gguf or {}))
    return Card(gguf=files, **fields)


@pytest.mark.parametrize(
    ("fields", "revision"),
    [
        ({}, "main"),
        ({"revision": HASH}, HASH),
        ({"revision": "v1", "weights": "some/weights"}, "v1"),
        ({"revision": HASH, "weights": "some/gguf"}, HASH),
        ({"revision": HASH, "weights": "some/weights"}, "main"),
        ({"revision": HASH, "weights": "some/weights", "gguf": {"revision": "v2"}}, "v2"),
    ],
)
def test_the_revision_applies_to_both_files(hub, fields, revision):
    assert {path.parent.name for path in gguf_files(card(**fields))} == {revision}
    assert bool(hub) == (revision != "main")


@pytest.mark.parametrize("named", PARTS[:2])
def test_a_split_file_is_fetched_whole_and_opened_at_its_first_part(hub, tmp_path, named):
    assert gguf_files(card(named)).gguf == tmp_path / "main" / PARTS[0]
    assert hub == PARTS


def test_linked_parts_stay_side_by_side_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "big").mkdir()
    (blob := tmp_path / "blob").write_bytes(b"GGUF")
    for part in PARTS:
        (tmp_path / part).symlink_to(blob)
    found = find_card(str(tmp_path / PARTS[0]), mmproj=blob)
    assert gguf_files(found).gguf == tmp_path / PARTS[0]
    (tmp_path / PARTS[2]).unlink()
    with pytest.raises(UsageError, match=f"Cannot read .*{PARTS[2]}"):
        gguf_files(found)
