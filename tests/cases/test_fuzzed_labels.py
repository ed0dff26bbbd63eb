"""Damaged labels and tables get a result or a message. FUZZ_RUNS makes the run longer."""

import contextlib
import json
import os
import random
from pathlib import Path

import pytest

from harness.cases import limits
from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.cases.text_pairs import read_pairs
from harness.core.errors import UsageError
from tests.cases.pages_as_written import PAGES, TABLES, TEXT, jsonl

RUNS = int(os.environ.get("FUZZ_RUNS", "300"))
SEEDS = {
    **PAGES,
    **TABLES,
    "evalkit: t.tsv": "index\timage\tquestion\tA\tanswer\n1\ta.png\t?\tx\t['a', 'b']\n2\t1\t?\n",
    "rules: t.jsonl": jsonl(
        {"pdf": "a.png", "id": "x", "type": "order", "before": "a", "after": 1}
    ),
    "questions: t.jsonl": jsonl(
        {"id": 0, "image": "a.png", "gt": {"gt_parses": [{"question": "?", "answer": "a"}]}},
        {"id": 0, "image": ["a.png"], "page": 1, "answers": [{"answer": "a"}, "b"]},
    ),
}
PIECES = [*"\"'[]{}<>,;\t\n\r\\ \0-", "<![", "<!", "&#", "\\ud800", "\ufeff", "9" * 5000, "1e999"]
VALUES = [None, True, -1, 1.5, float("nan"), 10**400, "", "x", "\ud800", "\0", [], {}, [[]], [{}]]


def with_other_value(value, rng):
    if not (isinstance(value, list | dict) and value) or rng.random() < 0.15:
        return rng.choice([*VALUES, [value], [value, value], json.dumps(value)])
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_other_value(value[key], rng)
    return value


def damaged(text, rng):
    if rng.random() < 0.6:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(with_other_value(json.loads(text), rng))
    start = rng.randrange(len(text) + 1)
    end = min(start + rng.choice([0, 1, 5, 40]), len(text))
    piece = rng.choice([*PIECES, "", text[start:end]])
    return text[:start] + piece * rng.choice([1, 1, 2, 3000 if len(piece) < 50 else 1]) + text[end:]


def read_every_way(path):
    for read in (
        lambda: load_dataset(path),
        lambda: load_dataset("set"),
        lambda: read_pairs(path, Path("plain")),
        lambda: read_pairs(Path("plain"), Path("set")),
        lambda: read_pairs(path, path),
    ):
        with contextlib.suppress(UsageError):
            read()


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    Path("plain").mkdir()
    Path("set/a.png").write_bytes(draw_code("A", (64, 64)).read())
    Path("plain/a.txt").write_text(TEXT)


def test_damaged_files_never_give_a_traceback():
    for seed in range(RUNS):
        rng = random.Random(seed)
        name, text = rng.choice(list(SEEDS.items()))
        for _ in range(rng.randint(1, 3)):
            text = damaged(text, rng)
        path = Path("set", name.partition(": ")[2])
        path.write_text(text, errors="surrogatepass")
        try:
            read_every_way(path)
        except Exception as error:
            pytest.fail(f"Seed {seed}, {name}: {error!r}")
        path.unlink()


@pytest.mark.parametrize(
    ("name", "opening", "closing"),
    [("t.jsonl", '{"gt":', "}"), ("t.json", '[{"gt":', "}]"), ("a.xml", "<alto>", "</alto>")],
)
@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_is_refused(name, opening, closing, depth):
    Path(name).write_text(opening * depth + "1" + closing * depth)
    with pytest.raises(UsageError, match="more than 64 levels"):
        read_pairs(Path(name), Path("plain"))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("a.txt", limits.MAX_TEXT_BYTES),
        ("a.hocr", limits.MAX_XML_BYTES),
        ("t.csv", limits.MAX_FILE_BYTES),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(name, limit):
    with Path(name).open("wb") as file:
        file.truncate(limit + 2**20)
    with pytest.raises(UsageError, match=f"the limit is {limit // 2**20:,} MiB"):
        read_pairs(Path(name), Path("plain"))
