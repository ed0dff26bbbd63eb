"""References and hypotheses that were saved earlier, matched with each other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cases import limits, tables
from harness.cases.columns import Columns, as_text
from harness.cases.labels import pages
from harness.cases.labels.matching import label_name
from harness.cases.paths import comparable, listing, stem, text_files
from harness.cases.problems import Problems
from harness.cases.text_files import read_text
from harness.core.errors import UsageError


@dataclass(frozen=True)
class Pair:
    name: str
    reference: str
    hypothesis: str

    def __post_init__(self) -> None:
        if min(len(self.reference), len(self.hypothesis)) > limits.MAX_ALIGNED:
            raise UsageError(
                f"Both texts of {self.name!r} are over the limit of {limits.MAX_ALIGNED:,} "
                "characters. Score them page by page."
            )


@dataclass(frozen=True)
class _Text:
    name: str | None  # None in a table that does not name its rows
    text: str
    where: str
    has_boxes: bool = False


def read_pairs(
    reference: Path, hypothesis: Path, *, columns: Mapping[str, str] | None = None
) -> list[Pair]:
    """Two files; or folders and tables, matched by name, or by order where rows have no names."""
    problems, same = Problems(), reference.resolve() == hypothesis.resolve()
    named = dict(columns or {})
    wanted = _Side("reference", same, problems, boxes=True).texts(reference, named)
    # A model may write coordinates of its own, and they are part of its text.
    boxes = any(text.has_boxes for text in wanted)
    got = _Side("hypothesis", same, problems, boxes=boxes).texts(hypothesis, named)
    problems.raise_any()
    is_table = _is_table(reference), _is_table(hypothesis)
    two_files = not (any(is_table) or reference.is_dir() or hypothesis.is_dir())
    unnamed = any(text.name is None for text in (*wanted, *got))
    if two_files or (all(is_table) and (same or unnamed)):
        if len(wanted) != len(got):
            raise UsageError(
                f"{reference} has {len(wanted)} rows and {hypothesis} has {len(got)}. "
                "Give both a 'name' column, so that rows can be matched."
            )
        return [
            Pair(one.name or other.name or f"row-{number}", one.text, other.text)
            for number, (one, other) in enumerate(zip(wanted, got, strict=True), 1)
        ]
    if unnamed:
        raise UsageError("Some rows have no name to match with a file. Use --column name=HEADER.")
    references, hypotheses = _by_name(wanted, problems), _by_name(got, problems)
    for these, those, other in (
        (references, hypotheses, hypothesis),
        (hypotheses, references, reference),
    ):
        for name, text in these.items():
            if name not in those:
                problems.add(
                    text.where, f"{other} has nothing called {text.name!r}. Add or remove it."
                )
    problems.raise_any()
    return [
        Pair(str(one.name), one.text, hypotheses[name].text) for name, one in references.items()
    ]


def _is_table(path: Path) -> bool:
    if not path.is_file():
        return path.suffix.lower() in tables.SUFFIXES and not path.is_dir()
    if path.suffix.lower() in (*tables.SUFFIXES, *tables.SPREADSHEETS):
        return not pages.is_box_file(path)
    return path.suffix.lower() == ".txt" and tables.is_label_list(path)


@dataclass(frozen=True)
class _Side:
    role: str
    same: bool  # one file or folder holds both sides
    problems: Problems
    boxes: bool  # whether a box file stands for its text

    def texts(self, path: Path, named: dict[str, str]) -> list[_Text]:
        # A header that was named for the other side need not be in this table.
        other = {"reference", "hypothesis"} - {self.role}
        columns = Columns({r: h for r, h in named.items() if self.same or r not in other})
        texts = []
        with self.problems.at(path):
            if _is_table(path):
                texts = list(_table_texts(path, self.role, columns, self.same, self.problems))
            elif path.is_dir():
                texts = list(self._folder(path))
            else:
                texts = [self._file(path)]
            if not texts and not self.problems.count:
                raise UsageError(f"It has no {self.role} text. Give text files or a table.")
        return texts

    def _file(self, path: Path) -> _Text:
        if not (self.boxes or pages.is_xml_page(path)):
            return _Text(stem(path.name), read_text(path), str(path))
        page = pages.read_page(path)
        if page.layout == "unknown":
            remark = "It looks like labels in an unknown layout, and is scored as it is written."
            self.problems.note(path, f"{remark} Save its text alone to score that.")
        has_boxes = page.layout == "boxes"
        name = label_name(path) if has_boxes else stem(path.name)
        return _Text(name, page.text, str(path), has_boxes)

    def _folder(self, folder: Path) -> Iterator[_Text]:
        entries = listing(folder)
        files = [path for path in entries if not path.is_dir()]
        truths = [path for path in files if ".gt." in path.name.lower()]
        # One folder may hold NAME.gt.txt beside the NAME.txt that an engine wrote.
        chosen = truths if self.role == "reference" else sorted(set(files) - set(truths))
        for path in _page_files(chosen) or ([] if self.same else _page_files(files)):
            with self.problems.at(path):
                yield self._file(path)
        for path in entries:
            if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                for text in self._folder(path):
                    yield replace(text, name=f"{path.name}/{text.name}")


def _page_files(files: list[Path]) -> list[Path]:
    """One file for each name. A text file wins over the labels that it may have been made from."""
    labels = {
        comparable(label_name(path)): path
        for path in files
        if pages.is_xml_page(path) or (path.suffix.lower() == ".csv" and pages.is_box_file(path))
    }
    return sorted((labels | text_files(files)).values())


def _table_texts(
    path: Path, role: str, columns: Columns, same: bool, problems: Problems
) -> Iterator[_Text]:
    for row in tables.read_rows(path, columns, problems):
        header = columns.find(role, row.cells)
        if header is None and role == "hypothesis" and not same:
            header = next((one for one in ("text", "answer") if one in row.cells), None)
        if header is None:
            cause = f"No column ({', '.join(row.cells):.200}) is known to hold the {role}."
            if row.number == 1:
                if any(isinstance(cell, str | int | float) for cell in row.cells.values()):
                    raise UsageError(f"{cause} Name one with --column {role}=HEADER.")
                raise UsageError(f"{cause} Save each page's text as a text file of its own.")
            problems.add(row.where, f"{cause} Add it.")
            continue
        with problems.at(row.where):
            yield _Text(_name(row.cells, columns), as_text(row.cells[header], role), row.where)


def _name(cells: Mapping[str, object], columns: Columns) -> str | None:
    if name := as_text(columns.value("name", cells), "name"):
        return name
    image = columns.value("image", cells)
    image = image[0] if isinstance(image, list) and image else image
    image = image.get("path") if isinstance(image, dict) else image
    return stem(image) if isinstance(image, str) and len(image) < 1024 else None


def _by_name(texts: list[_Text], problems: Problems) -> dict[str, _Text]:
    found: dict[str, _Text] = {}
    for text in texts:
        folders, slash, last = str(text.name).replace("\\", "/").rpartition("/")
        first = found.setdefault(comparable(f"{folders}{slash}{stem(last)}"), text)
        if first is not text:
            problems.add(text.where, f"The name {text.name!r} is taken by {first.where}.")
    return found
