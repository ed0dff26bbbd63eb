"""Ground truth in annotation tools' layouts, and advice that works when it is followed."""

import csv
import io
import json
import re
import shlex
from pathlib import Path

import pytest

from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.core.errors import UsageError
from tests.toy_server import serving

PNG = draw_code("A").read()


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in {"data/a.png": PNG, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


def line(text, top, custom=""):
    points = f"0,{top} 90,{top} 90,{top + 9} 0,{top + 9}"
    return f'<TextLine {custom}><Coords points="{points}"/>{says(text)}</TextLine>'


def says(text):
    return f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv>"


def page(*parts):
    namespace = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"
    return f'<PcGts xmlns="{namespace}"><Page imageFilename="a.png">{"".join(parts)}</Page></PcGts>'


def region(name, *parts):
    return f'<TextRegion id="{name}">{"".join(parts)}</TextRegion>'


def block(name, text, more=""):
    words = "<SP/>".join(f'<String CONTENT="{word}"/>' for word in text.split())
    return f'<TextBlock ID="{name}" {more}><TextLine>{words}</TextLine></TextBlock>'


def alto(*blocks, order=""):
    return f"<alto>{order}<Layout><Page>{''.join(blocks)}</Page></Layout></alto>"


ORDER = (
    '<ReadingOrder><OrderedGroup><RegionRefIndexed index="10" regionRef="b"/>'
    '<RegionRefIndexed index="9" regionRef="a"/></OrderedGroup></ReadingOrder>'
)
ALTO_ORDER = '<ReadingOrder><ElementRef REF="a"/><ElementRef REF="b"/></ReadingOrder>'
BOXES = [
    {"transcription": "Quay 4", "points": [[0, 20], [90, 20], [90, 29], [0, 29]]},
    {"transcription": "###", "points": [[0, 40], [90, 40], [90, 49], [0, 49]]},
    {"transcription": "Ferry, at nine", "points": [[0, 0], [90, 0], [90, 9], [0, 9]]},
]
ICDAR = "\ufeff0,20,90,20,90,29,0,29,Quay 4\r\n0,0,90,0,90,9,0,9,Ferry, at nine\r\n"
LAYOUTS = {
    "reading order": {
        "data/a.xml": page(ORDER, region("b", says("Quay 4")), region("a", says("Ferry, at nine")))
    },
    "lines as drawn": {
        "data/a.xml": page(region("a", line("Quay 4", 20), line("Ferry, at nine", 0)))
    },
    "named image": {"data/page/0001.xml": page(region("a", says("Ferry, at nine\nQuay 4")))},
    "alto chain": {
        "data/a.xml": alto(block("b", "Quay 4"), block("a", "Ferry, at nine", 'IDNEXT="b"'))
    },
    "alto order": {
        "data/a.xml": alto(block("b", "Quay 4"), block("a", "Ferry, at nine"), order=ALTO_ORDER)
    },
    "icdar": {"data/gt/gt_a.txt": ICDAR},
    "sroie": {"data/box/a.csv": ICDAR},
    "paddle": {"data/Label.txt": f"data/a.png\t{json.dumps(BOXES)}\n"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_page_is_read_in_reading_order(layout, write, command):
    write(LAYOUTS[layout] | {"answer.txt": "Ferry, at nine Quay 4"})
    assert [case.reference for case in load_dataset("data")] == ["Ferry, at nine\nQuay 4"]
    if layout != "paddle":
        [labels] = LAYOUTS[layout]
        printed = command("score", "--reference", labels, "--hypothesis", "answer.txt", "--json")[1]
        assert json.loads(printed)["cer"] == 0


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    ("label", "text"), [(json.dumps(BOXES), "Ferry, at nine\nQuay 4"), ('A 5" nail', 'A 5" nail')]
)
def test_a_label_list_is_the_same_once_a_spreadsheet_has_saved_it(label, text, quoting, write):
    saved = io.StringIO()
    csv.writer(saved, delimiter="\t", quoting=quoting).writerow(["a.png", label])
    write({"data/labels.txt": saved.getvalue()})
    assert [case.reference for case in load_dataset("data/labels.txt")] == [text]


def test_a_label_keeps_quotes_of_its_own(write):
    write({"data/labels.txt": 'a.png\t"Stop"\n'})
    assert load_dataset("data/labels.txt")[0].reference == '"Stop"'


def test_an_empty_label_file_is_named(write, caplog):
    write({"data/a.xml": "", "labels.txt": ""})
    assert load_dataset("data")[0].reference is None
    assert "a.xml" in caplog.text
    with pytest.raises(UsageError, match=r"labels\.txt.*is empty"):
        load_dataset("labels.txt")


def test_a_table_of_figures_is_no_box_file(write):
    text = "1990,4,7,1,9,2,2,8,wet\n1991,3,3,5,1,9,9,0,dry"
    write({"data/a.txt": text})
    assert load_dataset("data")[0].reference == text


def test_a_conversations_last_answer_is_the_reference_and_is_not_sent(write):
    said = ["<image>\nWhat is it?", "A sign.", "Read it.", "No dogs"]
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(said)]
    write({"data/train.json": json.dumps([{"id": 1, "image": "a.png", "conversations": turns}])})
    [case] = load_dataset("data/train.json")
    first, *later = case.request("", 1).messages
    assert (case.reference, first.parts) == ("No dogs", (*case.images, "What is it?"))
    assert [turn.parts for turn in later] == [("A sign.",), ("Read it.",)]


@pytest.mark.parametrize(
    "table",
    [
        "a.png,No dogs\n",
        "7;No dogs;a.png\n",
        "Scan,Truth\na.png,No dogs\n",
        "x|Words\na.png|No dogs\n",
    ],
)
def test_advice_on_a_table_works(table, write, caplog):
    columns = {}
    for _ in range(3):
        write({"data/list.csv": table})
        caplog.clear()
        try:
            [case] = load_dataset("data/list.csv", columns=columns)
            advice = caplog.text
        except UsageError as error:
            advice = str(error)
        if header := re.search("first line '(.*)'", advice):
            table = f"{header[1]}\n{table}"
        elif option := re.search(r"--column (\S+=\w+)", advice):
            columns.update([shlex.split(option[1])[0].split("=")])
    assert case.reference == "No dogs"


def test_a_dataset_with_no_reference_says_so_once(write, command):
    write({"data/b.png": draw_code("B").read()})
    with serving() as server:
        flags = ("--engine", server.url, "--model", "toy", "--scenario", "ocr")
        printed = command("run", *flags, "--dataset", "data")[1]
    assert printed.count("No case has a reference text") == 1


def test_a_conversation_takes_its_rows_limits_and_passes_over_empty_cells(write):
    turns = [{"from": "human", "value": "<image>Read it."}, {"from": "gpt", "value": "No dogs"}]
    row = {"image": "a.png", "conversations": turns, "longest_edge": 512, "temperature": None}
    write({"data/train.json": json.dumps([row | {"max_tokens": 9}])})
    [case] = load_dataset("data/train.json")
    assert (case.longest_edge, case.max_tokens, case.body) == (512, 9, None)
