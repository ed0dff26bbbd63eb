"""Ground truth is read rightly or refused, and never misread in silence."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.cases.text_pairs import read_pairs
from harness.core.errors import UsageError
from harness.judge.scores import combined
from tests.cases.pages_as_written import CELLS, LINES, PAGES, TABLES, TEXT, jsonl

PNG = draw_code("A").read()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"a.png": PNG, "plain/a.txt": TEXT})


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def case_of(columns=None, **cells):
    write({"t.jsonl": jsonl({"image": "a.png", **cells})})
    [case] = load_dataset("t.jsonl", columns=columns)
    return case


def pairs(reference, hypothesis, /, **columns):
    found = read_pairs(Path(reference), Path(hypothesis), columns=columns)
    return [(*pair.references, pair.hypothesis) for pair in found]


def words(found):
    return [[text.split() for text in pair] for pair in found]


@pytest.mark.parametrize("name", [*PAGES, *TABLES])
def test_every_format_is_read_on_either_side_as_a_file_and_in_a_folder(name):
    path = f"saved/{name.partition(': ')[2]}"
    write({path: (PAGES | TABLES)[name]})
    for sides in ((path, "plain"), ("saved", "plain"), (path, "plain/a.txt")):
        assert words(pairs(*sides)) == words(pairs(*sides[::-1])) == words([(TEXT, TEXT)])


def test_parquet_shards_a_document_and_an_image_are_sides_too():
    Path("set/data").mkdir(parents=True)
    rows = {"image": [{"bytes": PNG, "path": "a.png"}], "text": [TEXT]}
    pd.DataFrame(rows).to_parquet("set/data/test-0.parquet")
    write({"a.gt.txt": TEXT, "doc.txt": "one\ftwo\f", "out/doc-p1.md": "1", "out/doc-p2.md": "2"})
    assert pairs("set", "plain") == pairs("a.png", "plain") == [(TEXT, TEXT)]
    assert pairs("doc.txt", "out") == [("one", "1"), ("two", "2")]


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("spelled", [lambda cell: cell, json.dumps, repr])
def test_a_wrapper_in_a_cell_stands_for_its_text(cell, spelled):
    assert case_of(ground_truth=spelled(CELLS[cell])).reference.split() == TEXT.split()


@pytest.mark.parametrize(
    "cells",
    [
        {"answers": ["3 March", "03/03", "3 March"]},
        {"answer": "['3 March', '03/03']"},
        {"answer": "['3 March' '03/03']"},
        {"answers": [{"answer": "3 March", "answer_id": 1}, {"answer": "03/03"}]},
        {"question": "When?", "label": '["3 March", "03/03"]'},
        {"gt": {"gt_parses": [{"question": "When?", "answer": a} for a in ("3 March", "03/03")]}},
    ],
)
def test_lists_of_accepted_answers(cells):
    case = case_of(**cells)
    assert case.accepted == ("3 March", "03/03")
    assert case.prompt == ("When?" if "When?" in str(cells) else None)


@pytest.mark.parametrize(
    ("header", "more"),
    [
        ("answer", {"question": "What is the predicted date?"}),
        ("answer", {"question": "When?", "format": "Str"}),
        ("answers", {"question": "When was the dictionary printed?"}),
    ],
)
def test_a_list_is_not_taken_for_json_that_nobody_asked_for(header, more):
    assert case_of(**{header: "['3 March', '03/03']"}, **more).accepted == ("3 March", "03/03")


@pytest.mark.parametrize("header", ["qid", "question"])
def test_unnamed_rows_in_another_order_are_not_paired_by_place(header):
    rows = [{header: "first", "answer": "a"}, {header: "second", "answer": "b"}]
    said = [{header: row[header], "prediction": row["answer"]} for row in rows]
    write({"t.jsonl": jsonl(*rows), "same.jsonl": jsonl(*said), "h.jsonl": jsonl(*said[::-1])})
    with pytest.raises(UsageError, match=f"--column name={header}"):
        pairs("t.jsonl", "h.jsonl")
    right = [("a", "a"), ("b", "b")]
    assert pairs("t.jsonl", "h.jsonl", name=header) == pairs("t.jsonl", "same.jsonl") == right


def test_the_best_answer_counts_and_anls_forgives_less_than_half():
    near, far, right = (harness.score(t, ["3 March", "03/03"]) for t in ("03/08", "May", "3 march"))
    assert (near.cer, near.anls, near.exact) == (0.2, 0.8, 0)
    assert (far.anls, harness.score("ab", "ax").anls) == (0, 0)
    assert (right.cer, right.anls, right.exact) == (0, 1, 1)
    whole = combined([near, far, right])
    assert (whole.anls, whole.exact) == pytest.approx((0.6, 1 / 3))


@pytest.mark.parametrize("text", ["[1]", "[0, 5]", "{x | x > 0}", '[sic] "No"', "{'a', 'b'}"])
def test_text_in_brackets_is_text(text):
    assert case_of(text=text).accepted == (text,)


def test_json_that_the_prompt_asks_for_is_the_answer():
    answer = '[{"bbox_2d": [1, 2, 3, 4], "text": "Quay"}]'
    assert case_of(prompt="Give each line as JSON.", answer=answer).reference == answer
    write({"a.gt.txt": answer})  # the card's prompt may or may not ask for it
    assert case_of(answer=answer).accepted == load_dataset("a.png")[0].accepted == ("Quay", answer)
    write({"t.jsonl": jsonl({"prompt": "As JSON.", "answer": answer, "prediction": answer})})
    assert pairs("t.jsonl", "t.jsonl") == [(answer, answer)]


@pytest.mark.parametrize(
    ("cells", "advice", "reference"),
    [
        ({"text": LINES}, "lines", TEXT),
        ({"text": LINES}, "answers", LINES[0]),
        ({"gt": '{"total": "5"}'}, "verbatim", '{"total": "5"}'),
        ({"gt": {"total": "5"}}, "verbatim", '{"total": "5"}'),
        ({"gt": '[["a", "b"]]'}, "verbatim", '[["a", "b"]]'),
    ],
)
def test_a_structure_that_is_not_understood_gets_advice_that_works(cells, advice, reference):
    with pytest.raises(UsageError) as raised:
        case_of(**cells)
    option = shlex.split(re.search(rf"--column ({advice}=\w+)", str(raised.value))[1])[0]
    assert case_of(dict([option.split("=")]), **cells).reference == reference


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"gt": '{"gt_parse": {"menu": [{"nm": "Tea"}]}}'}, "Donut's gt_parse"),
        ({"gt": '{"gt_parse": {"text_sequence": "cut'}, "JSON of the reference"),
        ({"gt": {"text_lines": ["a", "b"]}}, "not known"),
        ({"gt": {"pages": [{"words": ["a"]}]}}, "not known"),
        ({"text": "said", "label": "true"}, "could be column"),
        ({"answer": "said", "text": "true"}, "could be column"),
        ({"text": "said", "page_gt": "true"}, "could be column"),
        ({"prompt": ["One?", "Two?"], "answer": "a"}, "not text"),
    ],
)
def test_what_could_be_misread_is_refused(cells, cause):
    with pytest.raises(UsageError, match=cause):
        case_of(**cells)


@pytest.mark.parametrize("truth", ["Ground Truth", "gt_text", "correctAnswer", "gold", "text_gt"])
@pytest.mark.parametrize("output", ["text", "answer", "transcription", "ocr_text", "model_answer"])
def test_a_saved_output_is_not_taken_for_the_truth(truth, output):
    assert case_of(**{output: "said", truth: "true"}).reference == "true"
    assert pairs("t.jsonl", "t.jsonl") == [("true", "said")]


def test_a_copy_of_the_truth_is_not_taken_for_the_output():
    write({"gt.csv": "id,answer\n1,true\n", "out.csv": "id,answer,llava\n1,true,said\n"})
    with pytest.raises(UsageError, match=r"may be in 'llava'.*--column hypothesis"):
        pairs("gt.csv", "out.csv")
    assert pairs("gt.csv", "out.csv", hypothesis="llava") == [("true", "said")]


@pytest.mark.parametrize("name", ["a.json", "a.xml", "a.box"])
def test_a_page_in_an_unknown_layout_is_never_scored(name):
    content = {"a.json": '{"form": [{"x": 1}]}', "a.xml": "<document/>", "a.box": "F 1 2 3 4 0"}
    write({f"saved/{name}": content[name], "saved/b.txt": "", "plain/b.txt": ""})
    for sides in (("saved", "plain"), (f"saved/{name}", "plain/a.txt")):
        for one, other in (sides, sides[::-1]):
            with pytest.raises(UsageError, match=rf"{name}.* not known"):
                pairs(one, other)


def test_a_model_that_loops_on_a_bracket_is_scored():
    write({"said.txt": '{"a":' * 5000})
    assert pairs("plain/a.txt", "said.txt") == [(TEXT, '{"a":' * 5000)]


def test_repeated_ids_are_numbered_and_matched_by_their_questions_or_their_order():
    rows = [{"id": 0, "image": "a.png", "question": q, "answers": q.upper()} for q in "xyz"]
    said = [{"id": 0, "question": q, "output": q} for q in "zxy"]
    write({"gt.jsonl": jsonl(*rows), "shuffled.jsonl": jsonl(*said)})
    write({"bare.csv": "id,output\n0,x\n0,y\n0,z\n", "short.csv": "id,output\n0,x\n0,y\n"})
    assert [case.name for case in load_dataset("gt.jsonl")] == ["0", "0-2", "0-3"]
    right = [("X", "x"), ("Y", "y"), ("Z", "z")]
    assert pairs("gt.jsonl", "shuffled.jsonl") == pairs("gt.jsonl", "bare.csv") == right
    with pytest.raises(UsageError, match="is also that of"):
        pairs("gt.jsonl", "short.csv")


def test_rules_are_no_reference_text():
    write({"rules.jsonl": jsonl({"pdf": "a.pdf", "id": "a", "type": "absent", "text": "7"})})
    with pytest.raises(UsageError, match="lists rules"):
        pairs("rules.jsonl", "plain")


@pytest.mark.parametrize("cell", ["[2019, 20.50]", "[2019 20.50]"])
def test_numbers_in_brackets_are_answers_or_one_text_as_the_user_says(cell):
    with pytest.raises(UsageError, match=r"answers=answer or --column verbatim=answer"):
        case_of(question="When?", answer=cell)
    assert case_of({"verbatim": "answer"}, answer=cell).accepted == (cell,)
    assert case_of({"answers": "answer"}, answer=cell).accepted == ("2019", "20.50")
    assert case_of(answers=cell).accepted == ("2019", "20.50")
    assert case_of(question="Give the box as JSON.", answer=cell).accepted == (cell,)


@pytest.mark.parametrize(
    "cells",
    [
        *({"reference": nothing} for nothing in (None, float("nan"), [], [None])),
        {"conversations": [{"from": "human", "value": "Read it."}]},
    ],
)
def test_a_null_reference_is_no_blank_page(cells):
    assert case_of(**cells).reference is None
    with pytest.raises(UsageError, match="line 1: It has no reference"):
        pairs("t.jsonl", "plain")


def test_an_empty_reference_is_a_blank_page_where_it_cannot_stand_for_null():
    write({"t.jsonl": jsonl({"image": "a.png", "gt": ""}), "t.csv": "image,gt\na.png,\n"})
    assert pairs("t.jsonl", "plain") == pairs("t.csv", "plain", verbatim="gt") == [("", TEXT)]
    with pytest.raises(UsageError, match="may be unknown, or a blank page"):
        pairs("t.csv", "plain")


def test_a_flat_rows_fields_keep_their_spelling():
    body = {"messages": [{"role": "user", "content": "Hi"}], "maxTokens": 5, "max_tokens": 7}
    write({"t.jsonl": jsonl({"Case ID": "hi", "Ground Truth": "Hello", "X-Trace": 1, **body})})
    [case] = load_dataset("t.jsonl")
    assert (case.name, case.reference) == ("hi", "Hello")
    assert case.body.written.body == body | {"X-Trace": 1}
