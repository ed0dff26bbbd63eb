import pandas as pd
import pytest

import harness
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.core.files import bundled


def test_every_exported_name_resolves_and_no_other():
    assert all(getattr(harness, name).__name__ == name for name in harness.__all__)
    assert not hasattr(harness, "Driver")


def test_a_run_becomes_a_data_frame_and_loads_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = bundled("datasets") / "codes" / "A.png"
    (tmp_path / "t.csv").write_text(f"name,scan,text,max_tokens\nfirst,{page},TIGER,4\n")
    run = harness.run(
        model=str(checkpoint(find_card("tiny-idefics3"))),  # as a folder, so that it is scored
        scenario=["load", "ocr"],
        dataset="t.csv",
        columns={"image": "scan"},
        against="none",
        out="out",
    )
    assert run.verdict.headline == "Most pages could not be read."
    assert (tmp_path / "out" / "index.html").exists()
    frame = harness.to_frame(harness.load_run("out"))
    pd.testing.assert_frame_equal(frame, harness.to_frame(run))
    row = frame.set_index("id").loc["ocr/first"]
    assert row.cer == harness.score(row.actual, "TIGER").cer > 0
    assert (row.truncated, row.blocks, row.engine) == (True, False, "mlx")
    assert frame[frame.scenario == "load"].cer.isna().all()
    assert list(harness.to_frame().columns) == list(frame.columns)


def test_bad_input_raises_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(harness.UsageError, match="Did you mean tiny-idefics3"):
        harness.run(model="tiny-idefics", out="out")
    assert not list(tmp_path.iterdir())
