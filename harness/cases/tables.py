"""The rows of CSV, TSV, JSON, JSONL and parquet files, one at a time."""

import csv
import itertools
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from harness.cases import limits
from harness.cases.columns import Columns, key, structure
from harness.cases.labels.pages import CONVERT
from harness.cases.labels.rows import plain_row
from harness.cases.paths import is_image_name
from harness.cases.problems import Problems
from harness.cases.text_files import ascii_head
from harness.core.encoding import open_text
from harness.core.errors import UsageError
from harness.core.stored import refuse_deep_nesting

SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json", ".parquet")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_TITLE_LINES = 30
_DELIMITERS = ",\t;|"
# Python refuses to make a number of thousands of digits, which can only be text.
_DECODER = json.JSONDecoder(
    strict=False, parse_int=lambda text: int(text) if len(text) < 99 else text
)
# A line of a list with no header: PaddleOCR's "a.png<tab>text", or ICDAR's 'a.png, "text"'.
_LABEL_LINE = re.compile(r'([^\t]+?)(?:\t(.*)|, "(.*)"\s*)')


@dataclass(frozen=True)
class Row:
    where: str  # "cases.csv, line 7"
    number: int  # counts rows of data, from 1
    cells: dict[str, Any]  # by `columns.key` of the header
    written: dict[str, Any]  # by the header as a JSON or parquet file spells it


def read_rows(path: Path, columns: Columns, problems: Problems) -> Iterator[Row]:
    """Blank rows are left out. A row that cannot be read is a problem, and the rest still come."""
    suffix = path.suffix.lower()
    with problems.at(path):
        if suffix in SPREADSHEETS:
            raise UsageError("Spreadsheets are not read. Save the sheet as CSV.")
        limits.check_bytes(path.stat().st_size, limits.MAX_FILE_BYTES)
        if suffix == ".parquet":
            found = _parquet(path)
        elif "json" in suffix:
            found = _json(path, problems)
        elif suffix != ".csv" and is_label_list(path):
            found = _label_list(path, problems)
        else:
            found = _delimited(path, columns, problems)
        for number, (place, found_cells) in enumerate(found, 1):
            # A data frame writes an empty cell as NaN, the one value that differs from itself.
            written = {name: cell if cell == cell else None for name, cell in found_cells.items()}
            row, cells = None, {key(name): cell for name, cell in written.items()}
            with problems.at(f"{path}, {place}"):
                refuse_deep_nesting(cells, "It")
                row = Row(f"{path}, {place}", number, plain_row(cells, columns), written)
            if number == 1 and row:
                columns.check(cells | row.cells)
            if row:
                yield row


def is_label_list(path: Path) -> bool:
    """Whether a file's first line is an image's name and its label, with no header above."""
    head = ascii_head(path)
    first = next((line for line in head.splitlines() if line.strip()), "").rstrip("\t")
    found = _LABEL_LINE.fullmatch(first if "\t" in first or '"' in first else first + "\t")
    has_label = "\t" in head or '"' in first
    return bool(
        found and has_label and is_image_name(found[1].strip('"')) and first.count("\t") < 2
    )


def _label_list(path: Path, problems: Problems) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if found := _LABEL_LINE.fullmatch(line.strip("\n\ufeff\x1a")):
                # PaddleOCR lists several crops of one text together, and trains on any one.
                name, label = _unquoted(found[1].strip(), (found[2] or "").strip())
                images = structure(name)
                label = label or re.sub(r"\\(.)", r"\1", found[3] or "").strip()
                for image in images if isinstance(images, list) else [images]:
                    yield f"line {number}", {"image": image, "text": "" if label == "[]" else label}
            elif line.strip("\ufeff\x1a \t\n"):
                cause = (
                    "It has no tab between the image and its label. Add one, or remove the line."
                )
                problems.add(f"{path}, line {number}", cause)


def _unquoted(name: str, label: str) -> tuple[str, str]:
    """Without a spreadsheet's quotes. A label that merely stands in quotes keeps them."""
    inner = [re.fullmatch(r'"((?:[^"]|"")*)"', cell) for cell in (name, label)]
    if inner[1] and (inner[0] or '""' in inner[1][1]):
        label = inner[1][1].replace('""', '"')
    return inner[0][1].replace('""', '"') if inner[0] else name, label


def _parquet(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=8, use_threads=False)
            rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, cells in enumerate(rows, 1):
                if any(value is not None for value in cells.values()):
                    yield f"row {number}", cells
    except pyarrow.ArrowException as error:
        raise UsageError(
            f"This is not a readable parquet file ({error}). If it came from Git, run git lfs pull."
        ) from error


def _json(path: Path, problems: Problems) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path) as file:
        first = next((line.strip() for line in file if line.strip()), "")
        file.seek(0)
        whole = first.startswith("[") or first == "{"
        whole |= path.suffix.lower() == ".json" and not first.endswith("}")
        for place, item in _json_document(file.read()) if whole else _json_lines(file):
            if isinstance(item, dict):
                if item:
                    yield place, item
            elif isinstance(item, json.JSONDecodeError):
                problems.add(
                    f"{path}, {place}", f"The JSON is broken: {item.msg} (column {item.colno})."
                )
            else:
                problems.add(f"{path}, {place}", f"{item!r:.40} is not a JSON object.")


