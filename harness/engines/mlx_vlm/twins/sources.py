"""The files that define a model. It needs only the standard library."""

from __future__ import annotations

import re
from pathlib import Path

_IMPORT = re.compile(r"^\s*from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def sources(folder: Path) -> list[Path]:
    """The folder's files, and those of other models that they import."""
    files = sorted(folder.glob("*.py"))
    for file in files:  # the list grows
        for dots, module, names in _IMPORT.findall(file.read_text("utf-8", "replace")):
            place = file.parents[len(dots) - 1].joinpath(*module.split("."))
            named = (place, place / "__init__", *(place / one for one in re.findall(r"\w+", names)))
            for path in (one.with_suffix(".py") for one in named):
                if path.is_file() and path not in files and path.parents[1] == folder.parent:
                    files.append(path)
    return files
