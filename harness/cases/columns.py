"""Which column of a table holds what."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from harness.cases import limits
from harness.core.errors import UsageError, nearest, unknown_name
from harness.core.stored import refuse_deep_nesting

_NOUNS = ("text", "answer", "answers", "transcription", "transcript", "caption", "label", "output")


def _compounds(before: str, after: str) -> tuple[str, ...]:
    nouns = (*_NOUNS, "response", "result", "markdown", "md", "latex", "html", "string", "content")
    return (
        *(f"{word}_{noun}" for word in before.split() for noun in nouns),
        *(f"{noun}_{word}" for word in after.split() for noun in nouns),
    )


# These headers win over the others of their role. A column called "answer" or "text" holds a
# model's output as often as the truth, so two such columns are never chosen between.
_SURE = {
    "reference": (
        *("reference", "references", "ground_truth", "ground_truths", "groundtruth", "gt"),
        *("truth", "gold"),
        *_compounds(
            "ground_truth gt true gold golden correct corrected human manual verified expected "
            "reference ref target",
            "gt truth",
        ),
    ),
    "hypothesis": ("hypothesis", "prediction", "pred", "output", "response", "completion"),
}
# The headers that each role goes by, the most telling first.
HEADERS = {
    "name": ("name", "id", "custom_id", "case", "case_id", "question_id", "doc_id", "index"),
    "image": (
        *("image", "images", "file_name", "file_names", "filename", "image_path", "image_file"),
        *("image_url", "img", "img_path", "pdf", "file", "file_path", "path"),
    ),
    "page": ("page",),
    "prompt": ("prompt", "question", "instruction", "query"),
    "reference": (
        *_SURE["reference"],
        *("transcription", "transcript", "expected", "answer", "answers", "target", "text"),
        *("caption", "label", "labels", "annotation", "actual"),
    ),
    "hypothesis": (
        *_SURE["hypothesis"],
        *("predictions", "predict", "predicted", "hyp", "generation", "filtered_resps", "ocr"),
        *_compounds("model pred predicted generated recognized ocr", "pred ocr"),
    ),
    "max_tokens": ("max_tokens",),
    "longest_edge": ("longest_edge",),
}
# Roles that name the reference's column, and say how to take a structure in it.
FORMS = ("answers", "lines", "verbatim")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def key(header: object) -> str:
    """A header without its letter case and spacing: "File Name" is file_name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", str(header))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


class Columns:
    """The usual headers, and those that the user named in their place."""

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self.named = {role: key(header) for role, header in (named or {}).items()}
        for role in self.named:
            if role not in (*HEADERS, *FORMS):
                raise unknown_name("column role", role, (*HEADERS, *FORMS))
        self.form = next((role for role in FORMS if role in self.named), None)
        if self.form:
            self.named["reference"] = self.named.pop(self.form)
        self._ranks = {
            role: {header: rank for rank, header in enumerate(self._headers(role))}
            for role in HEADERS
        }
        self.known = {header for ranks in self._ranks.values() for header in ranks}

    def check(self, headers: Iterable[str]) -> None:
        present = list(headers)
        for role, header in self.named.items():
            if header not in present:
                hint = nearest(header, present)
                raise UsageError(f"There is no column {header!r} for the {role}. {hint}")

    def all(self, role: str, row: Mapping[str, object]) -> list[str]:
        ranks = self._ranks[role]
        found = sorted((header for header in row if header in ranks), key=ranks.__getitem__)
        if role in self.named:
            return found
        if role == "name" and is_evalkit(row):
            return ["index"]  # its rows refer to each other by it
        return [header for header in found if role != "reference" or not is_class(header, row)]

    def find(self, role: str, row: Mapping[str, object]) -> str | None:
        found = self.all(role, row)
        if role in ("reference", "hypothesis", "prompt") and role not in self.named:
            sure = [header for header in found if header in _SURE.get(role, ())]
            if role == "reference" and found and not sure:
                found += [
                    h for h in row if re.search("truth|(^|_)gt(_|$)", h) and _is_prose(row[h])
                ]
            found = sure or found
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
    return header in ("label", "labels") and isinstance(first, int)


def is_rule(row: Mapping[str, object]) -> bool:
    """A line of olmOCR-bench."""
    return row.keys() >= {"pdf", "type", "id"}


def _is_prose(cell: object) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))


class Names:
    """Benchmarks repeat their ids, so a name that is taken gets a number."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def unused(self, base: str) -> str:
        name = base
        while self._uses[name]:
            self._uses[base] += 1
            name = f"{base}-{self._uses[base]}"
        self._uses[name] = 1
        return name


def structure(cell: object) -> object:
    """The list or object that a string spells in JSON or Python, or else the cell itself.

    Text such as [1] or [0, 5] stays text, so only a structure with a string in it counts.
    """
    if not (isinstance(cell, str) and re.match(r"\s*[\[{]", cell) and re.search("[\"']", cell)):
        return cell
    try:
        try:
            value = json.loads(cell, strict=False)
        except ValueError:
            value = _literal(cell.strip()) if len(cell) <= limits.MAX_TEXT_BYTES else None
        refuse_deep_nesting({"cell": value}, "It")
    except (RecursionError, UsageError):  # as from a model that loops on an opening bracket
        return cell
    return value if isinstance(value, list | dict) else cell


def _literal(text: str) -> object:
    # NumPy prints a list with no commas, and Python would join its strings into one.
    spaced = re.fullmatch(rf"\[(?:{_STRING})(?:\s+(?:{_STRING}))+\]", text)
    text = f"[{','.join(re.findall(_STRING, text))}]" if spaced else text
    with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of escapes that Python does not know
        return json.loads(json.dumps(ast.literal_eval(text)))  # which makes tuples lists
    return None


def as_text(value: object, role: str) -> str:
    """A cell as text."""
    if isinstance(value, list) and len(value) < 2:
        return as_text(value[0], role) if value else ""
    if isinstance(value, list | dict | bytes):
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