def _json_lines(file: TextIO) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(file, 1):
        # Files joined with cat keep their byte-order marks.
        if text := line.strip().strip("\ufeff\x1a").removesuffix(","):
            try:
                yield from ((f"line {number}", one) for one in _items(_DECODER.decode(text)))
            except json.JSONDecodeError as error:
                yield f"line {number}", error


def _json_document(text: str) -> Iterator[tuple[str, object]]:
    """An array's items, or the objects that follow one another."""
    position, number = 0, itertools.count(1)
    while start := re.compile(r"[^\s\x1a]").search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            yield f"line {error.lineno}", error
            return
        for item in _items(value):
            yield f"item {next(number)}", item


def _items(value: object) -> list[object]:
    """The rows of a document: a list, DocVQA's list under "data", or texts by their images."""
    if isinstance(value, dict) and isinstance(rows := value.get("data"), list):
        return rows if rows and isinstance(rows[0], dict) else [value]
    if isinstance(value, dict) and all(is_image_name(k) or _is_surya(v) for k, v in value.items()):
        return [{"image": name, "text": text} for name, text in value.items()]
    return value if isinstance(value, list) else [value]


def _is_surya(pages: object) -> bool:
    first = pages[0] if isinstance(pages, list) and pages else None
    return isinstance(first, dict) and "text_lines" in first


def _delimited(
    path: Path, columns: Columns, problems: Problems
) -> Iterator[tuple[str, dict[str, Any]]]:
    csv.field_size_limit(2**31 - 1)  # a cell may hold an image
    with open_text(path) as file:
        skipped, delimiter, headers = _header(itertools.islice(file, _TITLE_LINES), columns)
        quoted = delimiter != "\t" or _quotes_balance(file, skipped)
        reader = _reader(file, skipped, delimiter, quoted=quoted)
        while True:
            place = f"line {skipped + reader.line_num + 1}"
            try:
                cells = [cell.strip().strip("\0\x1a") for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                cause = f"A quote is out of place ({error}). Inside a cell, write it twice."
                problems.add(f"{path}, {place}", cause)
                continue
            if any(cells[len(headers) :]):
                cause = f"It has {len(cells)} cells under {len(headers)} headers."
                problems.add(
                    f"{path}, {place}", f"{cause} Quote any cell that has {delimiter!r} in it."
                )
            elif any(cells) and [key(cell[:80]) for cell in cells] != headers:
                pairs = itertools.zip_longest(headers, cells, fillvalue="")
                yield place, {header: cell for header, cell in pairs if header}


def _reader(file: TextIO, skipped: int, delimiter: str, *, quoted: bool) -> Any:
    file.seek(0)
    return csv.reader(
        itertools.islice(file, skipped, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )


def _quotes_balance(file: TextIO, skipped: int) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts mostly write quotes as plain text."""
    try:
        for _ in _reader(file, skipped, "\t", quoted=True):
            pass
    except csv.Error:
        return False
    return True


def _header(lines: Iterable[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most known headers. What is above is a title."""
    known, best, lines = columns.known, (0, 0), list(lines)
    found: tuple[int, str, list[str]] | None = None
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            if any(map(is_image_name, cells)):
                continue  # a row of data, whose text may happen to be "Name" or "Page"
            headers = [key(cell) for cell in cells]
            merit = min(len(known.intersection(headers)), 2), min(sum(map(bool, headers)), 2)
            if merit[0] and merit > best:
                best, found = merit, (number, delimiter, headers)
        if best == (2, 2):
            break
    if found is None:
        rows = [line.strip("\n") for line in lines if line.strip()] or [""]
        if rows == [""]:
            raise UsageError("It is empty. Save the labels again, or name another file.")
        raise UsageError(
            f"No header row was found; the file begins {rows[0]!r:.80}. {_header_advice(rows)}"
        )
    for header in known.intersection(found[2]):
        if found[2].count(header) > 1:
            raise UsageError(f"Line {found[0]} has two columns called {header!r}. Rename one.")
    return found


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:20_000]], delimiter=delimiter, skipinitialspace=True), [])


def _header_advice(lines: list[str]) -> str:
    """What would make this very file readable, going by where it first names an image."""
    for number, line in enumerate(lines):
        for delimiter in "\t,;|":
            cells = _cells(line, delimiter)
            at = next((at for at, cell in enumerate(cells) if is_image_name(cell)), None)
            if at is None or len(cells) < 2:
                continue
            above = _cells(lines[number - 1], delimiter) if number else []
            if len(above) == len(cells) and key(above[at]):
                return f"If it has one, add --column {shlex.quote(f'image={above[at].strip()}')}."
            # Of the other cells, the one with the most letters is likely to be the text.
            text = max(set(range(len(cells))) - {at}, key=lambda n: sum(map(str.isalpha, cells[n])))
            headers = [{at: "image", text: "reference"}.get(n, "other") for n in range(len(cells))]
            if delimiter == "\t":
                return f"Add a first line with the headers {', '.join(headers)}, parted by tabs."
            return f"Add the first line '{delimiter.join(headers)}'."
    return (
        f"If it has one, name its columns with --column ROLE=HEADER. If not: {CONVERT}"
        if _is_regular(lines)
        else f"Its layout is not known. {CONVERT}"
    )


def _is_regular(lines: list[str]) -> bool:
    """Whether the first line could be a header: several cells, and none of them a number."""
    rows = (_cells(lines[0], delimiter) for delimiter in _DELIMITERS)
    return any(len(row) > 1 and all(key(one)[:1].isalpha() for one in row) for row in rows)
