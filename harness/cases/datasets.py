"""Cases from the bundled dataset, and from whatever `--dataset` names."""

import functools

from harness.core.case import Case
from harness.core.files import bundled
from harness.core.record import Record
from harness.core.request import Image
from harness.core.stored import read_toml


class _Manifest(Record):
    format: int = 1
    cases: tuple[Case, ...]


def bundled_cases() -> list[Case]:
    return list(_bundled_cases())


@functools.cache
def _bundled_cases() -> tuple[Case, ...]:
    folder = bundled("datasets")
    pages = folder / "pages"
    return tuple(
        case.replace(
            images=(Image.of((pages / f"{case.name}.png").read_bytes(), name=f"{case.name}.png"),),
            reference=(pages / f"{case.name}.gt.txt").read_text(encoding="utf-8").strip(),
        )
        for case in read_toml(folder / "cases.toml", _Manifest, "dataset").cases
    )
