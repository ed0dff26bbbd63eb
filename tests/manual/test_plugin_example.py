import json
import os
import re
import subprocess
import sys
from pathlib import Path

from harness.core.releases import uv

MANUAL = Path(__file__).parents[2] / "docs" / "engines.md"


def test_the_plug_in_in_the_manual_installs_and_answers(tmp_path):
    section = MANUAL.read_text().partition("## Your own engine")[2]
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", section, re.DOTALL))
    project, site = tmp_path / "project", tmp_path / "site"
    (project / "my_engine").mkdir(parents=True)
    (project / "my_engine" / "__init__.py").write_text(blocks["python"])
    (project / "pyproject.toml").write_text(blocks["toml"])
    install = [uv(), "pip", "install", "--python", sys.executable, "--target", site, project]
    subprocess.run(install, check=True)

    words = "run --engine mine --model tiny-idefics3 --scenario load --check load/answers"
    done = subprocess.run(
        [sys.executable, "-m", "harness", *words.split(), "--against", "none", "--out", "out"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    [check] = json.loads((tmp_path / "out" / "run.json").read_text())["checks"]
    assert (check["engine"], check["status"]) == ("mine", "pass")
