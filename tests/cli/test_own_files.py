"""The harness writes over, and deletes, only what it made."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.core import cache
from harness.core.errors import UnavailableError, UsageError
from harness.core.files import cached
from harness.core.stored import read_json
from harness.jobs.reproduce.save import remove_reproduction, save_reproduction
from harness.jobs.run import store
from harness.report.sweep_page import write_sweep
from harness.results.folders import SWEEP_FILES, refuse_foreign
from harness.results.reproduction import Reproduction
from harness.results.sweep import Sweep

STORED = Path(__file__).parents[1] / "formats/1"
RUN = STORED / "project/run"
TINY = ("--engine", "mlx", "--model", "tiny-llava")
RUN_FILES = ("index.html", "summary.md", "junit.xml", "run.json", "journal.jsonl", ".lock")
COMMANDS = {
    ("run", *TINY, "--scenario", "load", "--against", "none"): RUN_FILES,
    ("hunt", *TINY, "--histories", "1"): ("index.html",),
    ("replay", STORED / "reproduction", *TINY): ("summary.md",),
    ("report", RUN): RUN_FILES,
    ("compare", RUN, RUN): ("index.html", "run.json"),
    ("sweep", *TINY, "--param", "top_k=1"): ("index.html", "sweep.json", "sweep.csv", "sweep.png"),
}


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def files(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("words", "name"),
    [(words, name) for words, names in COMMANDS.items() for name in names],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_out_is_refused_where_a_file_of_the_user_s_is_in_the_way(command, tmp_path, words, name):
    fill(tmp_path / "site", name)
    with pytest.raises(UsageError, match=f"site holds {name}, which the harness did not write"):
        command(*words, "--out", "site")
    assert files(tmp_path / "site") == {name: b"mine"}


@pytest.mark.parametrize("name", ["bisect.json", "index.html"])
def test_a_restarted_bisect_leaves_the_user_s_files(tmp_path, name):
    from harness.cli.bisect import _run_bisect

    fill(tmp_path, name)
    with pytest.raises(UsageError, match=f"holds {name}"):
        _run_bisect(None, None, tmp_path, restart=True)
    assert files(tmp_path) == {name: b"mine"}


def test_so_does_the_python_api(tmp_path):
    fill(tmp_path, "summary.md")
    with pytest.raises(UsageError, match=r"holds summary\.md"):
        harness.run(engine="mlx", model="tiny-llava", scenario="load", against="none", out=tmp_path)


def test_a_report_replaces_its_own_pages_and_no_other_beside_the_run(command, tmp_path):
    shutil.copytree(RUN, out := tmp_path / "out")
    for words in ((), (), ("--out", out)):
        command("report", out, *words)
    fill(out, "index.html")
    with pytest.raises(UsageError, match=r"holds index\.html"):
        command("report", out)


def test_a_sweep_knows_its_own_files(tmp_path):
    shutil.copy(STORED / "sweep.json", tmp_path)
    write_sweep(read_json(tmp_path / "sweep.json", Sweep, "sweep"), tmp_path)
    assert files(tmp_path).keys() == SWEEP_FILES.keys()
    refuse_foreign(tmp_path, SWEEP_FILES)


def test_a_new_run_clears_the_last_one_s_images_and_no_others(tmp_path):
    ours, theirs = "a" * 24, "b" * 24
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "created": "", "digest": ours}))
    fill(tmp_path, f"images/{ours}", f"images/{theirs}", "notes.txt")
    store.clear(tmp_path)
    assert files(tmp_path).keys() == {f"images/{theirs}", "notes.txt"}


def test_an_unfinished_run_is_not_set_aside_over_the_user_s_files(tmp_path):
    (tmp_path / "journal.jsonl").write_text('\n{"unit":0')
    fill(tmp_path, "interrupted/summary.md")
    with pytest.raises(UsageError, match=r"holds summary\.md"):
        store.set_aside(tmp_path)


def test_a_reproduction_goes_without_what_the_user_added_to_it(tmp_path):
    shutil.copytree(STORED / "reproduction", tmp_path, dirs_exist_ok=True)
    fill(tmp_path, *(added := {"inputs/mine.png", "images/mine.png", "model-2024-backup/weights"}))
    remove_reproduction(tmp_path)
    assert files(tmp_path).keys() == added


def test_a_twin_is_not_saved_over_the_model_that_the_user_downloaded(tmp_path):
    source = STORED / "reproduction"
    twin = read_json(source / "reproduction.json", Reproduction, "", images=source / "images")
    setup = twin.tested.setup
    real = setup.replace(card=setup.card.replace(twin=None, weights="some/model"))
    held = twin.replace(tested=twin.tested.replace(setup=real))
    (tmp_path / "reproduction.json").write_text(held.model_dump_json())
    fill(tmp_path, "model/model.safetensors")
    before = files(tmp_path)
    with pytest.raises(UsageError, match="holds model, which"):
        save_reproduction(twin, tmp_path)
    assert files(tmp_path) == before


def test_clearing_a_shared_folder_takes_the_last_release_s_entries_and_leaves_the_rest(
    command, root
):
    digest, commit = "0123456789abcdef", "c" * 40
    fill(
        root,
        *(f"checkpoints/edited-{digest}/.complete", f"twins/llava-0-{digest[:12]}/.complete"),
        *("environments/torch-py3.11/.complete", "twins/types-5.27.1/.complete"),
        *(f"bases/{commit}/{digest}.json", f"builds/llama-server-{digest}/source/main.c"),
        *(f"checkouts/base-{commit}/.complete", f"checkouts/{digest}/{commit}/.complete"),
        *(f"images/aa/{'a' * 24}", "bytecode/src/engine/model.cpython-311.pyc"),
        *(f"hypothesis/constants/{digest}", "hypothesis/unicode_data/15.0/charmap.json.gz"),
    )
    mine = {f"{section}/{name}" for section in cache.SECTIONS for name in ("file", "run-1/file")}
    fill(root, *(mine := mine | {f"checkpoints/run-{digest}/.complete"}))
    command("doctor", "--clear")
    assert files(root).keys() == mine


def test_the_cache_is_not_filled_over_a_folder_of_the_user_s(root):
    fill(root, "environments/torch-py3.11/pyvenv.cfg")
    with pytest.raises(UnavailableError, match="Move it, or set HARNESS_CACHE"):
        cached("environments", "torch-py3.11", lambda _: None, movable=False)
    assert (root / "environments/torch-py3.11/pyvenv.cfg").read_text() == "mine"


@pytest.mark.parametrize("name", ["survey.json", ".vlm-harness"])
def test_a_cached_file_that_was_cut_short_is_made_again(root, name):
    def survey():
        return cached("surveys", "one", lambda folder: fill(folder, "survey.json"))

    (survey() / name).write_text("m")
    assert (survey() / "survey.json").read_text() == "mine"


FILL = """
import os
from harness.core.files import cache_root, cached
for age, name in enumerate(["newest", "newer", "older", "in-use"]):
    cached("bases", name, lambda folder: (folder / "file").write_bytes(bytes(1000)), expires=True)
    os.utime(cache_root() / "bases" / f".{name}.used", (0, 9 - age))
"""


def test_the_least_recently_used_bases_go_unless_they_are_in_use(root):
    subprocess.run([sys.executable, "-c", FILL], check=True)
    fill(root, "bases/mine/file", "bases/.mine.used", f"bytecode/{root}/bases/older/file.pyc")
    cached("twins", "shared", lambda folder: fill(folder, "file"))
    cached("bases", "in-use", None, expires=True)
    cache.trim(3500)
    assert {path.parent.name for path in root.rglob("file*")} == {
        *("in-use", "newest", "newer", "mine", "shared")
    }
    cache.trim(0)
    assert {path.parent.name for path in root.rglob("file*")} == {"in-use", "mine", "shared"}


def test_a_size_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "5G")
    with pytest.raises(UsageError, match="HARNESS_CACHE_GB='5G' is no size"):
        cache.size_limit()
