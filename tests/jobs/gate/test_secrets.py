"""A search of all that a job writes or prints finds none of the secrets that it was given."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from harness.cases.codes import draw_code
from harness.cli import main
from harness.core.engine import RequestError
from harness.core.generation import Failure
from harness.core.settings import Settings
from harness.engines.environments import installer
from harness.engines.environments.git import clone, git

# Each secret holds "s3c", or is a short word or a number.
SECRET = re.compile(rb"s3c|sesame|48291377")
ENGINE = f"cmd:{sys.executable} -S {Path(__file__).with_name('telltale.py')} {{port}} word-s3c-1"
OPTIONS = (
    *("env.SERVER_TOKEN=env-s3c/2", "env.SERVER_N=48291377", "env.SERVER_W=sesame"),
    *("-hft=hf_s3c_33", "body.user=s3c", 'body.tags={"a": ["tag-s3c"]}'),
)
ON_SERVER = ("--engine", ENGINE, "--model", "m", *(f"--engine-option={one}" for one in OPTIONS))
CHECK = ("--check", "repeat/same-request", "--scenario", "repeat", "--against", "none")


@pytest.fixture
def harness(tmp_path, tmp_path_factory, monkeypatch, capfd):
    """Runs a command as a new process would, and afterwards searches its files and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HARNESS_API_KEY", f"Basic {base64.b64encode(b'me:pw-s3c').decode()}")
    monkeypatch.setenv("TOLD", str(tmp_path_factory.mktemp("server") / "told"))

    def run(*words):
        if secrets := sys.modules.get("harness.core.secrets"):
            secrets.values.clear()
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = "".join(capfd.readouterr())
        assert not SECRET.search(printed.encode()), printed
        assert not leaks(tmp_path)
        return ending.value.code, printed

    return run


def leaks(folder):
    # Random base64, as in a thumbnail, may spell anything.
    texts = {f: re.sub(rb"base64,[^\"']+", b"", f.read_bytes()) for f in files_in(folder)}
    return [f for f, text in texts.items() if SECRET.search(text + bytes(f.relative_to(folder)))]


def files_in(folder):
    return [f for f in folder.rglob("*") if f.is_file() and f.read_bytes()[1:4] != b"PNG"]


def told():
    return json.loads(Path(os.environ["TOLD"]).read_text())


def test_a_run_its_baseline_and_its_reproduction(harness, script, monkeypatch):
    given = ("--with", "pkg @ git+https://with-s3c@127.0.0.1/pkg.git")
    status, printed = harness("run", *ON_SERVER, *CHECK, *given, "--out", "run")
    assert (status, "HTTP 500" in printed) == (1, True)
    everything = told()
    assert everything[:3] == ["word-s3c-1", "-hft", "hf_s3c_33"]
    assert {"env-s3c/2", "48291377", "sesame"} == set(everything[3:6])
    assert everything[-3:] == ["s3c", {"a": ["tag-s3c"]}, "pw-s3c"]

    assert harness("accept", "run", "--baseline", "accepted.json")[0] == 0
    assert harness("replay", "run", *ON_SERVER, "--save", "kept")[0] == 1
    engine = json.loads(Path("run/run.json").read_text())["tested"][0]["setup"]["engine"]
    name = engine.split()[-1]
    status, printed = harness("replay", "kept", "--engine", engine, *ON_SERVER[2:])
    assert (status, f"HARNESS_{name}=VALUE" in printed) == (2, True)
    status, printed = script("kept")
    assert (status, f"HARNESS_{name}=VALUE" in printed) == (3, True)
    assert name in Path("kept/issue.md").read_text().replace("\\", "")

    for placeholder, value in sys.modules["harness.core.secrets"].values.items():
        monkeypatch.setenv(f"HARNESS_{placeholder}", value)
    monkeypatch.setenv(f"HARNESS_{name}", "word-s3c-1")
    status, printed = script("kept")
    assert (status, SECRET.search(printed.encode())) == (1, None)
    assert told()[-3:] == everything[-3:]


def test_shards_merge_and_resume_only_under_the_same_secrets(harness):
    asked = ("run", *ON_SERVER, "--scenario", "load,repeat", "--check", "repeat/same-request")
    other = ("--engine-option", "env.SERVER_TOKEN=another-s3c")
    harness(*asked, "--shard", "1/2", "--out", "one")
    harness(*asked, "--shard", "2/2", "--out", "two")
    assert harness("report", "one", "two")[0] == 1
    assert (
        "cannot be resumed" in harness(*asked, *other, "--out", "one", "--shard=1/2", "--resume")[1]
    )
    assert harness(*asked, "--out", "one", "--shard=1/2", "--resume")[0] != 2


def test_a_sweep_and_a_hunt(harness):
    page = Path("a.png")
    page.write_bytes(draw_code("A", (64, 64)).read())
    status, printed = harness(
        "sweep", *ON_SERVER, "--param", "top_k=2", "--seeds", "1", "--dataset", page
    )
    assert Path("reports/sweep/sweep.json").exists(), printed
    status, printed = harness("hunt", *ON_SERVER, "--histories", "1", "--budget", "0")
    assert status == 1, printed


