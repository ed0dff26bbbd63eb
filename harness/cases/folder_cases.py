"""Cases from images and PDFs, with the text files that lie beside them."""

from collections import Counter
from pathlib import Path

from harness.cases import documents, tables
from harness.cases.columns import Columns
from harness.cases.paths import comparable, listing, stem, text_files
from harness.cases.problems import Problems
from harness.cases.table_cases import holds_cases, read_table
from harness.cases.text_files import read_text
from harness.core.case import Case
from harness.core.errors import UsageError


def read_folder(folder: Path, columns: Columns, dpi: int, problems: Problems) -> list[Case]:
    """A folder's tables if it has any; or else its files, and then its subfolders."""
    entries = listing(folder)
    files = [path for path in entries if not path.is_dir()]
    pictures = [path for path in files if path.suffix.lower() in documents.SUFFIXES]
    if found := _tables(files, bool(pictures), columns):
        return [
            _under(path.stem, case) if len(found) > 1 else case
            for path in found
            for case in read_table(path, columns, dpi, problems)
        ]
    for path in files:
        if path.suffix.lower() in (".csv", ".tsv", ".jsonl", *tables.SPREADSHEETS):
            problems.note(path, "It is not read as a table of cases. Give its path to learn why.")
    texts, cases = text_files(files), []
    stems = Counter(comparable(stem(path.name)) for path in pictures)
    for path in pictures:
        with problems.at(path):
            name = stem(path.name) if stems[comparable(stem(path.name))] == 1 else path.name
            cases += _read_document(path, name, texts, dpi, problems)
    named = stems.keys() | {comparable(case.name) for case in cases}
    for name, path in texts.items():
        if path.name.lower().endswith(".gt.txt") and name not in named:
            problems.add(path, "No image beside it has this name. Add the image, or remove it.")
    for path in entries:
        if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            with problems.at(path):
                inside = read_folder(path, columns, dpi, problems)
                cases += [_under(path.name, case) for case in inside]
    return cases


def read_document(path: Path, dpi: int, problems: Problems) -> list[Case]:
    texts = text_files(listing(path.parent))
    return _read_document(path, stem(path.name), texts, dpi, problems)


def _tables(files: list[Path], has_pictures: bool, columns: Columns) -> list[Path]:
    found = [path for path in files if path.suffix.lower() in tables.SUFFIXES]
    if metadata := [path for path in found if path.stem.lower() == "metadata"]:
        if len(metadata) > 1:
            names = " and ".join(path.name for path in metadata)
            raise UsageError(f"It has {names}. Give the path of the one to use.")
        return metadata
    # Beside pictures, a JSON file is some tool's notes on one of them.
    found = [path for path in found if not (has_pictures and path.suffix.lower() == ".json")]
    return [
        path for path in found if path.suffix.lower() == ".parquet" or holds_cases(path, columns)
    ]


def _read_document(
    path: Path, name: str, texts: dict[str, Path], dpi: int, problems: Problems
) -> list[Case]:
    def text_of(base: str) -> str | None:
        if file := texts.get(comparable(base)):
            with problems.at(file):
                return read_text(file).strip(" \t\n")
        return None

    whole = text_of(stem(path.name))
    document = documents.Document(path, dpi=dpi)
    if document.pages == 1:
        image = document.page(1, name=stem(path.name))
        return [Case(name=name, images=(image,), reference=whole and whole.strip())]
    # pdftotext ends each page with a form feed.
    parts = [] if whole is None else whole.removesuffix("\f").split("\f")
    if parts and len(parts) != document.pages:
        raise UsageError(
            f"It has {document.pages} pages, and its text file has {len(parts)}. Part the pages "
            f"with form feeds, or give each its own file, such as {name}-p1.gt.txt."
        )
    cases = []
    for number in range(1, document.pages + 1):
        with problems.at(f"{path}, page {number}"):
            page = f"{stem(path.name)}-p{number}"
            reference = parts[number - 1].strip() if parts else text_of(page)
            image = document.page(number, name=page)
            cases.append(Case(name=f"{name}-p{number}", images=(image,), reference=reference))
    return cases


def _under(folder: str, case: Case) -> Case:
    return case.replace(name=f"{stem(folder)}/{case.name}")
