"""Real uv, against an index of toy packages on loopback."""

import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from harness.core import releases
from harness.core.cards import Card
from harness.core.engine import Setup, StartError
from harness.core.errors import UnavailableError, UsageError
from harness.engines.environments import installer, one_torch
from harness.engines.environments.environments import Package, environment
from harness.engines.mlx_vlm.spec import PACKAGE

# By package: version, upload day, requirement, yanked.
INDEX = {
    "toy": [
        ("0.9", "2024-01-10", "toydep", False),
        ("0.10", "2024-03-10", "toydep>=2", False),
        ("0.11", "2024-04-01", "toydep", True),
        ("0.12", "2024-05-01", "absent", False),
        ("1.0", "2024-06-10", "toydep", False),
        ("1.1rc1", "2024-07-01", "toydep", False),
    ],
    "toydep": [
        ("1", "2024-01-01", "", False),
        ("2", "2024-03-09", "", True),
        ("2.1", "2024-03-13", "", False),
        ("3", "2024-06-01", "", False),
    ],
    "burner": [("1", "2024-06-01", "torch>=2", False), ("2", "2024-06-01", "torch<2", False)],
    "torch": [(version, "2024-01-01", "toydep", False) for version in ("1", "2+cpu", "2.1")],
    "torchvision": [(version, "2024-01-01", "torch", False) for version in ("0.2+cpu", "0.3")],
}


