"""One side of `harness score`: the texts in a file, a folder or a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases import documents, tables
from harness.cases.columns import Columns, as_text, is_rule, structure
from harness.cases.folder_cases import tables_in
from harness.cases.labels import answers, pages
from harness.cases.labels.matching import label_name
from harness.cases.paths import comparable, listing, stem, text_files
from harness.cases.problems import Problems
from harness.cases.text_files import ascii_head
from harness.core.errors import UsageError

_UNKNOWN = "Its layout is not known. Save the page's text as a text file, and score that."
# What stands for a page that has no text file, the most telling last.
_PAGE_SUFFIXES = (".box", ".html", ".json", ".tsv", ".hocr", ".csv", ".xml")


@dataclass(frozen=True)
class Text:
    accepted: tuple[str, ...]  # a hypothesis has one
    where: str
    name: str | None = None  # None in a table that does not name its rows
    image: str | None = None
    prompt: str = ""
    written: str | None = None  # the cell that a hypothesis was taken from
    marks: dict[str, str] = field(default_factory=dict)  # the row's other plain cells


@dataclass
class Side:
    role: str
    same: bool  # one file or folder holds both sides
    columns: Columns
    problems: Problems
    is_page: bool = False  # a file that holds one document
    is_table: bool = False
    unread: dict[str, Path] = field(default_factory=dict)  # in unknown layouts, by name
    borrowed: str | None = None  # a header of references, taken for want of a hypothesis's
    others: set[str] = field(default_factory=set)  # unknown headers over text

    def read(self, path: Path) -> list[Text]:
        texts = []
        with self.problems.at(path):
            if path.is_dir():
                texts = list(self._folder(path))
            elif path.suffix.lower() in documents.SUFFIXES:
                texts = list(self._beside(path))
                self.is_page = len(texts) == 1
            elif _is_table(path):
                texts = list(self._table(path))
            else:
                texts = list(self._file(path))
                self.is_page = True
            if not texts and not self.problems.count:
                for file in self.unread.values():
                    self.problems.add(file, _UNKNOWN)
                if not self.unread:
                    raise UsageError(f"It has no {self.role} text. Give text files or a table.")
        return texts

    def _file(self, path: Path) -> Iterator[Text]:
        page = pages.read_page(path)
        name = stem(path.name) if page.layout == "text" else label_name(path)
        if page.layout == "unknown":
            # A model may write anything, coordinates included.
            if self.role == "reference" or not text_files([path]):
                self.unread[comparable(name)] = path
                return
            self.problems.note(path, "Its layout is not known, and it is scored as it is written.")
        yield Text((page.text,), str(path), name, page.image or None)

    def _beside(self, image: Path) -> Iterator[Text]:
        name = comparable(stem(image.name))
        return self._pages([one for one in listing(image.parent) if one.is_file()], name)

    def _folder(self, folder: Path) -> Iterator[Text]:
        entries = listing(folder)
        files = [path for path in entries if not path.is_dir()]
        # Text files that are named after pages say more than a table that lies among them.
        listed = [path for path in tables_in(files, self.columns) if _is_table(path)]
        has_texts = any(not pages.is_about_folder(one) for one in text_files(files).values())
        if listed and (not has_texts or any(one.suffix.lower() == ".txt" for one in listed)):
            for path in listed:
                with self.problems.at(path):
                    yield from self._table(path)
            return
        yield from self._pages(files)
        for path in entries:
            if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                for text in self._folder(path):
                    yield replace(text, name=text.name and f"{path.name}/{text.name}")

    def _pages(self, files: list[Path], only: str | None = None) -> Iterator[Text]:
        truths = [path for path in files if ".gt." in path.name.lower()]
        # One folder may hold NAME.gt.txt beside the NAME.txt that an engine wrote.
        chosen = truths if self.role == "reference" else sorted(set(files) - set(truths))
        found = _page_files(chosen) or ({} if self.same else _page_files(files))
        for name, path in sorted(found.items(), key=lambda item: item[1]):
            if only in (None, name, name.rpartition("-p")[0]):
                with self.problems.at(path):
                    yield from self._file(path)

    def _table(self, path: Path) -> Iterator[Text]:
        value, self.is_table = self.columns.value, True
        for row in tables.read_rows(path, self.columns, self.problems):
            cells = row.cells
            if is_rule(cells):
                raise UsageError("It lists rules, and no page's text. Run it with --dataset.")
            if (header := self._header(cells)) is None:
                cause = f"No column ({', '.join(cells):.200}) is known to hold the {self.role}."
                if row.number > 1:
                    self.problems.add(row.where, f"{cause} Add it.")
                    continue
                if any(isinstance(cell, str | int | float) for cell in cells.values()):
                    raise UsageError(f"{cause} Name one with --column {self.role}=HEADER.")
                raise UsageError(_UNKNOWN)
            self.others |= {
                h for h, cell in cells.items() if isinstance(cell, str)
            } - self.columns.known
            with self.problems.at(row.where):
                image, cell = _image_name(cells, self.columns), cells[header]
                if self.role == "reference":
                    accepted = answers.references(cells, self.columns) or self._blank(cell, path)
                else:
                    accepted = (answers.hypothesis(list(cell) if type(cell) is tuple else cell),)
                name = as_text(value("name", cells), "name") or (image and stem(image))
                prompt = str(value("prompt", cells) or "")
                written = cell if isinstance(cell, str) else None
                marks = {
                    other: str(one)[:1024]
                    for other, one in cells.items()
                    if other != header and isinstance(one, str | int)
                }
                yield Text(accepted, row.where, name, image, prompt, written, marks)

    def _blank(self, cell: object, path: Path) -> tuple[str]:
        """A row with no accepted answer is a blank page only if its file could have said null."""
        text = cell[0] if isinstance(cell, list | tuple) and cell else cell
        if not isinstance(text, str) or structure(text) is not text or text == "[]":
            raise UsageError("It has no reference. Fill that in, or remove the row on both sides.")
        has_no_null = path.suffix.lower() in (".csv", ".tsv") and not tables.is_label_list(path)
        if has_no_null and self.columns.form != "verbatim":
            raise UsageError(
                "Its empty reference may be unknown, or a blank page. Remove the row on both "
                "sides or, for a blank page, name the column with --column verbatim=HEADER."
            )
        return ("",)

    def _header(self, cells: dict[str, object]) -> str | None:
        if (header := self.columns.find(self.role, cells)) or self.role == "reference":
            return header
        # A model's text is often saved under a header that elsewhere means the truth.
        found = self.columns.all("reference", cells)
        if self.same or len(found) > 1:
            truth = self.columns.find("reference", cells)
            found = [header for header in found if header != truth]
        self.borrowed = found[0] if len(found) == 1 else None
        return self.borrowed


def _is_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    if not path.is_file():
        return suffix in tables.SUFFIXES
    if suffix in (*tables.SUFFIXES, *tables.SPREADSHEETS):
        return not pages.is_one_page(path)
    return suffix == ".txt" and tables.is_label_list(path)


def _page_files(files: list[Path]) -> dict[str, Path]:
    """One file for each name. A text file wins over the labels that it may have been made from."""
    files = [path for path in files if not pages.is_about_folder(path)]
    labels = {
        comparable(label_name(path)): path
        for suffix in _PAGE_SUFFIXES
        for path in files
        if path.suffix.lower() == suffix and (suffix != ".html" or "ocr-system" in ascii_head(path))
    }
    return labels | text_files(files)


def _image_name(cells: dict[str, object], columns: Columns) -> str | None:
    image = columns.value("image", cells)
    image = image[0] if isinstance(image, list) and image else image
    image = image.get("path") if isinstance(image, dict) else image
    return image if isinstance(image, str) and len(image) < 1024 else None
