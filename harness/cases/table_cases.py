"""Cases from a table: plain, Hugging Face, VLMEvalKit, olmOCR-bench or OpenAI requests."""

import ast
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from harness.cases import images
from harness.cases.chat_body import parse_pasted
from harness.cases.chat_messages import inline_bytes, is_inline
from harness.cases.columns import Columns, as_count, as_text
from harness.cases.documents import Document, on_disk
from harness.cases.paths import Finder, stem
from harness.cases.problems import Problems
from harness.cases.tables import Row, read_rows
from harness.core.case import Case, TextRule
from harness.core.errors import UsageError
from harness.core.request import Image

_LONGEST_INDEX = 64  # in VLMEvalKit, an image cell this short names another row


def holds_cases(path: Path, columns: Columns) -> bool:
    """Whether a table in a folder is a dataset, going by its first row."""
    row = next(read_rows(path, columns, Problems()), None)
    return row is not None and bool(columns.all("image", row.cells) or _is_request(row.cells))


def read_table(path: Path, columns: Columns, dpi: int, problems: Problems) -> list[Case]:
    table = _Table(path, columns, dpi, problems)
    for row in read_rows(path, columns, problems):
        if row.number == 1:
            with problems.at(path):
                table.check_headers(row.cells)
            if not table.is_readable:
                break
        with problems.at(row.where):
            table.add(row)
    return table.cases()


class _Table:
    def __init__(self, path: Path, columns: Columns, dpi: int, problems: Problems) -> None:
        self._path, self._columns, self._problems = path, columns, problems
        self._finder = Finder(path)
        # Neighbouring rows often name pages of one large PDF.
        self._open = lru_cache(maxsize=1)(partial(Document, dpi=dpi))
        self._cases: dict[str, Case] = {}
        self._places: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._borrowed: dict[str, str] = {}  # a case, and the one whose images it shares
        self._pages: dict[tuple[Path, int], str] = {}  # the case that holds a page's rules
        self.is_readable = False

    def check_headers(self, cells: dict[str, Any]) -> None:
        """Refuse once what would be wrong with every row."""
        if not _is_request(cells):
            prompt = self._columns.find("prompt", cells)
            reference = self._columns.find("reference", cells)
            headers = ", ".join(cells)[:200]
            if not self._columns.all("image", cells) and not (
                prompt and "json" in self._path.suffix
            ):
                raise UsageError(
                    f"None of its columns ({headers}) is known to hold images. "
                    "Name one with --column image=HEADER."
                )
            if reference is None and not _is_rule(cells) and set(cells) - self._columns.known:
                self._problems.note(
                    self._path,
                    f"No column ({headers}) is known to hold reference text. "
                    "If one does, name it with --column reference=HEADER.",
                )
        self.is_readable = True

    def add(self, row: Row) -> None:
        if _is_rule(row.cells):
            self._add_rule(row)
            return
        cells, value = row.cells, self._columns.value
        reference = value("reference", cells)
        if _is_evalkit(cells):
            reference = _listed(reference)
        case = Case(name="", reference=as_text(reference, "reference") or None)
        if _is_request(cells):
            self._keep(self._with_request(case, row), row)
            return
        case = case.replace(
            prompt=self._prompt(cells),
            max_tokens=as_count(value("max_tokens", cells), "max_tokens"),
            longest_edge=as_count(value("longest_edge", cells), "longest_edge"),
        )
        filled = (cells[header] for header in self._columns.all("image", cells))
        cell = next((cell for cell in filled if cell or cell == 0), None)
        if cell is None and not case.prompt:
            raise UsageError("It has no image. Fill that in, or remove the row.")
        if _is_evalkit(cells) and re.fullmatch(
            rf"[\w-]{{1,{_LONGEST_INDEX}}}", str(cells.get("image") or "")
        ):
            self._borrowed[self._keep(case, row)] = str(cell)
            return
        page = as_count(value("page", cells), "page", least=0)
        listed = _listed(cell)
        sources = listed if isinstance(listed, list) else [] if cell is None else [listed]
        self._keep(case.replace(images=tuple(self._image(one, page) for one in sources)), row)

    def cases(self) -> list[Case]:
        for name, owner in self._borrowed.items():
            if owner in self._cases and owner not in self._borrowed:
                self._cases[name] = self._cases[name].replace(images=self._cases[owner].images)
            else:
                cause = f"Its image is that of index {owner!r}, and no such row has one."
                self._problems.add(self._places[name], cause)
        return list(self._cases.values())

    def _keep(self, case: Case, row: Row) -> str:
        name = as_text(self._columns.value("name", row.cells), "name")
        if name in self._cases:
            raise UsageError(
                f"The name {name!r} is taken by {self._places[name]}. "
                "Rename one, or choose another column with --column name=HEADER."
            )
        if not name:
            base = stem(case.images[0].name) if case.images else "image"
            name = self._unused(f"row-{row.number}" if base == "image" else base)
        self._cases[name], self._places[name] = case.replace(name=name), row.where
        return name

    def _unused(self, base: str) -> str:
        name = base
        while name in self._cases:
            self._uses[base] += 1
            name = f"{base}-{self._uses[base] + 1}"
        return name

    def _prompt(self, cells: dict[str, Any]) -> str | None:
        lines = [as_text(self._columns.value("prompt", cells), "prompt")]
        if _is_evalkit(cells):
            options = [f"{one.upper()}. {cells[one]}" for one in "abcdefgh" if cells.get(one)]
            lines = [as_text(cells.get("hint"), "hint"), *lines, *options]
        return "\n".join(line for line in lines if line) or None

    def _image(self, source: object, page: int | None) -> Image:
        name = "image"
        if isinstance(source, dict):
            name = stem(str(source.get("path") or name))
            source = source.get("bytes") or source.get("path") or source.get("url")
        if not isinstance(source, str | bytes):
            raise UsageError(f"The image {source!r:.60} is not a path, a URL or image data.")
        content: Path | bytes
        if isinstance(source, bytes):
            content = source
        elif is_inline(source) or re.fullmatch(r"[A-Za-z0-9+/=\s]{256,}", source):
            content = inline_bytes(source)
        else:
            name = stem(source.partition("?")[0] if images.is_url(source) else source)
            is_address = images.is_url(source) or source.startswith("file://")
            content = images.fetch(source) if is_address else self._finder.find(source.strip())
        try:
            document = self._open(content)
            if document.pages == 1:  # a page column may only say where a scan came from
                return document.page(1, name=name)
            if not page:
                raise UsageError(
                    f"It has {document.pages} pages. Give one, from 1, in a 'page' column."
                )
            return document.page(page, name=f"{name}-p{page}")
        except UsageError as error:
            raise UsageError(
                f"{content}: {error}" if isinstance(content, Path) else error
            ) from error

    def _with_request(self, case: Case, row: Row) -> Case:
        own = {self._columns.find(role, row.cells) for role in ("name", "reference")}
        body = {field: value for field, value in row.cells.items() if field not in own}
        request, notes = parse_pasted(body, folder=self._path.parent)
        for note in notes:
            self._problems.note(row.where, note)
        messages = tuple(
            message.replace(
                parts=tuple(on_disk(p) if isinstance(p, Image) else p for p in message.parts)
            )
            for message in request.messages
        )
        request = request.replace(messages=messages)
        return case.replace(body=request, images=request.images)

    def _add_rule(self, row: Row) -> None:
        rule, written = _rule(row), as_text(row.cells["pdf"], "pdf")
        page = as_count(row.cells.get("page"), "page") or 1
        place = self._finder.find(written), page
        if place not in self._pages:
            image = self._image(written, page)
            name = self._pages[place] = self._unused(stem(image.name))
            self._cases[name], self._places[name] = Case(name=name, images=(image,)), row.where
        case = self._cases[self._pages[place]]
        if any(other.id == rule.id for other in case.rules):
            raise UsageError(f"The id {rule.id!r} is used twice for this page. Rename one.")
        self._cases[case.name] = case.replace(rules=(*case.rules, rule))


