import pytest

from benchmarks import history

CRASH = "Request 2 (image A) crashed: ValueError: axes; a call changed image_newline."


@pytest.mark.parametrize(
    ("on_the_bad_release", "elsewhere", "status"),
    [
        (("fail", CRASH), ("pass", ""), 0),
        (("pass", ""), ("pass", ""), 1),
        (("fail", "The process was killed."), ("pass", ""), 1),
        (("fail", CRASH), ("skip", ""), 1),
    ],
)
def test_only_the_named_fault_in_the_named_release_is_no_surprise(
    on_the_bad_release, elsewhere, status, monkeypatch, capsys
):
    def run(trial):
        return on_the_bad_release if trial.engine.endswith("0.4.0") else elsewhere

    monkeypatch.setattr(history, "run", run)
    monkeypatch.setattr("sys.argv", ["history", "llava-next-crash"])
    assert history.main() == status
    assert ("surprise" in capsys.readouterr().out) == bool(status)
