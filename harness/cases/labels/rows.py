"""Rows in a dataset's own layout, given the `image` and `reference` cells of a plain table."""

from collections.abc import Callable
from typing import Any

from harness.cases.columns import Columns, as_count, as_text
from harness.cases.labels.boxes import detection_label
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
    return {"image": image, **cells, "reference": "\n".join(filter(None, texts))}


def _boxes(cells: Cells, columns: Columns) -> Cells | None:
    for header in columns.all("reference", cells):
        if (text := detection_label(cells[header])) is not None:
            return cells | {header: text}
    return None


# Each gives the changed row, or None if the row is not in its layout.
_LAYOUTS: tuple[Callable[[Cells, Columns], Cells | None], ...] = (
    _omnidocbench,
    conversation,
    _boxes,
)
