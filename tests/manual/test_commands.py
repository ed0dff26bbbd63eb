"""The commands of the README and of the four guides, on twins and real releases."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.engine_source import repository
from harness.engines.registry import find_setup, start_engine
from tests.jobs.pull_request.conftest import Repository

ROOT = Path(__file__).parents[2]
GUIDES = ("servers", "loops", "bisect")
STAND_INS = {
    "ENGINE": "mlx",
    "MODEL": "tiny-idefics3",
    "pages/": str(ROOT / "datasets/codes/A.png"),
    "my-server --weights": f"{sys.executable} -m harness serve --model",
}


def commands(page):
    """Each one, with the first line that the page shows of its output, if it shows any."""
    text = (ROOT / page).read_text()
    return re.findall(r"(?m)^(?:\$ (harness .*)\n(?:\.\.\.\n)?(.*)|(harness [^#\n]*))", text)


@pytest.mark.releases
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES)])
def test_they_work_as_the_page_says(page, tmp_path):
    checkout = Repository(repository(tmp_path / "mlx-vlm"), commit=False)
    scale = "self.scale = self.head_dim**-0.5"
    checkout.edit("mlx_vlm/models/qwen3_vl/vision.py", scale, scale.replace("0.5", "0.25"))
    server = start_engine(find_setup("mlx-server", "tiny-idefics3", options={"restart": False}))
    stand_ins = STAND_INS | {"http://127.0.0.1:8080": server._client._transport.url.geturl()}
    assert any(shown for _, shown, _ in commands(page))
    for prompted, shown, bare in commands(page):
        line = prompted or bare
        for placeholder, value in stand_ins.items():
            line = line.replace(placeholder, value)
        words = shlex.split(line)
        if words[1] in ("run", "sweep") and "--model" not in words:
            words += ["--model", "twin:qwen3_vl" if "--base" in words else "tiny-idefics3"]
        if "--base" in words:
            words += ["--scenario", "load"]
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=checkout.folder, capture_output=True, text=True
        )
        # The stand-in is a twin, which cannot be asked what it sees.
        assert done.returncode in ((3,) if "sees" in words else (0, 1)), done.stdout + done.stderr
        assert shown.partition(" ")[0] in done.stdout
