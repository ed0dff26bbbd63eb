import json
import shutil

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader
from safetensors.numpy import load_file, save_file

from harness.checkpoints.float32 import as_float32
from harness.checkpoints.gguf_vision import LONGEST_EDGE
from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card, GgufSource, find_card
from harness.core.errors import UnavailableError, UsageError
from harness.engines.llama_cpp.files import gguf_files

TWIN = find_card("tiny-idefics3")


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(checkpoint(TWIN), tmp_path / "model")


def edge_of(mmproj):
    return GGUFReader(mmproj).get_field(LONGEST_EDGE).contents()


def ready_made(model, mmproj, **settings):
    return Card(name="mine", gguf=GgufSource(model=str(model), mmproj=str(mmproj)), **settings)


def test_longest_edges_share_a_text_model():
    (model, small), (same, large) = (gguf_files(TWIN.replace(longest_edge=n)) for n in (512, 1024))
    assert model == same
    assert (edge_of(small), edge_of(large)) == (512, 1024)


@pytest.mark.parametrize(("precision", "stored"), [("f32", "F32"), ("q8_0", "Q8_0")])
def test_a_precision_is_that_of_the_matrices(precision, stored):
    tensors = {t.name: t.tensor_type for t in GGUFReader(gguf_files(TWIN, precision)[0]).tensors}
    assert tensors["blk.0.attn_q.weight"] == GGMLQuantizationType[stored]
    assert tensors["output_norm.weight"] == GGMLQuantizationType.F32


def test_changed_weights_are_exported_anew(folder):
    card = Card(name="mine", weights=str(folder))
    before = gguf_files(card)[0].read_bytes()
    tensors = load_file(folder / "model.safetensors")
    save_file({name: values * 2 for name, values in tensors.items()}, folder / "model.safetensors")
    assert gguf_files(card)[0].read_bytes() != before


def test_bfloat16_weights_are_read_exactly(folder):
    import mlx.core as mx

    original = load_file(folder / "model.safetensors")
    halved = {name: mx.array(values).astype(mx.bfloat16) for name, values in original.items()}
    mx.save_safetensors(str(folder / "model.safetensors"), halved, {"format": "pt"})
    exported = gguf_files(Card(name="mine", weights=str(folder)))
    assert [path.read_bytes() for path in exported] == [p.read_bytes() for p in gguf_files(TWIN)]
    copy = load_file(as_float32(folder) / "model.safetensors")
    assert all(
        copy[name].dtype == np.float32 and (copy[name] == original[name]).all() for name in copy
    )
    assert as_float32(checkpoint(TWIN)) == checkpoint(TWIN)


def test_ready_made_files_come_as_they_are_or_as_a_copy_with_another_edge():
    model, mmproj = gguf_files(TWIN)
    assert gguf_files(ready_made(model, mmproj)) == (model, mmproj)
    assert edge_of(gguf_files(ready_made(model, mmproj, longest_edge=1536))[1]) == 1536
    assert edge_of(mmproj) == 512


def test_wrong_ready_made_files_are_named(tmp_path):
    model, mmproj = gguf_files(find_card("tiny-llava"))
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(UsageError, match=r"page\.gguf is not a GGUF file"):
        gguf_files(ready_made(tmp_path / "page.gguf", mmproj))
    with pytest.raises(UsageError, match="longest_edge = 512 does not apply"):
        gguf_files(ready_made(model, mmproj, longest_edge=512))
    with pytest.raises(UsageError, match="ready-made"):
        gguf_files(ready_made(model, mmproj), "q8_0")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "qwen3_vl"}, "architecture is 'qwen3_vl'.*ready-made files"),
        ({"quantization": {"bits": 4}}, "already quantised"),
        ({"text_config": {"model_type": "gemma"}}, "text model 'gemma'"),
        ({"text_config": {"rope_scaling": {"rope_type": "yarn"}}}, "rope scaling 'yarn'"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(folder, change, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UsageError, match=message):
        gguf_files(Card(name="mine", weights=str(folder)))


def test_a_converter_is_called_for_each_file_and_its_failure_is_shown(tmp_path):
    card = TWIN.replace(gguf=GgufSource(converter=str(tmp_path)))
    script = tmp_path / "convert_hf_to_gguf.py"
    script.write_text(
        "import sys\nwords = sys.argv[2:]\n"
        "open(words[words.index('--outfile') + 1], 'w').write(str('--mmproj' in words))"
    )
    assert [path.read_text() for path in gguf_files(card)] == ["False", "True"]
    script.write_text("raise SystemExit('No such architecture')")
    with pytest.raises(UnavailableError, match="converter failed: No such architecture"):
        gguf_files(card)
