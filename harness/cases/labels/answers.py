"""The text that a table's cell stands for. A structure that is not understood is never scored."""

import json
import re
import shlex
from typing import Any

from harness.cases.columns import Columns, as_text, structure
from harness.cases.labels.ocr_json import blocks_text, page_text
from harness.core.errors import UsageError

# Under any other header, a list in a row with no question may as well be the lines of one text.
_ALTERNATIVES = ("answer", "reference", "target", "caption", "expected")
_NUMBER = r"-?(?:0|[1-9]\d*+)(?:\.\d*+)?"
_NUMBERS = re.compile(rf"\s*+\[\s*+{_NUMBER}(?:[,\s]++{_NUMBER})*+\s*+\]\s*+")


def references(cells: dict[str, Any], columns: Columns) -> tuple[str, ...]:
    """A row's accepted answers: none, one or several."""
    header = columns.find("reference", cells)
    if header is None:
        return ()
    cell = cells[header]
    if isinstance(cell, tuple):  # a dataset's own layout has been read
        return _texts(cell)
    if isinstance(cell, str) and columns.form != "verbatim":
        _refuse_broken(cell)
        if _NUMBERS.fullmatch(cell):
            cell = _numbers(cell, header, cells, columns)
    value = structure(cell)
    if not isinstance(value, list | dict):
        return _texts([cell])
    if columns.form == "verbatim":
        return _texts(
            [json.dumps(cell, ensure_ascii=False, default=str) if cell is value else cell]
        )
    if columns.form == "lines" and isinstance(value, list):
        return _texts(["\n".join(as_text(line, "line") for line in value)])
    question = _question(cells, columns)
    is_listed = isinstance(value, list) and "answers" in (columns.form, header)
    if isinstance(cell, str) and not is_listed and _asks_for_json(question, cells):
        # The structure is the answer, unless it only lists structures that are accepted.
        if not (isinstance(value, list) and all(structure(one) is not one for one in value)):
            return _texts([cell])
    elif (text := page_text(value)) is not None:
        # The card's prompt may ask for boxes, and then the JSON itself is right.
        return _texts([text, cell] if isinstance(cell, str) and blocks_text(value) else [text])
    if isinstance(value, list):
        # VQA keeps each person's answer in a record.
        value = [one.get("answer", one) if isinstance(one, dict) else one for one in value]
    if isinstance(value, dict) or any(isinstance(one, list | dict) for one in value):
        raise UsageError(
            f"The reference {cell!r:.80} is in a layout that is not known. Write it as plain text "
            f"or, if the model should write just that, add {_flag('verbatim', header)}."
        )
    is_plain = question or columns.form or any(word in header for word in _ALTERNATIVES)
    if len(set(value)) > 1 and not is_plain:
        raise UsageError(
            f"The list in {header!r} may hold accepted answers, or the lines of one text. "
            f"Say which with {_flag('answers', header)} or {_flag('lines', header)}."
        )
    return _texts(value)


def hypothesis(cell: object) -> str:
    """What a model wrote. A string in no known layout is its text, whatever it looks like."""
    while isinstance(cell, list) and len(cell) == 1 and page_text(cell) is None:
        cell = cell[0]  # evaluation tools keep a list, for several samples
    value = structure(cell)
    text = page_text(value) if value != [] else ""
    return as_text(cell, "hypothesis") if text is None else text


def _question(cells: dict[str, Any], columns: Columns) -> str:
    return str(columns.value("prompt", cells) or cells.get("messages") or cells.get("body") or "")


def _numbers(cell: str, header: str, cells: dict[str, Any], columns: Columns) -> str | list[str]:
    """[2019, 2020] is text on a page. As an answer, it may also list those that are accepted."""
    if columns.form or header == "answers":
        return re.findall(_NUMBER, cell)
    question = _question(cells, columns)
    is_answer = question or any(word in header for word in _ALTERNATIVES)
    if is_answer and not _asks_for_json(question, cells):
        raise UsageError(
            f"The reference {cell!r:.60} may list accepted answers, or be one text. "
            f"Say which with {_flag('answers', header)} or {_flag('verbatim', header)}."
        )
    return cell


def _asks_for_json(question: str, cells: dict[str, Any]) -> bool:
    named = cells.get("format")  # Ollama's field, or else a dataset's own column
    is_set = named == "json" or isinstance(named, dict) or cells.get("response_format")
    return bool(is_set or re.search(r"(?<![a-z])(json|dict(ionary)?(?![a-z]))", question, re.I))


def _refuse_broken(cell: str) -> None:
    if re.match(r"""\s*(\[\s*)?\{\s*["']\w+["']\s*:""", cell) and structure(cell) is cell:
        raise UsageError(f"The JSON of the reference {cell!r:.60} is broken. Export it again.")


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (as_text(one, "reference") for one in values))))


def _flag(role: str, header: str) -> str:
    return f"--column {shlex.quote(f'{role}={header}')}"
