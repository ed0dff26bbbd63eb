"""What it takes to add an engine or a sampling value, tried on a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness

SOURCE = Path(harness.__file__).parent
SERVER_FILE = """
from harness.engines.spec import ServerRecipe, Spec
from harness.engines.environments.environments import Package, environment

PACKAGE = Package("parrot", published=False)

def recipe(setup):
    command = ["<python>", "-m", "parrot", "<port>"]
    return ServerRecipe(command, environment=environment(PACKAGE, setup))

ENGINES = [Spec("parrot", recipe, PACKAGE)]
"""
API_SPEC = """
from harness.engines.spec import Spec, WorkerRecipe
from harness.engines.environments.environments import Package, environment

PACKAGE = Package("parrot", published=False)

def recipe(setup):
    worker = "harness.engines.parrot.worker:Parrot"
    return WorkerRecipe(worker, environment=environment(PACKAGE, setup))

ENGINES = [Spec("parrot", recipe, PACKAGE)]
"""
API_WORKER = """
from harness.engines.workers.protocol import Worker

class Parrot(Worker):
    info = {}

    def __init__(self, settings):
        import parrot
        self.answer = parrot.answer

    def generate(self, request, probe):
        return {"text": self.answer(request["messages"])}
"""
LIBRARY = """
import zlib
calls = []

def answer(messages):
    calls.append(messages)
    return str(zlib.crc32(repr(calls if {leaks} else messages).encode()))
"""
LIBRARY_SERVER = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from parrot import answer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        message = {"content": answer(body["messages"])}
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Runs Python on a copy of the package, which lies in `source/`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SOURCE, "source/harness")
    for name in ("models", "datasets"):
        Path("source", name).symlink_to(SOURCE.parent / name)

    def python(*words, status=0, path="source"):
        env = os.environ | {"PYTHONPATH": str(tmp_path / path), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([sys.executable, *words], env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return python


def commit(message, leaks):
    write({"repo/parrot/__init__.py": f"# {message}" + LIBRARY.format(leaks=leaks)})
    git = ["git", "-C", "repo", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", message], ["tag", message]):
        subprocess.run([*git, *words], check=True)


@pytest.mark.parametrize(
    "files",
    [
        {"parrot.py": SERVER_FILE},
        {"parrot/spec.py": API_SPEC, "parrot/worker.py": API_WORKER},
    ],
    ids=["a server is one file", "a Python engine is one folder"],
)
def test_a_new_engine_is_run_replayed_scripted_and_bisected(copy, files):
    write({f"source/harness/engines/{name}": text for name, text in files.items()})
    project = '[project]\nname = "parrot"\nversion = "1"\n'
    write({"repo/pyproject.toml": project, "repo/parrot/__main__.py": LIBRARY_SERVER})
    for message, leaks in (("first", False), ("second", False), ("leak", True), ("last", True)):
        commit(message, leaks)
    engine, check = ("--engine", "parrot@./repo"), ("--check", "repeat/same-request")
    model = ("--model", "tiny-llava")

    copy("-m", "harness", "run", *engine, *model, *check, "--against", "none", status=1)
    copy("-m", "harness", "replay", "reports/run", *engine, "--save", "kept", status=1)
    copy("-S", "kept/reproduce.py", path="repo", status=1)
    span = ("--repo", "repo", "--good", "first", "--bad", "last", "--tries", "1")
    printed = copy("-m", "harness", "bisect", "--engine", "parrot", *model, *check, *span)
    assert re.search(r"Broke in:\n.* leak\n", printed), printed

    commit("fix", False)
    copy("-m", "harness", "replay", "kept", *engine)
    copy("-S", "kept/reproduce.py", path="repo")


NEW_FIELD_PROGRAM = """
from harness.engines.driver import Driver
from harness.engines.registry import find_setup
from harness.core.request import prompt

for engine in ("mlx", "mlx-server", "llama-cpp"):
    with Driver(find_setup(engine, "tiny-idefics3")) as driver:
        plain, banned = (driver.ask(prompt("Hi", max_tokens=4, lowest=x)) for x in (False, True))
        print(banned.failure.kind if banned.failure else banned.text != plain.text)
"""


def test_a_new_sampling_value_takes_the_record_and_the_sampler(copy):
    def edit(name, old, new):
        path = Path("source/harness", name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    edit("core/request.py", "    top_k: int", "    lowest: bool = False\n    top_k: int")
    edit("stack/sampler.py", ".argmax()", ".argsort()[0 if self.sampling.lowest else -1]")
    assert copy("-c", NEW_FIELD_PROGRAM).split() == ["True", "True", "unsupported"]


def test_only_help_texts_name_mlx_vlm_outside_its_folder():
    naming = {
        str(path.relative_to(SOURCE))
        for path in SOURCE.rglob("*.py")
        if "mlx_vlm" not in path.parts and re.search("mlx.vlm", path.read_text())
    }
    assert naming == {"cli/options.py"}
