import base64
import codecs
import csv
import io
import json

import pandas as pd
import PIL.Image
import pytest

from harness.cases import limits
from harness.cases.datasets import load_dataset
from harness.cases.images import open_upright, png
from harness.cases.pasted.reading import read_body
from harness.core.errors import UsageError
from harness.judge.scores import score

TEXTS = {"a": 'Café "Zoë", 3,50 €;\nsecond line', "b": "007", "c": "NA"}
COLOURS = {"a": (255, 0, 0), "b": (0, 255, 0), "c": (0, 0, 255)}
READINGS = {(255, 0, 0): "Cafe Zoe, 3,50", (0, 255, 0): "007", (0, 0, 255): "N/A"}
ROWS = [(f"pics/{name}.png", text) for name, text in TEXTS.items()]


def picture(name):
    return png(PIL.Image.new("RGB", (40, 30), COLOURS[name])).read()


def encoded(name):
    return base64.b64encode(picture(name)).decode()


def body(name):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(name)}"}}
    return {"messages": [{"role": "user", "content": [image, {"type": "text", "text": "Read"}]}]}


def delimited(rows=ROWS, header=("image", "reference"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return out.getvalue()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def scores(cases):
    """What a model that answers by an image's colour would score."""
    colours = [open_upright(case.images[0].read()).getpixel((5, 5)) for case in cases]
    return [
        (case.reference, score(READINGS[colour], case.reference))
        for case, colour in zip(cases, colours, strict=True)
    ]


EXPECTED = [(text, score(READINGS[COLOURS[name]], text)) for name, text in TEXTS.items()]


@pytest.fixture
def folder(tmp_path):
    for name in TEXTS:
        save(tmp_path / "pics" / f"{name}.png", picture(name))
    return tmp_path


def pages(path, **options):
    first, *rest = (PIL.Image.open(io.BytesIO(picture(name))) for name in TEXTS)
    if path.suffix == ".pdf":  # Pillow stores only palette images without loss
        first, *rest = (page.quantize() for page in (first, *rest))
    first.save(path, save_all=True, append_images=rest, **options)
    return path


def tesstrain(folder):
    for name, text in TEXTS.items():
        save(folder / "set" / f"{name}.bin.PNG", picture(name))
        save(folder / "set" / f"{name}.GT.TXT", text.replace("\n", "\r\n").encode("utf-16"))
    save(folder / "set" / "._a.png", b"resource fork")
    return folder / "set"


def imagefolder(folder):
    rows = [{"file_name": f"{name}.png", "text": text} for name, text in TEXTS.items()]
    save(folder / "pics" / "metadata.jsonl", jsonl(rows))
    return folder


def parquet(folder):
    images = [{"bytes": picture("a"), "path": None}, {"bytes": picture("b"), "path": "b.png"}]
    images.append({"bytes": None, "path": "pics/c.png"})
    pd.DataFrame({"image": images, "text": list(TEXTS.values())}).to_parquet(folder / "t.parquet")
    return folder / "t.parquet"


def multipage(suffix):
    def make(folder):
        save(folder / "doc.txt", "".join(f"{text}\n\f" for text in TEXTS.values()))
        return pages(folder / f"doc{suffix}")

    return make


def table(name, content):
    return lambda folder: save(folder / name, content)


FORMATS = {
    "tesstrain": tesstrain,
    "imagefolder": imagefolder,
    "parquet": parquet,
    "pdf": multipage(".pdf"),
    "tiff": multipage(".tif"),
    "csv": table("t.csv", delimited()),
    "folder with a table": lambda folder: save(folder / "labels.csv", delimited()).parent,
    "tsv": table("t.tsv", delimited(delimiter="\t")),
    "jsonl": table("t.jsonl", jsonl({"image": i, "reference": t} for i, t in ROWS)),
    "json": table("t.json", json.dumps([{"images": [i], "gt": t} for i, t in ROWS], indent=1)),
    "vlmevalkit": table(
        "t.tsv",
        delimited(
            [(n, encoded(name), "Read", repr([t])) for n, (name, t) in enumerate(TEXTS.items())],
            ("index", "image", "question", "answer"),
            delimiter="\t",
        ),
    ),
    "openai batch": table(
        "t.jsonl",
        jsonl({"custom_id": n, "body": body(n), "reference": t} for n, t in TEXTS.items()),
    ),
    "utf-8 mark": table("t.csv", codecs.BOM_UTF8 + delimited().encode()),
    "utf-16": table("t.txt", delimited(delimiter="\t").encode("utf-16")),
    "windows": table("T.CSV", delimited(delimiter=";").replace("\n", "\r\n")),
    "padded": table("t.csv", delimited().replace("007", "007\0\0")),
    "headers": table("t.csv", delimited(header=(" File Name", "GROUND-TRUTH "))),
    "title": table("t.csv", "Scans, March\n\n" + delimited([(), *ROWS, ("", "")])),
    "backslashes": table("t.csv", delimited().replace("pics/", ".\\PICS\\")),
    "another machine": table("t.csv", delimited().replace("pics/", "C:\\work\\pics\\")),
}


@pytest.mark.parametrize("form", FORMATS)
def test_one_set_of_cases_scores_the_same_in_every_form(form, folder):
    cases = load_dataset(FORMATS[form](folder))
    assert scores(cases) == EXPECTED
    assert len({case.name for case in cases}) == 3
    assert all(image.data is None for case in cases for image in case.images)


def test_images_without_text_have_no_reference_and_clean_ones_are_not_copied(folder):
    (case,) = load_dataset(folder / "pics" / "a.png")
    assert (case.name, case.reference) == ("a", None)
    assert case.images[0].path == (folder / "pics" / "a.png").resolve()
    assert [case.name for case in load_dataset(folder)] == ["pics/a", "pics/b", "pics/c"]


def test_a_changed_file_is_not_answered_from_the_cache(tmp_path):
    seen = []
    for grey in (10, 200):
        PIL.Image.new("L", (8, 8), grey).save(tmp_path / "a.png")
        seen.append(load_dataset(tmp_path)[0].images[0])
    assert seen[0].digest != seen[1].digest
    assert open_upright(seen[1].read()).getpixel((0, 0)) == (200, 200, 200)


def test_columns_can_be_named_and_are_never_guessed_between(folder):
    rows = [(image, "wrong", text) for image, text in ROWS]
    path = save(folder / "t.csv", delimited(rows, ("Scan", "answer", "expected")))
    with pytest.raises(UsageError, match="could be column 'expected' or 'answer'"):
        load_dataset(path, columns={"image": "Scan"})
    with pytest.raises(UsageError, match="Did you mean scan"):
        load_dataset(path, columns={"image": "scna"})
    assert (
        scores(load_dataset(path, columns={"image": "Scan", "reference": "expected"})) == EXPECTED
    )


def test_every_problem_is_listed_at_once_with_its_file_and_line(folder):
    save(folder / "cut.png", picture("a")[:-30])
    save(folder / "page.jpg", "<html>")
    text = (
        "name,image,reference,max_tokens\nok,pics/a.png,fine\nb,gone.png,x\nc,cut.png,x\n"
        'd,page.jpg,x\ne,pics/b.png,x,many\nf,pics/b.png,x,1,2\ng,pics/b.png,"x\n'
    )
    with pytest.raises(UsageError) as raised:
        load_dataset(save(folder / "t.csv", text))
    head, *found = str(raised.value).splitlines()
    assert head == "6 problems:"
    causes = [
        "not exist",
        "damaged",
        "not a readable",
        "whole number",
        "5 cells",
        "quote",
    ]
    for line, (problem, cause) in enumerate(zip(found, causes, strict=True), 3):
        assert f"t.csv, line {line}:" in problem
        assert cause in problem


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "pics/a.png,hello\n", "No header row"),
        ("t.csv", "image,reference\n", "has no cases"),
        ("t.csv", "image,text,text\n", "two columns"),
        ("t.csv", "image,text\npics/a.png,é\n".encode() + b"pics/b.png,\xe9\n", "Line 3 is not"),
        ("t.jsonl", '{"image": "pics/a.png"}\n{"image": \n', "line 2: The JSON is broken"),
        ("t.parquet", "version https://git-lfs", "git lfs pull"),
        ("t.xlsx", "PK", "Save the sheet as CSV"),
        ("t.pdf", "%PDF-1.4 and no more", "PDF cannot be opened"),
        ("t.png", "", "is empty"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(folder, name, content, cause):
    with pytest.raises(UsageError, match=cause):
        load_dataset(save(folder / name, content))


def test_a_table_that_a_folder_does_not_use_is_named(folder, caplog):
    save(folder / "labels.csv", "pics/a.png,no header\n")
    assert len(load_dataset(folder)) == 3
    assert "labels.csv" in caplog.text


def test_a_text_file_without_its_image_is_a_problem(folder):
    save(folder / "pics" / "d.gt.txt", "lost")
    with pytest.raises(UsageError, match=r"d\.gt\.txt: No image"):
        load_dataset(folder)


def test_a_tsv_written_without_quoting_keeps_its_quotes(folder):
    path = save(folder / "t.tsv", 'image\ttext\npics/a.png\t"Stop," she said\n')
    assert load_dataset(path)[0].reference == '"Stop," she said'


def test_vlmevalkit_rows_share_images_and_list_their_options(tmp_path):
    rows = [(1, 2, "Which?", "red", "blue", "A"), (2, [encoded("a"), encoded("b")], "Both?")]
    header = ("index", "image", "question", "A", "B", "answer")
    first, second = load_dataset(save(tmp_path / "t.tsv", delimited(rows, header, delimiter="\t")))
    assert first.images == second.images
    assert len(first.images) == 2
    assert first.prompt == "Which?\nA. red\nB. blue"


def test_olmocr_checks_are_grouped_by_page_and_other_types_are_kept(tmp_path):
    (tmp_path / "pdfs").mkdir()
    pages(tmp_path / "pdfs" / "doc.pdf")
    rows = [
        {"page": 2, "id": "x", "type": "absent", "text": "7", "max_diffs": 1, "last_n": 20},
        {"page": 1, "id": "y", "type": "order", "before": "a", "after": "b"},
        {"page": 2, "id": "z", "type": "table", "cell": "1"},
    ]
    save(tmp_path / "checks.jsonl", jsonl({"pdf": "doc.pdf", **row} for row in rows))
    second, first = load_dataset(tmp_path, dpi=144)
    assert (second.name, second.reference, second.images[0].width) == ("doc-p2", None, 80)
    found = [(rule.kind, rule.text, rule.max_diffs, rule.last_n) for rule in second.rules]
    assert found == [("absent", "7", 1, 20), ("unsupported", "table", 0, None)]
    assert (first.rules[0].text, first.rules[0].then) == ("a", "b")


def test_limits_refuse_before_the_work(tmp_path, monkeypatch):
    poster = pages(tmp_path / "poster.pdf", resolution=1)
    with pytest.raises(UsageError, match="48000 x 36000 pixels"):
        load_dataset(poster, dpi=1200)
    monkeypatch.setattr(limits, "MAX_PAGES", 2)
    with pytest.raises(UsageError, match="3 pages, and the limit is 2"):
        load_dataset(poster)
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(limits.MAX_IMAGE_BYTES + 2**20)
    with pytest.raises(UsageError, match="1,025 MiB"):
        load_dataset(tmp_path / "huge.png")
    limits.check_pixels(7016, 9921)  # A3 at 600 DPI


@pytest.mark.parametrize(
    "pasted",
    [
        "{json}",
        "It crashes on:\n```json\n{json}\n```\nAny idea?",
        "curl localhost:8080/v1/chat/completions \\\n -H 'Content-Type: text' -d '{json}'",
        "payload = {python}",
    ],
)
def test_a_pasted_body_is_found_in_its_wrapping(tmp_path, pasted):
    sent = {**body("a"), "stream": True, "mirostat": 2}
    text = pasted.format(json=json.dumps(sent, indent=2), python=repr(sent))
    request, _ = read_body(save(tmp_path / "request.json", text.encode("utf-16")))
    assert request.stream
    assert request.images[0].read() == picture("a")
    assert request.written.uncarried == ("mirostat",)
