"""What a paste has in the place of an image's data: a shell's expansion, or words for a reader."""

import base64
import mimetypes
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from harness.cases import images
from harness.cases.pasted.routes import image_places, put
from harness.cases.pasted.shell import EXPANSION, MARKED, not_run, unmarked
from harness.cases.pasted.values import Budget, Folder
from harness.core.errors import UsageError

# The shell's forms, %NAME%, {name}, <name> or NAME.
_STAND_IN = re.compile(
    rf"(data:[^,]*+,)?\s*+({EXPANSION}|%\w++%|\{{.*\}}|<.*>|\.\.\.|(?:[A-Z0-9]++_)+[A-Z0-9]++)",
    re.S,
)
_WORD = re.compile(r""""([^"$]+)"|'([^']+)'|((?:\\ |[^\s"'|<>(){}`$;=])+)""")


def fill_in(body: Any, folder: Folder, budget: Budget) -> list[str]:
    """Put in the data of each image that is named, and say so. Any other expansion is refused."""
    budget.leaves(body)
    notes = []
    for keys, value in list(image_places(body)):
        text = unmarked(value).strip() if isinstance(value, str) and len(value) < 10_000 else ""
        if found := _STAND_IN.fullmatch(text):
            start, written = found[1] or "", found[2]
            file = _file(written, folder)
            if not (start or "base64" in written or "data" in keys or "images" in keys):
                start = f"data:{mimetypes.guess_type(file.name)[0] or 'image/png'};base64,"
            budget.spend(100, file.stat().st_size)
            put(body, keys, start + base64.b64encode(file.read_bytes()).decode())
            notes.append(f"Took the image {file.name} for {written!r:.80}, which was not run.")
    _refuse_marks(body, "body")
    return notes


def _refuse_marks(value: Any, field: str) -> None:
    if isinstance(value, dict):
        for name, one in value.items():
            _refuse_marks(name, field)
            _refuse_marks(one, str(name))
    elif isinstance(value, list):
        for one in value:
            _refuse_marks(one, field)
    elif isinstance(value, str) and field != "model" and (found := MARKED.search(value)):
        raise UsageError(not_run(found[0], f"its {field}") + " Write the value in its place.")


def _file(written: str, folder: Folder) -> Path:
    names = ["".join(word).replace("\\ ", " ") for word in _WORD.findall(written)]
    names = [name for name in names if name.lower().endswith(images.SUFFIXES)]
    if len(files := {file for name in names if (file := folder.find(name))}) == 1:
        return files.pop()
    is_expansion = re.match(EXPANSION, written)
    cause = (
        not_run(written, "an image")
        if is_expansion
        else f"{written!r:.80} only stands in for an image."
    )
    if names:
        raise UsageError(f"{cause} Put {PureWindowsPath(names[0]).name} beside this file.")
    raise UsageError(f"{cause} Put the image beside this file, and write <page.png> in its place.")
