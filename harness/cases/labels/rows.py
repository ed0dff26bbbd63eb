"""Rows in a dataset's own layout, given the `image` and `reference` cells of a plain table.

A reference that has been read here is a tuple of the accepted answers.
"""

from collections.abc import Callable
from typing import Any

from harness.cases.columns import Columns, as_count, as_text, structure
from harness.cases.labels.conversations import conversation
from harness.core.errors import UsageError

Cells = dict[str, Any]


def plain_row(cells: Cells, columns: Columns) -> Cells:
    for layout in _LAYOUTS:
        if (changed := layout(cells, columns)) is not None:
            return changed
    return cells


def _omnidocbench(cells: Cells, columns: Columns) -> Cells | None:
    """Headers, footers and page numbers have no `order`, and the benchmark does not score them."""
    if "layout_dets" not in cells:
        return None
    blocks, info = cells["layout_dets"], cells.get("page_info")
    if not (isinstance(blocks, list) and all(isinstance(one, dict) for one in (info, *blocks))):
        raise UsageError("An OmniDocBench page needs a 'layout_dets' list and a 'page_info'.")
    ordered = sorted(
        (order, number)
        for number, block in enumerate(blocks)
        if (order := as_count(block.get("order"), "order", least=0)) is not None
        and str(block.get("ignore")).lower() != "true"
    )
    texts = (
        as_text(block.get("html") or block.get("text") or block.get("latex"), "text")
        for block in (blocks[number] for _, number in ordered)
    )
    image = info.get("image_path") if isinstance(info, dict) else None
    return {"image": image, **cells, "reference": ("\n".join(filter(None, texts)),)}


def _donut(cells: Cells, columns: Columns) -> Cells | None:
    """Its wrapper holds a page's text, a class, or a question with its accepted answers."""
    for header in columns.all("reference", cells) if columns.form != "verbatim" else ():
        value = structure(cells[header])
        if not isinstance(value, dict) or not value.keys() & {"gt_parse", "gt_parses"}:
            continue
        parses = value.get("gt_parses") or [value.get("gt_parse")]
        answers, questions = [], set()
        for parse in parses if isinstance(parses, list) else [parses]:
            fields = dict(parse) if isinstance(parse, dict) else {}
            questions.add(as_text(fields.pop("question", None), "question"))
            if [*fields] not in (["text_sequence"], ["answer"], ["class"]) or len(questions) > 1:
                raise UsageError(
                    f"Donut's gt_parse holds {parses!r:.80}, which is neither a page's text nor "
                    "the answer to one question. Write the text that the model should give."
                )
            answers += [as_text(one, "reference") for one in fields.values()]
        asked = {} if columns.find("prompt", cells) else {"prompt": questions.pop()}
        return cells | asked | {header: tuple(answers)}
    return None


# Each gives the changed row, or None if the row is not in its layout.
_LAYOUTS: tuple[Callable[[Cells, Columns], Cells | None], ...] = (
    _omnidocbench,
    conversation,
    _donut,
)
