import csv
import io

import PIL.Image
import pytest

from harness.report.strips import stretches, strips
from harness.report.sweep_page import write_sweep
from harness.report.sweep_tables import sweep_csv
from harness.results.sweep import Output
from tests.report.records import HOSTILE, LOOPING, PAGE, setting, sweep_of


def rows(sweep):
    return list(csv.DictReader(io.StringIO(sweep_csv(sweep))))


def output(text):
    return setting({}, text, "clean").outputs[0]


def test_the_csv_has_a_row_for_each_output():
    found = rows(sweep_of())
    names = ("repetition_penalty", "repeats", "false_cure", "recommended")
    assert [[row[name] for name in names] for row in found] == [
        ["1.0", "40", "False", "False"],
        ["1.2", "0", "False", "True"],
        ["2.0", "0", "True", "False"],
    ]
    assert found[1]["text"] == PAGE


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1+1", "@SUM(A1)", "\t=1", "\n =1"])
def test_no_csv_cell_is_a_formula(text):
    row = rows(sweep_of(name=text, engines=(text,), clean=text))[1]
    assert [row[name][0] for name in ("case", "engine", "text")] == ["'"] * 3
    assert "\x1b" not in row["text"]


def test_a_strip_places_wrong_missing_and_looping_text():
    assert stretches("seven boats came back", output("seven goats came")) == [
        *(("correct", 6), ("wrong", 1), ("correct", 9), ("missing", 5))
    ]
    whole, cut, loop = strips(PAGE, [output(PAGE), output(PAGE[:70]), output(LOOPING)])
    assert whole == [("correct", 67)]
    assert [kind for kind, _ in cut] == ["correct", "missing"]
    assert sum(width for _, width in cut) == 67
    assert [kind for kind, _ in loop] == ["correct", "wrong", "looping", "missing"]
    assert sum(width for _, width in loop) == 100


def test_strips_need_neither_a_reference_nor_an_answer():
    lost = Output(case="page", verdict="unanswered")
    loop, empty, nothing = strips(None, [output(LOOPING), output(""), lost])
    assert [kind for kind, _ in loop] == ["unscored", "looping"]
    assert empty == nothing == []


def test_a_sweep_of_one_parameter_also_gives_a_picture(tmp_path):
    write_sweep(sweep_of(), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"index.html", "sweep.csv", "sweep.png"}
    assert PIL.Image.open(tmp_path / "sweep.png").width > 1000


def test_a_grid_leaves_no_picture_of_an_earlier_sweep(tmp_path):
    (tmp_path / "sweep.png").write_bytes(b"earlier")
    write_sweep(sweep_of(grid=True), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"index.html", "sweep.csv"}