def _rule(row: Row) -> TextRule:
    cells = row.cells
    name = as_text(cells.get("id"), "id") or f"row-{row.number}"
    kind = as_text(cells["type"], "type").lower()
    if kind not in ("present", "absent", "order"):
        return TextRule(id=name, kind="unsupported", text=kind)
    fields = ("before", "after") if kind == "order" else ("text",)
    passages = [as_text(cells.get(field), field) for field in fields]
    if not all(passages):
        raise UsageError(f"A check of type {kind!r} needs {' and '.join(map(repr, fields))}.")
    return TextRule.model_validate(
        {
            "id": name,
            "kind": kind,
            "text": passages[0],
            "then": "".join(passages[1:]),
            "max_diffs": as_count(cells.get("max_diffs"), "max_diffs", least=0) or 0,
            "case_sensitive": str(cells.get("case_sensitive")).lower() not in ("false", "0", "no"),
            "first_n": as_count(cells.get("first_n"), "first_n", least=0) or None,
            "last_n": as_count(cells.get("last_n"), "last_n", least=0) or None,
        }
    )


def _listed(cell: object) -> object:
    """A cell that holds a Python or JSON list of strings, as that list."""
    if isinstance(cell, str) and cell.startswith(("['", '["')) and cell.endswith("]"):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(cell)
    return cell


def _is_request(cells: dict[str, Any]) -> bool:
    return "messages" in cells or isinstance(cells.get("body"), dict)


def _is_rule(cells: dict[str, Any]) -> bool:
    return cells.keys() >= {"pdf", "type", "id"}


def _is_evalkit(cells: dict[str, Any]) -> bool:
    return cells.keys() >= {"index", "question"}