def test_a_baseline_from_before_placeholders_still_pairs(harness, tmp_path_factory):
    old = Path(__file__).with_name("baseline_with_secrets.json").read_text()
    baseline = tmp_path_factory.mktemp("old") / "baseline.json"
    baseline.write_text(old.replace("ENGINE", ENGINE))
    _, printed = harness("run", *ON_SERVER, *CHECK, "--baseline", baseline)
    changes = json.loads(Path("reports/run/run.json").read_text())["verdict"]["changes"]
    assert [change["kind"] for change in changes] == ["still failing"], printed
    assert harness("accept", "reports/run", "--baseline", baseline)[0] == 0
    assert not leaks(baseline.parent)


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """A folder, and the address that serves it."""
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield folder, f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_of_engines_images_and_sources(harness, site, tmp_path_factory):
    host = site[1]
    url = f"http://{host}/path-s3c/v1?sig=query-s3c"
    assert "HTTP 501" in harness("run", "--engine", url, "--model", "m", *CHECK)[1]
    pasted = tmp_path_factory.mktemp("pasted") / "body.json"
    image = {"type": "image_url", "image_url": {"url": f"http://s3c@{host}/s3c/a.png?t=s3c"}}
    pasted.write_text(json.dumps({"messages": [{"role": "user", "content": [image]}]}))
    on_url = ("--engine", url, "--model", "m", "--against", "none")
    assert "a.png?t=[hidden] answered HTTP 404" in harness("replay", pasted, *on_url)[1]
    assert harness("run", "--with", f"git+https://s3c@{host}/a.git")[0] == 2
    assert harness("bisect", "--engine=mlx", "--good=a", "--bad=b", f"--repo=https://s3c@{host}/a")[
        0
    ]
    assert harness("init", "--engine", url, "--source", f"https://s3c@{host}/a.whl?t=s3c")[0] == 0


def test_a_pasted_image_url_is_sent_as_written_and_stored_without_its_token(
    harness, site, serve, tmp_path_factory
):
    folder, host = site
    (folder / "a.png").write_bytes(draw_code("A", (64, 64)).read())
    image = {"type": "image_url", "image_url": {"url": f"http://{host}/a.png?t=image-s3c"}}
    pasted = tmp_path_factory.mktemp("pasted") / "body.json"
    pasted.write_text(json.dumps({"messages": [{"role": "user", "content": [image]}]}))
    server, bodies = serve(), []

    def crash(body):
        bodies.append(body)
        raise RequestError(Failure(kind="crashed", message=str(body)))

    server.answer = crash
    on_url = ("--engine", server.url, "--model", "toy", "--against", "none")
    assert harness("replay", pasted, *on_url, "--save", "kept")[0] == 1
    assert bodies[0]["messages"][0]["content"] == [image]
    status, printed = harness("replay", "kept", *on_url)
    assert (status, "HARNESS_HIDDEN_" in printed) == (3, True)


def test_a_private_package_is_installed_and_its_token_is_not_kept(harness, site, monkeypatch):
    folder, host = site
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:index-s3c@{host}/path-s3c/simple")
    with zipfile.ZipFile(folder / "pkg-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pkg.py", "")
        wheel.writestr("pkg-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pkg\nVersion: 1\n")
        wheel.writestr("pkg-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("pkg-1.dist-info/RECORD", "")
    [wanted] = Settings(packages=[f"pkg @ http://s3c@{host}/pkg-1-py3-none-any.whl?t=s3c"]).packages
    assert (installer.added(Path(sys.executable), [wanted]) / "pkg.py").exists()
    assert not leaks(Path.cwd())
    status, printed = harness("run", "--engine", "mlx-vlm@0.0.1", "--model=tiny-llava", *CHECK)
    assert status in (2, 3), printed


def test_a_bisect_with_a_build_command(harness, tmp_path_factory):
    repo = tmp_path_factory.mktemp("repo")
    git(repo, "init", "-q")
    for _ in range(2):
        git(repo, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "a")
    build = ("--repo", repo, "--build", "T=build-s3c sh -c 'echo $T; exit 1'")
    harness("bisect", *ON_SERVER, *build, "--good", "HEAD~", "--bad", "HEAD")
    assert '"log":"HIDDEN_' in Path("reports/bisect/bisect.json").read_text()


def test_a_cached_clone_keeps_no_token_of_its_origin(tmp_path):
    repo = tmp_path / "repo"
    subprocess.run(["git", "init", "-q", repo], check=True)
    git(repo, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "a")
    git(repo, "remote", "add", "origin", "https://me:origin-s3c@127.0.0.1/a.git")
    clone(repo, git(repo, "rev-parse", "HEAD"), tmp_path / "tree")
    assert git(tmp_path / "tree", "remote", "get-url", "origin") == "https://127.0.0.1/a.git"
    shutil.rmtree(repo)
    assert not leaks(tmp_path)
