"""No encoding is guessed: a file is read as it was written, or the message says how to name it."""

import json
from pathlib import Path

import pytest

import harness
from harness.cases.codes import draw_code
from harness.cases.datasets import load_dataset
from harness.core.errors import UsageError
from harness.core.settings import read_settings
from tests.toy_server import serving

LEGACY = {
    "cp1250": "Příliš žluťoučký kůň",
    "cp1254": "İşçi, ağaç yeşil",
    "windows-1251": "Паром отходит в семь",
    "cp932": "フェリーは七時に出ます",
    "latin-1": "Größe: 5 m²",
    "utf-16-be": "Quay 4",
    "utf-16-le": "Quay 4",
}
CZECH = LEGACY["cp1250"]
SCORE = ("score", "--reference", "a.gt.txt", "--hypothesis", "said.txt", "--json")


@pytest.fixture(autouse=True)
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").write_bytes(draw_code("A").read())
    Path("a.gt.txt").write_text(CZECH, "cp1250")
    Path("said.txt").write_text(CZECH, "utf-8")


@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_file_is_read_only_once_its_encoding_is_named(encoding):
    Path("a.gt.txt").write_text(LEGACY[encoding], encoding)
    with pytest.raises(UsageError, match=r"a\.gt\.txt: .*(not UTF-8|NUL).*--encoding NAME"):
        load_dataset("a.png")
    assert load_dataset("a.png", encoding=encoding)[0].reference == LEGACY[encoding]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_wins_over_the_named_encoding(encoding):
    Path("a.gt.txt").write_text(f"\ufeff{CZECH}", encoding)
    assert load_dataset("a.png", encoding="cp1251")[0].reference == CZECH


def test_a_legacy_table_in_a_folder_is_not_passed_over():
    Path("labels.csv").write_text(f"image,text\na.png,{CZECH}\n", "cp1250")
    with pytest.raises(UsageError, match=r"labels\.csv: Line 2 is not UTF-8"):
        load_dataset(".")
    assert load_dataset(".", encoding="cp1250")[0].reference == CZECH


def test_xml_declares_its_own_encoding():
    Path("a.gt.txt").unlink()
    line = f'<TextLine><String CONTENT="{LEGACY["cp932"]}"/></TextLine>'
    xml = f'<?xml version="1.0" encoding="Shift_JIS"?><alto><Page>{line}</Page></alto>'
    Path("a.xml").write_text(xml, "cp932")
    assert load_dataset("a.png")[0].reference == LEGACY["cp932"]


def test_answers_in_utf_8_stay_so_beside_a_legacy_reference(command):
    assert json.loads(command(*SCORE, "--encoding", "cp1250")[1])["cer"] == 0
    Path("harness.toml").write_text('encoding = "cp1250"')
    assert json.loads(command(*SCORE)[1])["cer"] == 0


@pytest.mark.parametrize("name", ["klingon", "base64", "undefined"])
def test_an_unknown_encoding_is_named(name):
    with pytest.raises(UsageError, match=f"Unknown encoding '{name}'"):
        load_dataset("a.png", encoding=name)


def test_settings_are_utf_8_or_marked():
    Path("harness.toml").write_text(f'baseline = "{CZECH}"', "utf-16")
    assert read_settings(None)[0].baseline == CZECH
    Path("harness.toml").write_text(f'\nbaseline = "{CZECH}"', "cp1250")
    with pytest.raises(UsageError, match=r"harness\.toml: Line 2 is not UTF-8"):
        read_settings(None)


@pytest.mark.parametrize("settings", ["", 'encoding = "cp1250"', '[[matrix]]\nencoding = "cp1250"'])
def test_a_run_takes_the_encoding_from_its_call_or_its_settings(settings):
    Path("harness.toml").write_text(settings)
    named = {} if settings else {"encoding": "cp1250"}
    with serving() as server:
        run = harness.run(engine=server.url, model="toy", scenario="ocr", dataset="a.png", **named)
    assert run.checks[0].evidence.expected == CZECH
