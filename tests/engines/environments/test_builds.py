"""Checkouts that CMake builds, on a project of two small files."""

import shutil
import subprocess

from harness.engines.environments import builds

PROJECT = """\
cmake_minimum_required(VERSION 3.14)
project(say C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_executable(say main.c steady.c)
"""


def test_two_checkouts_share_what_they_have_in_common_and_are_not_written_to(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    (base := tmp_path / "base").mkdir()
    (base / "CMakeLists.txt").write_text(PROJECT)
    (base / "steady.c").write_text("int steady;")
    (base / "main.c").write_text("int main(void) { return 3; }")
    head = shutil.copytree(base, tmp_path / "head")
    (head / "main.c").write_text("int main(void) { return 4; }")

    def built(checkout):
        status = subprocess.call(builds.programs(checkout, ("say",), ()) / "say")
        return status, next(tmp_path.rglob("steady.c.o")).stat().st_mtime_ns

    # The older files come second, and must not be taken for compiled already.
    (new, first), (old, second) = built(head), built(base)
    assert (new, old, first) == (4, 3, second)
    assert len([*head.iterdir(), *base.iterdir()]) == 6
