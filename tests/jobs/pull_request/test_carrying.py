"""A base's results hold for the next base, unless that could alter them."""

import pytest

from harness.jobs.pull_request import base

ONE = ("--model", "tiny-idefics3", "--against", "none", "--check", "outputs/one-image")
LOOKS = """\
import os, zlib
from contextlib import suppress
import parts.used
HERE = os.path.dirname(__file__)
os.listdir(f"{HERE}/listed"), os.path.exists(f"{HERE}/parts/probed.py")
with suppress(ImportError):
    import parts.optional
"""


@pytest.fixture
def plugin(plugin, in_process, tmp_path):
    for name in ("parts/__init__.py", "parts/used.py", "parts/other/a.py", "listed/a.py"):
        write(plugin, name)
    plugin.edit("echo.py", "import zlib\n", f"{LOOKS}OWN = {str(tmp_path)!r}\n")
    plugin.commit()
    return in_process(plugin)


def write(plugin, name):
    (path := plugin.folder / name).parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write("x = 1\n")


def test_the_base_is_run_again_only_for_what_it_loaded_or_looked_for(plugin, monkeypatch):
    made, make = [], base._made
    monkeypatch.setattr(base, "_made", lambda *given: made.append(1) or make(*given))

    def is_run_after(*names):
        made.clear()
        for name in names:
            write(plugin, name)
        plugin.commit()
        [check] = plugin.gate(*ONE).checks
        assert check.judged
        return bool(made)

    assert is_run_after("parts/other/a.py")
    assert not is_run_after("parts/other/a.py", "parts/new/a.py", "parts/other/README.md")
    altering = ("used.py", "optional/__init__.py", "probed.py", "other/table.bin")
    for name in (*(f"parts/{one}" for one in altering), "listed/b.py"):
        assert is_run_after(name), name
