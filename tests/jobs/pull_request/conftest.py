import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.jobs.run.store import load_run


class Repository:
    """A checkout whose first commit is `main`, and the real command run inside it."""

    def __init__(self, folder, commit=True):
        self.folder, self.output = folder, ""
        if commit:
            self.git("init", "-q", "-b", "main")
            self.commit()

    def git(self, *words):
        signed = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *signed, *words], cwd=self.folder, text=True)

    def commit(self):
        self.git("add", "-A", ":!reports")
        self.git("commit", "-q", "-m", "A change")

    def edit(self, file, old, new):
        """Returns the number of the line on which the new text starts."""
        text = (self.folder / file).read_text()
        assert text.count(old) == 1
        (self.folder / file).write_text(text.replace(old, new))
        return text[: text.index(old)].count("\n") + 1

    def harness(self, *words, status=0, **env):
        # Without -P, a checkout of the harness itself would be the one that runs.
        command = [sys.executable, "-P", "-m", "harness", *words]
        env = {**os.environ, "GITHUB_ACTIONS": "", **env}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        self.output = done.stdout + done.stderr
        assert status in (done.returncode, None), self.output
        assert "Traceback" not in self.output

    def gate(self, *words, **how):
        self.harness("run", "--base", "main", *words, **how)
        return load_run(self.folder / "reports/run")


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "echo"\n[project.entry-points."harness.engines"]\necho = "echo:Echo"\n'
    )
    (tmp_path / "echo.py").write_text(Path(__file__).with_name("echo.py").read_text())
    return Repository(tmp_path)


@pytest.fixture
def in_process(command, monkeypatch):
    """Has a repository's commands run in this process, which saves a second on each."""

    def changed(repository):
        def harness(*words, status=0, **env):
            with monkeypatch.context() as patch:
                for name, value in {"GITHUB_ACTIONS": "", **env}.items():
                    patch.setenv(name, value)
                ended, repository.output = command(*words)
            assert status in (ended or 0, None), repository.output

        repository.harness = harness
        return repository

    return changed
