import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from harness.cli import build_app
from harness.core.errors import UsageError

FILES = {
    "truth/a.gt.txt": "the cat sat",
    "truth/b.gt.txt": "no",
    "truth/a.txt": "the bat sat",
    "truth/b.txt": "no " * 21,
    "out/A.png.txt": "the bat sat",
    "out/b.md": "no " * 21,
    "truth.csv": "File Name;Text\nscans\\a.png;the cat sat\nscans\\b.png;no\n",
    "out.jsonl": f'{{"id": "b", "output": "{"no " * 21}"}}\n{{"id": "a", "output": "the bat sat"}}',
    "both.tsv": f"answer\tprediction\nthe cat sat\tthe bat sat\nno\t{'no ' * 21}\n",
    "odd.csv": "name,gt,said\n\x1b[2Ja,one,\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)


def run(reference, hypothesis, *more):
    words = ["score", "--reference", reference, "--hypothesis", hypothesis, *more]
    return CliRunner().invoke(build_app(("score",)), words, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    "paths",
    [
        ("truth", "out"),
        ("truth", "truth"),
        ("truth.csv", "out"),
        ("truth", "out.jsonl"),
        ("truth.csv", "out.jsonl"),
        ("both.tsv", "both.tsv"),
    ],
)
def test_folders_and_tables_give_the_same_totals(paths):
    result = json.loads(run(*paths, "--json"))
    assert (result["cer"], result["wer"], result["repeats"]) == (61 / 13, 21 / 4, 20)
    assert [case["cer"] for case in result["cases"]] == [1 / 11, 30]


def test_the_table_shows_each_case_its_loop_and_the_total():
    assert run("truth", "out").splitlines() == [
        "case       CER      WER  repeats     ANLS    exact",
        "a       0.0909   0.3333        0   0.9091   0.0000",
        "b      30.0000  20.0000       20   0.0000   0.0000  21 copies of 'no' from character 0",
        "all 2   4.6923   5.2500       20   0.4545   0.0000",
    ]


def test_named_columns_an_empty_answer_and_a_name_with_an_escape():
    output = run("odd.csv", "odd.csv", "--column", "hypothesis=said")
    assert "1.0000" in output
    assert "\x1b" not in output


def test_what_has_no_partner_is_listed(tmp_path):
    (tmp_path / "out" / "b.md").rename(tmp_path / "out" / "c.md")
    with pytest.raises(UsageError, match=r"(?s)2 problems.*called 'b'.*called 'c'"):
        run("truth", "out")
    with pytest.raises(UsageError, match=r"gone\.txt: Cannot read"):
        run("gone.txt", "out/c.md")
    with pytest.raises(UsageError, match="--column hypothesis=HEADER"):
        run("odd.csv", "odd.csv")


def test_texts_too_long_to_align_are_refused(tmp_path):
    (tmp_path / "book.txt").write_text("x" * 1_000_001)
    with pytest.raises(UsageError, match="page by page"):
        run("book.txt", "book.txt")


def output_and_imports(*words):
    command = [sys.executable, "-X", "importtime", "-c", "from harness.cli import main; main()"]
    done = subprocess.run([*command, *words], capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


HEAVY = {"mlx", "torch", "transformers", "llama_cpp", "pandas", "numpy"}


def test_two_files_are_scored_without_any_engine_library():
    words = ["score", "--reference", "truth/a.gt.txt", "--hypothesis", "truth/a.txt", "--json"]
    output, imported = output_and_imports(*words)
    assert json.loads(output)["cer"] == 1 / 11
    assert "jiwer" in imported
    assert not imported & HEAVY


def test_the_help_needs_no_engine_library():
    output, imported = output_and_imports("--help")
    assert "bisect" in output
    assert "typer" in imported
    assert not imported & HEAVY
