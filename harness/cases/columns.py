"""Which column of a table holds what."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from harness.core.errors import UsageError, nearest, unknown_name

# The headers that each role goes by, the most telling first.
HEADERS = {
    "name": ("name", "id", "custom_id", "case", "case_id", "question_id", "index"),
    "image": (
        *("image", "images", "file_name", "file_names", "filename", "image_path", "image_file"),
        *("image_url", "img", "img_path", "pdf", "file", "file_path", "path"),
    ),
    "page": ("page",),
    "prompt": ("prompt", "question", "instruction", "query"),
    "reference": (
        *("reference", "ground_truth", "groundtruth", "gt", "transcription", "transcript"),
        *("expected", "answer", "answers", "target", "text", "caption", "label"),
    ),
    "hypothesis": ("hypothesis", "prediction", "pred", "output", "response", "completion"),
    "max_tokens": ("max_tokens",),
    "longest_edge": ("longest_edge",),
}
_GENERAL = ("text", "caption", "label")  # taken as the reference only when nothing says more


def key(header: object) -> str:
    """A header without its letter case and spacing: "File Name" is file_name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", str(header))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


class Columns:
    """The usual headers, and those that the user named in their place."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self.named = {role: key(header) for role, header in (named or {}).items()}
        for role in self.named:
            if role not in HEADERS:
                raise unknown_name("column role", role, HEADERS)

    @property
    def known(self) -> set[str]:
        return {header for role in HEADERS for header in self._headers(role)}

    def check(self, headers: Iterable[str]) -> None:
        present = list(headers)
        for role, header in self.named.items():
            if header not in present:
                hint = nearest(header, present)
                raise UsageError(f"There is no column {header!r} for the {role}. {hint}")

    def all(self, role: str, row: Mapping[str, object]) -> list[str]:
        found = [header for header in self._headers(role) if header in row]
        if role in self.named:
            return found
        if role == "name" and is_evalkit(row):
            return ["index"]  # its rows refer to each other by it
        return [header for header in found if role != "reference" or not is_class(header, row)]

    def find(self, role: str, row: Mapping[str, object]) -> str | None:
        found = self.all(role, row)
        if role in ("reference", "hypothesis", "prompt"):
            found = [header for header in found if header not in _GENERAL] or found[:1]
            if len(found) > 1:
                raise UsageError(
                    f"The {role} could be column {found[0]!r} or {found[1]!r}. "
                    f"Choose with --column {role}=HEADER."
                )
        return found[0] if found else None

    def value(self, role: str, row: Mapping[str, object]) -> object:
        """The role's cell, or None if it is absent or empty."""
        header = self.find(role, row)
        return None if header is None or row[header] == "" else row[header]

    def _headers(self, role: str) -> tuple[str, ...]:
        if role in self.named:
            return (self.named[role],)
        return tuple(header for header in HEADERS[role] if header not in self.named.values())


def is_evalkit(row: Mapping[str, object]) -> bool:
    return row.keys() >= {"index", "question"}


def is_class(header: str, row: Mapping[str, object]) -> bool:
    """Hugging Face stores a class as its number, which is no text on the image."""
    cell = row.get(header)
    first = cell[0] if isinstance(cell, list) and cell else cell
    return header == "label" and isinstance(first, int)


def listed(cell: object) -> object:
    """A cell that holds a Python or JSON list of strings, as that list."""
    if isinstance(cell, str) and cell.startswith(("['", '["')) and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            return ast.literal_eval(cell)
    return cell


def as_text(value: object, role: str) -> str:
    """A cell as text. Of a list of accepted answers, the first."""
    if isinstance(value, list):
        return as_text(value[0], role) if value else ""
    if isinstance(value, dict | bytes):
        raise UsageError(f"The {role} is {value!r:.60}, not text. Write it as plain text.")
    # JSON can hold half a surrogate pair, which no UTF-8 file can.
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def as_count(value: object, role: str, *, least: int = 1) -> int | None:
    """A cell as a whole number. Spreadsheets and data frames write 3 as 3.0."""
    if value is None or value == "":
        return None
    match = re.fullmatch(r"\+?(\d{1,9})(?:[.,]0{1,2})?", str(value).strip())
    if not match or int(match[1]) < least:
        raise UsageError(f"{role} = {value!r:.40}: it must be a whole number, {least} or more.")
    return int(match[1])