def wheel(name, version, requirement):
    info, data = f"{name}-{version}.dist-info", io.BytesIO()
    requires = f"Requires-Dist: {requirement}\n" if requirement else ""
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(f"{name}/__init__.py", f"VERSION = {version!r}")
        archive.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", f"{name}/__init__.py,,\n{info}/METADATA,,\n")
    return data.getvalue()


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        dialect, name, file = [*unquote(self.path).split("/")[1:], ""][:3]
        if dialect == "broken" or name not in INDEX:
            return self.send_error(500 if dialect == "broken" else 404)
        files = {f"{name}-{row[0]}-py3-none-any.whl": row for row in INDEX[name]}
        if file:
            kind, body = "application/zip", wheel(name, files[file][0], files[file][2])
        elif dialect == "html":
            kind, body = "text/html", "".join(f'<a href="{f}">{f}</a>' for f in files).encode()
        else:
            listed = [
                {"filename": f, "url": f, "hashes": {}, "upload-time": f"{day}T12:00:00Z"}
                | {"yanked": yanked}
                for f, (_, day, _, yanked) in files.items()
            ]
            kind = "application/vnd.pypi.simple.v1+json"
            body = json.dumps({"meta": {"api-version": "1.1"}, "files": listed}).encode()
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return None

    def do_HEAD(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture(autouse=True)
def settings(server, tmp_path, monkeypatch):
    """The index is named in pip's settings file alone, which uv does not read."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {server}/json\n")
    (tmp_path / "uv.toml").touch()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))


def toy(version=None, **pins):
    return environment(Package("toy"), Setup(engine=f"toy@{version or ''}", card=Card(), pins=pins))


def imported(found, names=("toy", "toydep")):
    script = f"print(*(__import__(name).VERSION for name in {names}))"
    command = [found.python, "-c", script]
    return subprocess.check_output(command, env=os.environ | found.env, text=True).split()


def test_releases_are_in_version_order_without_yanked_ones_or_previews():
    found = releases.releases("toy")
    assert [release.version for release in found] == ["0.9", "0.10", "0.12", "1.0"]
    assert found[0].date == datetime(2024, 1, 10, 12, tzinfo=UTC)


def test_variables_come_before_uv_s_settings_and_those_before_pip_s(server, tmp_path, monkeypatch):
    assert releases.index_url() == f"{server}/json"
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{server}/uv"\ndefault = true')
    assert releases.index_url() == f"{server}/uv"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"ours={server}/variable")
    assert releases.index_url() == f"{server}/variable"


def test_with_no_settings_the_index_is_uv_s_default(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert releases.index_url().startswith("https://")


def test_a_release_has_the_dependencies_of_its_day_and_then_needs_no_index(server, monkeypatch):
    found = toy("0.9")
    assert imported(found) == ["0.9", "1"]
    assert found.versions["toy"] == "0.9"
    assert found.notes == ("Dependencies as of 2024-01-11.",)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server}/broken")
    assert toy("0.9") == toy() == found


def test_the_date_moves_past_a_dependency_that_was_yanked():
    assert imported(toy("0.10")) == ["0.10", "2.1"]


def test_no_version_means_the_installed_package_or_else_the_newest():
    assert imported(toy()) == ["1.0", "3"]
    assert (
        str(environment(Package("pytest"), Setup(engine="pytest", card=Card())).python)
        == sys.executable
    )


def test_an_index_without_dates_gives_the_newest_dependencies_and_says_so(server, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server}/html")
    found = toy("0.9")
    assert imported(found) == ["0.9", "3"]
    assert "no dates" in found.notes[0]


def test_a_pin_moves_one_dependency_and_leaves_the_environment_alone():
    pinned = toy("0.9", toydep="3")
    assert imported(pinned) == ["0.9", "3"]
    assert pinned.versions["toydep"] == "3"
    assert imported(toy("0.9")) == ["0.9", "1"]


def test_commits_of_a_checkout_share_an_environment_and_nothing_is_written_there(tmp_path):
    checkout = tmp_path / "toy checkout"
    (checkout / "toy").mkdir(parents=True)
    (checkout / "requirements.txt").write_text("toydep  # any\n")
    source, pythons = checkout / "toy" / "__init__.py", set()
    for version in "ab":
        source.write_text(f"VERSION = {version!r}")
        os.utime(source, (0, datetime(2024, 1, 5).timestamp()))
        files = sorted(checkout.rglob("*"))
        found = toy(checkout)
        assert imported(found) == [version, "1"]
        assert sorted(checkout.rglob("*")) == files
        pythons.add(found.python)
    assert len(pythons) == 1


@pytest.fixture
def own_torch(tmp_path, monkeypatch):
    """The harness's own packages, in place of the real ones."""
    for name, requirement in {"torch": "toydep", "torchvision": "torch", "toydep": ""}.items():
        zipfile.ZipFile(io.BytesIO(wheel(name, "9", requirement))).extractall(tmp_path / "own")
    monkeypatch.syspath_prepend(tmp_path / "own")


def with_torch(engine, *packages):
    setup = Setup(engine=engine, card=Card(), packages=packages)
    return imported(environment(Package(setup.name), setup), ("torch", "toydep"))


def test_environments_borrow_the_harness_s_torch_and_keep_their_own_packages(own_torch, tmp_path):
    assert "torch" not in toy("0.9").versions
    assert with_torch("toy@0.9", "torch") == ["9", "1"]
    assert with_torch("toy@0.9", "burner==1") == ["9", "1"]
    assert with_torch("burner@1") == ["9", "9"]
    copies = (tmp_path / "cache").rglob("torch-*.dist-info")
    assert {path.resolve().parent for path in copies} == {tmp_path / "own"}
    assert "torch" not in toy("0.9").versions


def test_a_release_that_needs_another_torch_gets_it_after_a_warning(own_torch, capsys):
    assert with_torch("burner@2")[0] == "1"
    assert "torch<2, which torch 9 does not satisfy: about" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has several builds.")
def test_with_no_torch_and_no_gpu_the_cpu_build_is_installed_once(monkeypatch, capsys):
    monkeypatch.setattr(one_torch, "_own", lambda: None)
    monkeypatch.setattr(one_torch, "has_gpu", lambda: False)
    # The machine's own settings may name other indexes.
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", releases.index_url())
    monkeypatch.setenv("PIP_FIND_LINKS", os.devnull)
    assert with_torch("burner@1")[0] == with_torch("toy@0.9", "torch")[0] == "2+cpu"
    assert capsys.readouterr().err.count("for all engines: about 1 GB") == 1


def test_a_package_for_gpus_is_refused_before_anything_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.engines.environments.environments.has_gpu", lambda: False)
    with pytest.raises(StartError, match="only for a GPU, and this machine has none") as raised:
        environment(Package("toy", needs_gpu=True), Setup(engine="toy@0.9", card=Card()))
    assert raised.value.exit_status == 2
    assert not (tmp_path / "cache").exists()


def test_an_interpreter_or_its_environment_is_used_as_it_is():
    python = toy("0.9").python
    assert toy(python).python == toy(python.parents[1]).python == python


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("0.9.5", r"no release '0\.9\.5'\. The nearest are 0\.9, 0\.10, 0\.12"),
        ("latest", r"The nearest are 0\.10, 0\.12, 1\.0"),
        ("{tmp}/absent", "does not exist"),
        ("{tmp}", "is not a checkout of toy"),
        ("{tmp}/pip.conf", "is not a Python interpreter"),
        (sys.executable, "has no toy"),
    ],
)
def test_a_wrong_name_after_the_at_sign_says_what_is_wrong(named, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        toy(named.format(tmp=tmp_path))


def test_a_release_that_cannot_be_installed_is_a_failed_start_and_leaves_nothing(tmp_path):
    with pytest.raises(StartError, match=r"Cannot install toy==0\.12") as raised:
        toy("0.12")
    assert "absent" in raised.value.log
    assert not list((tmp_path / "cache" / "environments").glob("toy-*"))


def test_an_index_s_password_appears_in_no_error(server, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.replace("//", "//me:made-up@") + "/broken")
    with pytest.raises(UnavailableError, match="Cannot list the releases") as raised:
        toy("0.9")
    assert "made-up" not in str(raised.value)


@pytest.mark.parametrize(
    ("installed", "asked", "wanted"),
    [
        ("", (), "mlx[cpu]"),
        ("mlx_cuda_13", (), "mlx[cuda13]"),
        ("", ("mlx[cuda12]>=0.30",), "mlx[cuda12]"),
        ("mlx_cuda_12", ("mlx[cpu]",), "mlx[cpu]"),
    ],
)
def test_mlx_gets_the_backend_that_the_user_chose(tmp_path, monkeypatch, installed, asked, wanted):
    def install(python, required, *_):
        raise StartError(f"{python.parents[1].name} needs {required}")

    (info := tmp_path / f"{installed or 'other'}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {installed}\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(installer, "install_as_of", install)
    with pytest.raises(StartError) as raised:
        environment(
            replace(PACKAGE, name="toy"), Setup(engine="toy@0.9", card=Card(), packages=asked)
        )
    name, required = str(raised.value).split(" needs ")
    assert required == str(["toy==0.9", wanted, *one_torch.LEFT_OUT])
    assert ("cuda" in name) == ("cuda" in wanted)
