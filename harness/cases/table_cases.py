"""Cases from the rows of a table, in any of the layouts that are read."""

import re
import shlex
import string
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from harness.cases import images
from harness.cases.chat_body import Settings
from harness.cases.chat_messages import inline_bytes, is_image_data, is_inline
from harness.cases.columns import (
    Columns,
    Names,
    as_count,
    as_text,
    is_class,
    is_evalkit,
    is_rule,
    key,
    structure,
)
from harness.cases.documents import Document, on_disk
from harness.cases.labels.answers import references
from harness.cases.labels.conversations import TURNS, Turn
from harness.cases.labels.pages import CONVERT
from harness.cases.pasted.bodies import parse_pasted
from harness.cases.paths import Finder, is_image_name, stem
from harness.cases.problems import Problems
from harness.cases.tables import Row, read_rows
from harness.core.case import Case, TextRule
from harness.core.encoding import named_encoding, text_encoding
from harness.core.errors import UsageError
from harness.core.request import Image, Message, Sampling

_LONGEST_INDEX = 64  # in VLMEvalKit, an image cell this short names another row
_HOLDERS = ("messages", "input", "body", "params")  # of a request, and headers like any other


def holds_cases(path: Path, columns: Columns, *, surely: bool = False) -> bool:
    """Whether a table in a folder is a dataset, going by its first row.

    A file that is likely to be something else must `surely` be one: it names an image and its text.
    """
    # Headers are ASCII. A table in an encoding that was not named gets its message when it is read.
    with text_encoding(named_encoding() or "latin-1"):
        row = next(read_rows(path, columns, Problems()), None)
    if row is None:
        return False
    images = [row.cells[header] for header in columns.all("image", row.cells)]
    if surely:
        return any(map(is_image_name, images)) and bool(columns.all("reference", row.cells))
    # COCO's `images` is a list of records, and LabelMe's `shapes` belong to one image.
    is_other = row.cells.keys() & {"annotations", "shapes"} and path.suffix.lower() == ".json"
    return bool(images and not is_other) or _is_request(row.cells) or TURNS in row.cells


