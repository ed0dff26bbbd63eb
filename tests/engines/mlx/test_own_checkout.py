import shutil
from pathlib import Path

import pytest

import harness
from harness.core.errors import UsageError
from harness.core.request import prompt

REQUEST = prompt("Hello", max_tokens=2)


def test_another_checkout_s_stack_answers_and_is_not_written_to(driver_of, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(harness.__file__).parent, tmp_path / "harness", ignore=ignored)
    with (copy / "engines/mlx/worker.py").open("a") as source:
        source.write('Bundled.generate = lambda *_: Generation(text="from the copy")\n')
    files = sorted(tmp_path.rglob("*"))
    with driver_of(f"mlx@{tmp_path}", "tiny-idefics3") as driver:
        assert driver.ask(REQUEST).text == "from the copy"
        assert driver.info.versions["vlm-harness"] == "checkout"
    assert sorted(tmp_path.rglob("*")) == files


def test_the_stack_has_no_releases(driver_of):
    with pytest.raises(UsageError, match="give the path of a vlm-harness checkout"):
        driver_of("mlx@0.1.0", "tiny-idefics3").ask(REQUEST)
