"""A checkpoint whose Python leaves a mark, and loaders that trust it whatever they are told."""

import json
import runpy
import shutil

import pytest

from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card, find_card
from harness.core.engine import Setup, StartError
from harness.core.request import prompt
from harness.engines.driver import Driver

REFUSAL = "set trust_remote_code = true"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def mark(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    return tmp_path / "mark"


def marking(folder, mark):
    (folder / "own.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "from transformers import PreTrainedTokenizerFast\n"
        "class Own(PreTrainedTokenizerFast): pass\n"
    )
    auto_map = {"AutoTokenizer": [None, "own.Own"]}
    edit(folder / "tokenizer_config.json", tokenizer_class="Own", auto_map=auto_map)
    return folder


@pytest.fixture
def folder(tmp_path, mark):
    return marking(shutil.copytree(checkpoint(find_card("tiny-llava")), tmp_path / "model"), mark)


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_loader_that_insists_finds_no_code_to_run(folder, mark, monkeypatch, is_elsewhere):
    from transformers import AutoTokenizer

    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(mark.parent / "m")
    )
    if is_elsewhere:
        (other := mark.parent / "other").mkdir()
        shutil.move(folder / "own.py", other)
        edit(
            folder / "tokenizer_config.json",
            auto_map={"AutoTokenizer": [None, f"{other}--own.Own"]},
        )
    card = Card(weights=str(folder))
    with pytest.raises(RuntimeError, match=REFUSAL):
        AutoTokenizer.from_pretrained(checkpoint(card), trust_remote_code=True)
    assert not mark.exists()
    assert checkpoint(card.replace(trust_remote_code=True)) == folder


def test_a_model_file_and_code_in_subfolders_are_withheld_too(folder, mark):
    (folder / "parts/deep").mkdir(parents=True)
    shutil.copy(folder / "own.py", folder / "parts/deep")
    (folder / "parts/template.jinja").write_text("kept")
    edit(folder / "config.json", model_file=str(folder / "own.py"))
    given = checkpoint(Card(weights=str(folder), generation={"top_k": 3}))
    model_file = json.loads((given / "config.json").read_text())["model_file"]
    for name in (model_file, "own.py", "parts/deep/own.py"):
        with pytest.raises(RuntimeError, match=REFUSAL):
            runpy.run_path(str(given / name))
    assert not mark.exists()
    assert (given / "parts/template.jinja").read_text() == "kept"
    assert "open(" in (folder / "parts/deep/own.py").read_text()


@pytest.mark.releases
@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("mlx-vlm", {}),
        ("mlx-vlm", {"convert": ["--dtype float32"]}),
        ("mlx-vlm", {"call": "command"}),
        ("mlx-vlm-server", {}),
    ],
)
def test_mlx_vlm_insists_for_inkling_and_runs_nothing(tmp_path, mark, engine, options):
    twin = checkpoint(find_card("twin:inkling_mm_model"))
    card = Card(name="own", weights=str(marking(shutil.copytree(twin, tmp_path / "own"), mark)))
    with Driver(Setup(engine=f"{engine}@0.8.6", card=card, options=options)) as driver:
        try:
            failure = driver.ask(prompt("Hello", max_tokens=2)).failure
            said = failure and failure.message
        except StartError as error:
            said = str(error)
    assert "trust_remote_code" in said
    assert not mark.exists()