def read_table(path: Path, columns: Columns, dpi: int, problems: Problems) -> list[Case]:
    table = _Table(path, columns, dpi, problems)
    for row in read_rows(path, columns, problems):
        if not table.is_readable:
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
        self._names = Names()
        self._borrowed: dict[str, str] = {}  # a case, and the one whose images it shares
        self._pages: dict[tuple[Path, int], str] = {}  # the case that holds a page's rules
        self._rule_names: defaultdict[str, Names] = defaultdict(Names)
        self.is_readable = False

    def check_headers(self, cells: dict[str, Any]) -> None:
        """Refuse once what would be wrong with every row."""
        if not (_is_request(cells) or TURNS in cells):
            prompt = self._columns.find("prompt", cells)
            reference = self._columns.find("reference", cells)
            headers = ", ".join(cells)[:200]
            unknown = [header for header in cells if header not in self._columns.known]
            unknown += self._columns.all("hypothesis", cells)
            images = [cells[header] for header in self._columns.all("image", cells)]
            is_coco = images and isinstance(cells.get("annotations"), list | dict)
            if is_coco and reference is None and not any(map(_is_image, images)):
                raise UsageError(f"Its layout ({headers}) is not known. {CONVERT}")
            if not images and not (prompt and "json" in self._path.suffix):
                fitting = [header for header in cells if _is_image(cells[header])]
                advice = f"Add {_option('image', fitting)}." if fitting else CONVERT
                raise UsageError(
                    f"None of its columns ({headers}) is known to hold images. {advice}"
                )
            if reference is None and is_class("label", cells):
                self._problems.note(
                    self._path,
                    "Its 'label' is the number of a class, and is not taken as reference text. "
                    "If the image does show that number, add --column reference=label.",
                )
            elif reference is None and not is_rule(cells) and unknown:
                fitting = [h for h in unknown if isinstance(cells[h], str) and cells[h]]
                advice = f"If one does, name it, as in {_option('reference', fitting)}."
                self._problems.note(
                    self._path,
                    f"No column ({headers}) is known to hold reference text. "
                    + (advice if fitting else CONVERT),
                )
        self.is_readable = True

    def add(self, row: Row) -> None:
        if is_rule(row.cells):
            self._add_rule(row)
            return
        cells, value = row.cells, self._columns.value
        accepted = references(cells, self._columns)
        case = Case(name="", reference=next(iter(accepted), None), alternatives=accepted[1:])
        if TURNS not in cells and _is_request(cells):
            self._keep(self._with_request(case, row), row)
            return
        case = case.replace(
            max_tokens=as_count(value("max_tokens", cells), "max_tokens"),
            longest_edge=as_count(value("longest_edge", cells), "longest_edge"),
        )
        if TURNS in cells:
            self._keep(self._with_turns(case, row), row)
            return
        case = case.replace(prompt=self._prompt(cells))
        filled = (cells[header] for header in self._columns.all("image", cells))
        cell = next((cell for cell in filled if cell or cell == 0), None)
        if cell is None and not case.prompt:
            raise UsageError("It has no image. Fill that in, or remove the row.")
        if is_evalkit(cells) and re.fullmatch(
            rf"[\w-]{{1,{_LONGEST_INDEX}}}", str(cells.get("image") or "")
        ):
            self._borrowed[self._keep(case, row)] = str(cell)
            return
        page = as_count(value("page", cells), "page", least=0)
        given = structure(cell)
        sources = given if isinstance(given, list) else [] if cell is None else [given]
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
        if not name:
            base = stem(case.images[0].name) if case.images else "image"
            name = f"row-{row.number}" if base == "image" else base
        name = self._names.unused(name)
        self._cases[name], self._places[name] = case.replace(name=name), row.where
        return name

    def _prompt(self, cells: dict[str, Any]) -> str | None:
        lines = [as_text(self._columns.value("prompt", cells), "prompt")]
        if is_evalkit(cells):
            given = ((one, as_text(cells.get(one), "option")) for one in string.ascii_lowercase)
            options = [f"{letter.upper()}. {option}" for letter, option in given if option]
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
        elif is_image_data(source):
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
        body = {
            key(field) if key(field) in _HOLDERS else field: value
            for field, value in row.written.items()
            if key(field) not in own
        }
        request = parse_pasted(body, folder=self._path.parent)
        for note in request.written.unread if request.written else ():
            self._problems.note(row.where, note)
        request = request.with_images(map(on_disk, request.images))
        return case.replace(body=request, images=request.images)

    def _with_turns(self, case: Case, row: Row) -> Case:
        turns: list[Turn] = row.cells[TURNS]
        messages = tuple(
            Message(
                role=role,
                parts=tuple(
                    p if isinstance(p, str) else self._image(p.source, None) for p in parts
                ),
            )
            for role, parts in turns
        )
        parts = [part for message in messages for part in message.parts]
        case = case.replace(
            images=tuple(part for part in parts if isinstance(part, Image)),
            prompt=" ".join(messages[-1].texts).strip() or None,
        )
        # A turn that is only an image takes the card's prompt.
        if len(messages) > 1 or tuple(parts[: len(case.images)]) != case.images:
            case = case.replace(turns=messages)
        sampling = {
            name: cell
            for name in Sampling.model_fields
            if (cell := row.cells.get(name)) not in (None, "")
        }
        if sampling.keys() - {"max_tokens"}:
            settings = Settings(lenient=True)
            for name, cell in sampling.items():
                settings.take(name, cell)
            body = settings.request(messages).replace(longest_edge=case.longest_edge)
            case = case.replace(body=body)
        return case

    def _add_rule(self, row: Row) -> None:
        rule, written = _rule(row), as_text(row.cells["pdf"], "pdf")
        page = as_count(row.cells.get("page"), "page") or 1
        place = self._finder.find(written), page
        if place not in self._pages:
            image = self._image(written, page)
            name = self._pages[place] = self._names.unused(stem(image.name))
            self._cases[name], self._places[name] = Case(name=name, images=(image,)), row.where
        case = self._cases[self._pages[place]]
        rule = rule.replace(id=self._rule_names[case.name].unused(rule.id))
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


def _is_image(cell: object) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else cell
    if isinstance(first, dict):
        return "bytes" in first or is_image_name(first.get("path") or first.get("url"))
    is_data = isinstance(first, str) and (is_inline(first) or images.is_url(first))
    return is_data or isinstance(first, bytes) or is_image_name(first)


def _option(role: str, headers: list[str]) -> str:
    return " or ".join(f"--column {shlex.quote(f'{role}={header}')}" for header in headers[:3])


def _is_request(cells: dict[str, Any]) -> bool:
    params, items = cells.get("params"), cells.get("input")
    is_anthropic_batch = isinstance(params, dict) and "messages" in params
    is_responses = isinstance(items, list) and any(
        isinstance(i, dict) and "role" in i for i in items
    )
    is_chat = "messages" in cells or isinstance(cells.get("body"), dict)
    return is_chat or is_anthropic_batch or is_responses
