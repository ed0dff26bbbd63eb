import pytest

from harness.cli.doctor import doctor
from harness.core.errors import UnavailableError, UsageError
from harness.core.files import cached
from harness.engines import health


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    def unreachable(_):
        raise UnavailableError("Cannot list the releases. Check the network.")

    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    monkeypatch.setattr(health, "releases", unreachable)
    for section in ("gguf", "twins", "mine"):
        cached(section, "one", lambda folder: (folder / "file").write_bytes(bytes(3000)))


def row(output, name):
    return " ".join(next(line for line in output.splitlines() if line.startswith(name)).split())


def test_it_says_what_is_usable_what_fixes_the_rest_and_what_is_cached(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    doctor()
    output = capsys.readouterr().out
    assert "usable llama-cpp-python 0." in row(output, "llama-cpp ")
    assert "missing Run: brew install llama.cpp" in row(output, "llama-server")
    assert "missing Cannot list the releases" in row(output, "@VERSION")
    assert row(output, "gguf").startswith("gguf 1 3.0 kB")
    doctor(["twins"])
    assert row(capsys.readouterr().out, "twins") == "twins one 3.0 kB"


def test_clearing_removes_only_the_harness_s_own_sections(tmp_path, capsys):
    doctor(["gguf"], clear=True)
    assert "Removed 3.0 kB" in capsys.readouterr().out
    assert {path.parent.name for path in tmp_path.glob("*/one")} == {"twins", "mine"}
    doctor(clear=True)
    assert {path.parent.name for path in tmp_path.glob("*/one")} == {"mine"}


def test_a_mistyped_section_clears_nothing(tmp_path):
    with pytest.raises(UsageError, match="Did you mean twins"):
        doctor(["gguf", "twin"], clear=True)
    assert (tmp_path / "gguf" / "one").exists()
