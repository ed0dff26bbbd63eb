"""Cases from the bundled dataset, and from whatever `--dataset` names."""

import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from harness.cases import limits, tables
from harness.cases.columns import Columns
from harness.cases.folder_cases import read_document, read_folder
from harness.cases.labels import pages
from harness.cases.problems import Problems
from harness.cases.table_cases import read_table
from harness.core.case import Case
from harness.core.encoding import text_encoding
from harness.core.errors import UsageError
from harness.core.files import bundled
from harness.core.record import Record
from harness.core.request import Image
from harness.core.stored import read_toml

DEFAULT_DPI = 200


class _Manifest(Record):
    format: int = 1
    cases: tuple[Case, ...]


def load_dataset(
    path: Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    dpi: int | None = None,
    encoding: str | None = None,
) -> list[Case]:
    """The cases in a folder, an image, a PDF or a table. One error lists all that is wrong.

    `columns` maps a role, such as "image" or "reference", to a table's own header.
    """
    path = Path(path).expanduser()
    dpi = DEFAULT_DPI if dpi is None else dpi
    if not 1 <= dpi <= limits.MAX_DPI:
        raise UsageError(f"dpi = {dpi}: it must be from 1 to {limits.MAX_DPI}.")
    if not path.exists():
        raise UsageError(f"The dataset {path} does not exist. Check the path.")
    mapping, problems, cases = Columns(columns), Problems(), []
    with text_encoding(encoding), problems.at(path):
        if path.is_dir():
            cases = read_folder(path, mapping, dpi, problems)
        elif path.suffix.lower() == ".xml" and not pages.is_xml_page(path):
            raise UsageError(f"It is neither PAGE XML nor ALTO. {pages.CONVERT}")
        elif path.is_file() and (pages.is_xml_page(path) or pages.is_box_file(path)):
            raise UsageError("It labels one image. Give the folder that holds it and its image.")
        elif path.suffix.lower() in (*tables.SUFFIXES, *tables.SPREADSHEETS, ".txt"):
            cases = read_table(path, mapping, dpi, problems)
        else:
            cases = read_document(path, dpi, problems)
    for name, count in Counter(case.name for case in cases).items():
        if count > 1:
            problems.add(path, f"{count} cases are called {name!r}. Rename their files.")
    problems.raise_any()
    if not cases:
        raise UsageError(f"{path} has no cases. Give images, PDFs, or a table that lists them.")
    return cases


def bundled_cases() -> list[Case]:
    return list(_bundled_cases())


@functools.cache
def _bundled_cases() -> tuple[Case, ...]:
    folder = bundled("datasets")
    drawn = folder / "pages"
    return tuple(
        case.replace(
            images=(Image.of((drawn / f"{case.name}.png").read_bytes(), name=f"{case.name}.png"),),
            reference=(drawn / f"{case.name}.gt.txt").read_text(encoding="utf-8").strip(),
        )
        for case in read_toml(folder / "cases.toml", _Manifest, "dataset").cases
    )
