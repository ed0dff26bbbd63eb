"""`--base` on what real working trees and caches hold."""

import difflib
import tracemalloc

import pytest

from harness.api import prepare_against
from harness.core.files import cache_root
from harness.core.settings import Matrix
from harness.jobs.pull_request import base, planning
from harness.jobs.pull_request.diff import find_diff
from harness.jobs.pull_request.statements import edit_between
from harness.jobs.run.plan import Choices

QUICK = ("--model", "tiny-idefics3", "--check", "load/image-changes-answer", "--against", "none")


def diff_of(folder, revision="main"):
    return find_diff(folder, revision, follow_lines=True, out=folder / "reports/run")


@pytest.mark.parametrize("name", ["weights", "linked.py"])
@pytest.mark.parametrize("target", ["folder", "file", "nothing", "itself"])
def test_an_untracked_link_is_a_changed_file(plugin, tmp_path_factory, name, target):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "folder").mkdir()
    (outside / "file").write_text("x = 1")
    (plugin.folder / name).symlink_to(name if target == "itself" else outside / target)
    assert diff_of(plugin.folder).others == (name,)


def test_a_repository_with_no_commit_may_lie_in_the_checkout(plugin):
    plugin.git("init", "-q", "scratch")
    assert diff_of(plugin.folder).others == ("scratch/",)


def test_a_large_untracked_file_is_not_held_in_memory(plugin):
    with (plugin.folder / "weights.bin").open("wb") as file:
        file.truncate(20_000_000)
    tracemalloc.start()
    try:
        assert diff_of(plugin.folder).others == ("weights.bin",)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_repetitive_file_is_compared_line_by_line(monkeypatch):
    monkeypatch.delattr(difflib.SequenceMatcher, "get_opcodes")  # it would take minutes
    old = ["add(0)", "add(1)"] * 3500
    new = ["add(2)" if number % 100 == 50 else line for number, line in enumerate(old, 1)]
    edit = edit_between("\n".join(old).encode(), "\n".join(new).encode())
    assert sorted(edit.new) == list(range(50, 7000, 100))


@pytest.mark.parametrize("has_old_commit", [True, False])
def test_a_submodule_is_bumped_in_a_shallow_clone(plugin, tmp_path_factory, has_old_commit):
    upstream, clone = (tmp_path_factory.mktemp(name) for name in ("kernels", "clone"))
    (upstream / "kernel.c").write_text("old")
    kernels, local = type(plugin)(upstream), ("-c", "protocol.file.allow=always")
    plugin.git(*local, "submodule", "add", "-q", upstream.as_uri(), "kernels")
    plugin.git("config", "-f", ".gitmodules", "submodule.kernels.ignore", "all")
    plugin.commit()
    old = kernels.git("rev-parse", "HEAD").strip()
    kernels.edit("kernel.c", "old", "new")
    kernels.commit()
    plugin.git("-C", "kernels", "pull", "-q")
    plugin.git("update-index", "kernels")
    plugin.git("commit", "-q", "--allow-empty", "-m", "Bump")
    shallow = ("--depth=2", "--recurse-submodules", "--shallow-submodules")
    plugin.git(*local, "clone", "-q", *shallow, plugin.folder.as_uri(), str(clone))
    if has_old_commit:
        plugin.git("-C", str(clone / "kernels"), "fetch", "-q", "--depth=1", "origin", old)
        upstream.rename(upstream.with_name("out-of-reach"))
    diff = diff_of(clone, "HEAD~1")
    assert diff.others == ("kernels",)
    assert (diff.base / "kernels/kernel.c").read_text() == "old"
    assert (clone / "kernels/kernel.c").read_text() == "new"


def test_results_of_the_base_that_were_cut_short_are_made_again(plugin, in_process):
    plugin.edit("echo.py", '"saw ', f'"{plugin.folder} ')  # so that no other test shares this base
    plugin.commit()
    in_process(plugin)
    plugin.edit("echo.py", "5 + 20 * len(seen)", "len(seen) * 20 + 5")
    folder = cache_root() / "bases" / plugin.gate(*QUICK).base.commit
    for path in folder.glob("*-*.json"):
        path.write_bytes(path.read_bytes()[:40])
    assert all(check.base for check in plugin.gate(*QUICK).checks)
    assert any(path.stat().st_size > 40 for path in folder.glob("*-*.json"))


def test_a_warm_cache_has_all_that_the_next_change_needs_of_the_base(plugin, monkeypatch):
    def plan(**how):
        flags, out = Matrix(scenarios=("load",), against="none"), plugin.folder / "reports"
        return prepare_against("main", flags, None, choices=Choices(), out=out, jobs=1, **how)

    made = []
    monkeypatch.chdir(plugin.folder)
    monkeypatch.setenv("HARNESS_CACHE", str(plugin.folder / ".cache"))
    monkeypatch.setattr(planning, "find_module", lambda _: None)  # so no twin is made
    make = base._made
    monkeypatch.setattr(
        base, "_made", lambda *given: made.append(given[0].scenario.name) or make(*given)
    )
    (plugin.folder / ".git/info/exclude").write_text(".cache")
    plan(warm=True)
    assert set(made) == {"outputs", "load"}
    made.clear()
    plugin.edit("echo.py", "5 + 20 * len(seen)", "len(seen) * 20 + 5")
    units = plan().units
    base.surveyed(units, diff_of(plugin.folder), 1, "scenarios")
    assert len(units) > 1
    assert not made
