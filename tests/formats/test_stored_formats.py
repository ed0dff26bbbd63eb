"""Files as each format wrote them. They are never regenerated: users still have such files."""

import json
import tomllib
from pathlib import Path

import pytest

from harness.core.cards import read_card
from harness.core.settings import read_settings
from harness.core.stored import read_json
from harness.jobs.run.store import load_run
from harness.results.bisect import Bisection
from harness.results.reproduction import read_reproduction
from harness.results.sweep import Sweep

READERS = {
    "run.json": load_run,
    "sweep.json": lambda path: read_json(path, Sweep, "sweep"),
    "bisect.json": lambda path: read_json(path, Bisection, "bisect"),
    "reproduction/reproduction.json": read_reproduction,
    "card.toml": read_card,
    "harness.toml": lambda path: read_settings(path)[0],
}


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


@pytest.mark.parametrize("name", READERS)
def test_format_1_opens_with_every_value(name):
    path = Path(__file__).parent / "1" / name
    stored = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text())
    opened = json.loads(READERS[name](path).model_dump_json())
    assert dict(leaves(stored)).items() <= dict(leaves(opened)).items()
