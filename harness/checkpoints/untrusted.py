"""Keeping a checkpoint's own Python from running.

Some engines and converters turn `trust_remote_code` on whatever they are told, so they are given a
folder in which there is none of it to run.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

_CODE = (".py", ".pyc", ".so")
_MODULE = "untrusted"
# It is printed too, since an engine may catch the error and then fail in another way.
_REFUSAL = """\
import sys

said = (
    "The engine wants to run the checkpoint's own Python. "
    "If you trust it, set trust_remote_code = true in the model's card."
)
print(said, file=sys.stderr)
raise RuntimeError(said)
"""


def without_code(folder: Path, *, is_twin: bool) -> dict[str, str]:
    """By path in the folder, the new text of each file that is code or that names some.

    A twin copies its source's settings, but runs on the classes that transformers has.
    """
    edited = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            own = path.relative_to(folder)
            if path.suffix in _CODE:
                edited[str(own)] = _REFUSAL
            elif path.match("*config*.json"):
                with suppress(OSError, ValueError, RecursionError):  # the engine will say so
                    settings = json.loads(path.read_bytes())
                    if (safe := (_dropped if is_twin else _redirected)(settings)) != settings:
                        edited[str(own)] = json.dumps(safe, indent=2)
                        edited[str(own.with_name(f"{_MODULE}.py"))] = _REFUSAL
    return edited


def _dropped(value: JsonValue) -> JsonValue:
    if not isinstance(value, dict):
        return value
    names_code = {key for key in ("auto_map", "model_file") if value.get(key)}
    return {k: _dropped(v) for k, v in value.items() if k not in names_code}


def _redirected(value: JsonValue, names_classes: bool = False) -> JsonValue:
    """A config can also name code outside its folder: a full path, or `REPO--module.Class`."""
    if isinstance(value, dict):
        inner = {k: _redirected(v, names_classes or k == "auto_map") for k, v in value.items()}
        return inner | ({"model_file": f"{_MODULE}.py"} if value.get("model_file") else {})
    if isinstance(value, list):
        return [_redirected(one, names_classes) for one in value]
    if names_classes and isinstance(value, str):
        return f"{_MODULE}.{value.rpartition('.')[2]}"
    return value
