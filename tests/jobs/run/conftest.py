import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cases.codes import LABELS, draw_code

ROOT = Path(__file__).parents[3]
TOY = ("--engine", "toy", "--model", "tiny-idefics3", "--against", "none")


class Shell:
    """Runs the real command in an empty folder, with the toy plug-in installed."""

    def __init__(self, folder):
        self.folder = folder
        metadata = folder / "site" / "toy-1.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(
            "[harness.engines]\ntoy = tests.jobs.run.toy_plugin:ToyPlugin\n"
        )
        self.env = {**os.environ, "PYTHONPATH": f"{metadata.parent}{os.pathsep}{ROOT}"}

    def start(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "harness", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **options,
        )

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        output, _ = process.communicate()
        assert process.returncode == status, output
        assert "Traceback" not in output
        return output

    def saved(self, out="reports/run"):
        return json.loads((self.folder / out / "run.json").read_text())

    def checks(self, out="reports/run"):
        keys = ("id", "status", "reason", "score")
        return [tuple(check[key] for key in keys) for check in self.saved(out)["checks"]]

    def pages(self, count):
        """The arguments that run `ocr` on a dataset of so many pages."""
        folder = self.folder / "pages"
        folder.mkdir(exist_ok=True)
        for number in range(count):
            image = draw_code(LABELS[number % len(LABELS)], (64, 64 + number))
            (folder / f"{number:03}.png").write_bytes(image.read())
            (folder / f"{number:03}.gt.txt").write_text(f"page {number}")
        return "--scenario", "ocr", "--dataset", "pages"


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)
