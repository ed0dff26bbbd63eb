import json
import os
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import yaml
from typer.testing import CliRunner

from harness.cli import build_app
from harness.core.errors import UsageError
from harness.core.settings import Matrix, Settings, Thresholds, read_settings
from harness.jobs.run.plan import make_plan
from harness.jobs.run.units import Choices

URL = "https://example.com/me/vlm-harness.git"


def init(folder, *words):
    app = build_app(("init",))
    return CliRunner().invoke(app, ["init", str(folder), *words], catch_exceptions=False).stdout


@pytest.fixture
def installs(monkeypatch):
    """What a written noxfile's session would install."""
    monkeypatch.setitem(sys.modules, "nox", SimpleNamespace(session=lambda f: f, Session=object))
    monkeypatch.delenv("VLM_HARNESS_SOURCE", raising=False)

    def of(noxfile):
        session = Mock(posargs=[])
        runpy.run_path(str(noxfile))["regress"](session)
        session.run.assert_called_once_with("harness", "run")
        return session.install.call_args.args

    return of


def test_the_settings_plan_a_run_and_every_commented_key_is_real(tmp_path):
    engine = 'cmd:serve --alias "é" --port {port}'
    init(tmp_path, "--engine", engine, "--model", "mine", "--source", URL)
    path = tmp_path / "harness.toml"
    settings, base = read_settings(path)
    assert settings.thresholds == Thresholds()
    assert make_plan(settings.matrix, Choices(settings), base).targets()[0].setup.engine == engine

    path.write_text(re.sub(r"(?m)^# (?=\w+ = |\[\[\w+\]\]$)", "", path.read_text()))
    settings, _ = read_settings(path)
    assert settings.model_fields_set == set(Settings.model_fields)
    assert settings.matrix[0].model_fields_set >= set(Matrix.model_fields) - {
        *("mmproj", "dpi", "against_options", "encoding")
    }


def test_nothing_is_overwritten_and_a_second_time_changes_nothing(tmp_path, installs):
    for name in ("noxfile.py", "harness.toml"):
        (tmp_path / name).write_text("# mine")
    assert "kept" in init(tmp_path, "--source", URL)
    written = {path: path.read_text() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert written[tmp_path / "noxfile.py"] == written[tmp_path / "harness.toml"] == "# mine"
    assert "nox -f noxfile_harness.py" in written[tmp_path / ".github/workflows/vlm-harness.yml"]
    assert installs(tmp_path / "noxfile_harness.py") == (f"vlm-harness @ git+{URL}",)
    assert "wrote" not in init(tmp_path, "--source", str(tmp_path))
    assert {path: path.read_text() for path in written} == written


def test_a_repository_that_is_an_engine_tests_its_own_checkout(tmp_path, installs):
    (tmp_path / "pyproject.toml").write_text('[project.entry-points."harness.engines"]\nmy = "m:M"')
    assert "CI cannot reach" in init(tmp_path, "--source", str(tmp_path))
    assert read_settings(tmp_path / "harness.toml")[0].matrix[0].engines == ("my@.",)
    assert installs(tmp_path / "noxfile.py") == (f"vlm-harness[reference] @ {tmp_path.as_uri()}",)
    workflow = (tmp_path / ".github/workflows/vlm-harness.yml").read_text()
    assert 'harness run --base "$BASE"' in workflow
    assert "wrote" not in init(tmp_path, "--source", URL)


def test_the_source_is_the_installed_commit_without_its_token(tmp_path, monkeypatch, installs):
    record = {"url": URL.replace("//", "//me:token@"), "vcs_info": {"commit_id": "abc123"}}
    found = Mock(read_text=lambda _: json.dumps(record))
    monkeypatch.setattr("harness.cli.init.distribution", lambda _: found)
    init(tmp_path, "--engine", "llama-cpp")
    assert installs(tmp_path / "noxfile.py") == (f"vlm-harness[llama-cpp] @ git+{URL}@abc123",)


@pytest.mark.parametrize("words", [("--engine", "mlxx"), ("--model", "smol"), ("--source", "gone")])
def test_a_bad_choice_writes_nothing(tmp_path, words):
    with pytest.raises(UsageError, match=words[1]):
        init(tmp_path, "--source", URL, *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "text", "engine"),
    [
        ("pyproject.toml", '[project]\nname = "mlx-vlm"', "mlx-vlm@."),
        ("pyproject.toml", '\ufeff[project]\r\nname = "llama_cpp_python"', "llama-cpp@."),
        ("tools/mtmd/CMakeLists.txt", "", "llama-server@."),
        ("harness/stack/model.py", "", "mlx@."),
    ],
)
def test_an_engine_is_known_by_its_checkout(tmp_path, file, text, engine):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(text)
    init(tmp_path, "--source", URL)
    assert read_settings(tmp_path / "harness.toml")[0].matrix[0].engines == (engine,)


@pytest.fixture
def workflow(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mlx-vlm"')
    init(tmp_path, "--source", URL)
    return yaml.safe_load((tmp_path / ".github/workflows/vlm-harness.yml").read_text())


def test_the_workflow_serves_forks_and_waits_for_no_mac(workflow):
    assert not re.search(r"\b(vars|secrets)\.", str(workflow))
    assert workflow[True]["push"]["branches"] == ["main", "master"]  # YAML reads `on` as true
    assert workflow["concurrency"]["cancel-in-progress"]
    assert "vlm-harness/environments" in workflow["env"]["ENVIRONMENTS"]
    assert workflow["jobs"]["macos"]["continue-on-error"]
    assert workflow["jobs"]["judged"]["needs"] == "linux"


@pytest.mark.parametrize(
    ("status", "green"),
    [(0, [True, True]), (3, [True, False]), (1, [False, False]), (2, [False, False])],
)
def test_the_workflow_shows_the_verdicts_apart(workflow, tmp_path, status, green):
    def passes(step, **env):
        env = os.environ | {"HOME": str(tmp_path), "GITHUB_OUTPUT": str(output)} | env
        return subprocess.run(["bash", "-ec", step["run"]], env=env).returncode == 0

    output, program = tmp_path / "output", tmp_path / ".cache/vlm-harness-nox/regress/bin/harness"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\n[ "$*" = "run --base abc" ] && exit {status}')
    program.chmod(0o700)
    jobs = workflow["jobs"]
    [gate] = (step for step in jobs["linux"]["steps"] if step.get("id") == "gate")
    not_failed = passes(gate, BASE="abc", WARM="")
    given = output.read_text().strip().removeprefix("status=")
    assert [not_failed, passes(jobs["judged"]["steps"][0], STATUS=given)] == green


@pytest.mark.parametrize(
    "origin", [URL, URL.replace("//", "//me:token@"), "git@example.com:me/vlm-harness.git"]
)
def test_a_copy_from_a_clone_is_named_by_its_origin(tmp_path, monkeypatch, installs, origin):
    def git(*words):
        signed = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *signed, *words], cwd=tmp_path, text=True).strip()

    found = Mock(read_text=lambda _: json.dumps({"url": tmp_path.as_uri()}))
    monkeypatch.setattr("harness.cli.init.distribution", lambda _: found)
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "One")
    git("remote", "add", "origin", origin)
    assert "CI cannot reach" in init(tmp_path)  # the commit was never pushed
    (tmp_path / "noxfile.py").unlink()
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert "CI cannot reach" not in init(tmp_path)
    assert installs(tmp_path / "noxfile.py") == (
        f"vlm-harness @ git+{URL}@{git('rev-parse', 'HEAD')}",
    )
