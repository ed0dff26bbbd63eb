"""Writes what a program's argument parser declares, as JSON, without running the program.

arguments OUT MODULE
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
from pathlib import Path
from typing import NoReturn

_KINDS: dict[object, str] = {int: "integer", float: "number"}


def _write(parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
    found = {
        max(action.option_strings, key=len): {
            "kind": "boolean" if action.nargs == 0 else _KINDS.get(action.type, "string"),
            "default": action.default,
            "choices": list(action.choices or ()),
        }
        for action in parser._actions
        if action.option_strings and (action.nargs is None or action.const is True)
    }
    out.write_text(json.dumps(found, default=lambda _: None))
    os._exit(0)


if __name__ == "__main__":
    out, module = Path(sys.argv[1]), sys.argv[2]
    argparse.ArgumentParser.parse_known_args = _write  # type: ignore[method-assign, assignment]
    sys.argv = [module]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
