import subprocess
import sys

import pytest

# Before any test module imports MLX, which would bind the slow BLAS for the whole process.
import harness.stack  # noqa: F401
from harness.cli import build_app
from harness.core import secrets


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """One test's option is not hidden in the messages of the next."""
    monkeypatch.setattr(secrets, "values", dict(secrets.values))


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command of the harness in an empty folder, for its exit status and its output."""
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        capfd.readouterr()
        status = build_app((name,))([name, *map(str, words)], standalone_mode=False)
        return status, "".join(capfd.readouterr())

    return run


@pytest.fixture
def script():
    """Run a reproduction's script, by default where nothing but the standard library imports."""

    def run(folder, *words, python=(sys.executable, "-I", "-S")):
        called = [*python, f"{folder}/reproduce.py", *words]
        done = subprocess.run(called, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout + done.stderr

    return run
