"""Cases from images and PDFs, with the text and label files that lie beside them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from harness.cases import documents, tables
from harness.cases.columns import Columns
from harness.cases.labels import matching, pages
from harness.cases.paths import comparable, listing, stem, text_files
from harness.cases.problems import Problems
from harness.cases.table_cases import holds_cases, read_table
from harness.core.case import Case
from harness.core.errors import UsageError

_LABEL_SUFFIXES = (
    *(*pages.SUFFIXES, *tables.SUFFIXES, *tables.SPREADSHEETS),
    *(".md", ".gt", ".box", ".hocr", ".html", ".mat", ".lab", ".label", ".labels", ".ann", ".tex"),
)
_NAMED = 5


def read_folder(folder: Path, columns: Columns, dpi: int, problems: Problems) -> list[Case]:
    """A folder's tables if it has any; or else its files, and then its subfolders."""
    tree = _Tree(folder, dpi, problems)
    tree.walk(folder, "", columns)
    return tree.cases()


def read_document(path: Path, dpi: int, problems: Problems) -> list[Case]:
    files = [one for one in listing(path.parent) if one.is_file()]
    name = comparable(stem(path.name))
    others = [one for one in files if comparable(matching.label_name(one)) == name]
    picture = _Picture(path, stem(path.name), text_files(files))
    return _Tree(path.parent, dpi, problems, [picture], dict.fromkeys(_labels(others))).cases()


@dataclass(frozen=True)
class _Picture:
    path: Path
    name: str
    texts: dict[str, Path]  # the text files in its folder


@dataclass
class _Tree:
    root: Path
    dpi: int
    problems: Problems
    found: list[_Picture | Case] = field(default_factory=list)
    unread: dict[Path, None] = field(default_factory=dict)  # files that look like labels
    orphans: list[Path] = field(default_factory=list)  # NAME.gt.txt with no image called NAME
    written: dict[str, tuple[str]] = field(default_factory=dict)  # the JSON that a text came from

    def walk(self, folder: Path, prefix: str, columns: Columns) -> None:
        entries = listing(folder)
        files = [path for path in entries if not path.is_dir()]
        pictures = [path for path in files if path.suffix.lower() in documents.SUFFIXES]
        stems = Counter(comparable(stem(path.name)) for path in pictures)
        listed = tables_in(files, columns)
        self.unread |= dict.fromkeys(path for path in _labels(files) if path not in listed)
        for path in listed:
            lead = f"{prefix}{stem(path.stem)}/" if len(listed) > 1 else prefix
            cases = read_table(path, columns, self.dpi, self.problems)
            self.found += [case.replace(name=lead + case.name) for case in cases]
        if listed:
            return
        texts = text_files(files)
        self.orphans += [
            path
            for name, path in texts.items()
            if path.name.lower().endswith(".gt.txt") and name not in stems
        ]
        for path in pictures:
            name = stem(path.name) if stems[comparable(stem(path.name))] == 1 else path.name
            self.found.append(_Picture(path, prefix + name, texts))
        for path in entries:
            if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                with self.problems.at(path):
                    self.walk(path, f"{prefix}{stem(path.name)}/", columns)

    def cases(self) -> list[Case]:
        pictures = [one.path for one in self.found if isinstance(one, _Picture)]
        labels = matching.match(pictures, list(self.unread), self.problems) if pictures else {}
        cases: list[Case] = []
        for one in self.found:
            if isinstance(one, Case):
                cases.append(one)
                continue
            with self.problems.at(one.path):
                cases += self._read(one, labels.get(one.path))
        for path in filter(self.unread.__contains__, self.orphans):
            cause = "No image beside it has this name. Add the image, or remove it."
            self.problems.add(path, cause)
            del self.unread[path]
        self._name_unread(cases)
        return cases

    def _read(self, picture: _Picture, label: Path | None) -> list[Case]:
        base, name = stem(picture.path.name), picture.name
        whole = self._text(picture.texts.get(comparable(base)))
        whole = self._text(label) if whole is None else whole
        document = documents.Document(picture.path, dpi=self.dpi)
        if document.pages == 1:
            image = document.page(1, name=base)
            case = Case(name=name, images=(image,), reference=whole and whole.strip())
            return [case.replace(alternatives=self.written.get(whole or "", ()))]
        # pdftotext ends each page with a form feed.
        parts = [] if whole is None else whole.removesuffix("\f").split("\f")
        if parts and len(parts) != document.pages:
            raise UsageError(
                f"It has {document.pages} pages, and its text file has {len(parts)}. Part the "
                f"pages with form feeds, or give one file a page, such as {base}-p1.gt.txt."
            )
        cases = []
        for number in range(1, document.pages + 1):
            with self.problems.at(f"{picture.path}, page {number}"):
                page = f"{base}-p{number}"
                own = picture.texts.get(comparable(page))
                text = parts[number - 1].strip() if parts else self._text(own)
                image = document.page(number, name=page)
                cases.append(Case(name=f"{name}-p{number}", images=(image,), reference=text))
        return cases

    def _text(self, path: Path | None) -> str | None:
        if path is not None:
            self.unread.pop(path, None)
            with self.problems.at(path):
                page = pages.read_page(path)
                if page.layout != "unknown":
                    text = page.text.strip(" \t\n")
                    if page.written:
                        self.written[text] = (page.written,)
                    return text
                self.unread[path] = None
        return None

    def _name_unread(self, cases: list[Case]) -> None:
        lacks_text = any(case.reference is None and not case.rules for case in cases)
        if self.unread and (lacks_text or not cases):
            names = [str(path.relative_to(self.root)) for path in self.unread]
            more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            self.problems.note(
                self.root,
                f"These files look like labels and were not read: {str(names[:_NAMED])[1:-1]}"
                f"{more}. Their layout is unknown, or it is unclear which image is theirs. "
                f"{pages.CONVERT} Give a table's path to learn why it is not read.",
            )


def _labels(files: list[Path]) -> list[Path]:
    return [
        path
        for path in files
        if path.suffix.lower() in _LABEL_SUFFIXES and not pages.is_about_folder(path)
    ]


def tables_in(files: list[Path], columns: Columns) -> list[Path]:
    """Those of a folder's files that list its cases."""
    stems = {comparable(stem(p.name)) for p in files if p.suffix.lower() in documents.SUFFIXES}
    files = _labels(files)
    found = [path for path in files if path.suffix.lower() in tables.SUFFIXES]
    if metadata := [path for path in found if path.stem.lower() == "metadata"]:
        if len(metadata) > 1:
            names = " and ".join(path.name for path in metadata)
            raise UsageError(f"It has {names}. Give the path of the one to use.")
        return metadata
    # Text files, and JSON beside pictures, are mostly notes on one picture or an engine's output.
    doubtful = (".txt", ".json") if stems else (".txt",)
    has_own = any(comparable(path.stem) in stems for path in files if path.suffix == ".json")
    has_texts = bool(stems & text_files(files).keys())
    return [
        path
        for path in files
        if (suffix := path.suffix.lower()) in (*tables.SUFFIXES, ".txt")
        and not (suffix in doubtful and (has_texts or (has_own and suffix == ".json")))
        and (suffix == ".parquet" or holds_cases(path, columns, surely=suffix in doubtful))
    ]
