import pytest

from benchmarks import speed
from benchmarks.figures import Figure


@pytest.mark.parametrize(("value", "status"), [(1.1, 1), (1.2, 0), (2.5, 0), (2.6, 1)])
def test_a_missed_target_fails_the_benchmark(value, status, monkeypatch, capsys):
    figures = [Figure("bounded", value, least=1.2, most=2.5), Figure("free", 99)]
    monkeypatch.setattr(speed, "PARTS", {"only": lambda: figures})
    assert speed.main([]) == status
    assert capsys.readouterr().out.count("missed") == status
